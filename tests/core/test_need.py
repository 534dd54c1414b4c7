"""The question's kind and `keep` decide how much is sent."""

import numpy as np
import pytest
from builders import EVIDENCE, PAGES, QUESTION, fit, search, sent

import ctxbudget
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Scorer, models, network, vectors, weights
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import inputs_of

FILLER = [
    {
        "title": f"Gauge {i}",
        "url": f"https://f{i}.example/",
        "content": " ".join(f"Gauge {i}-{j} read {j} metres." for j in range(80)),
    }
    for i in range(6)
]


def tokens(question=QUESTION, **settings):
    return fit(search([*PAGES, *FILLER], question), **settings).report.tokens_after


def test_a_higher_keep_sends_more_and_expects_to_keep_more():
    reports = [fit(search([*PAGES, *FILLER]), keep=keep).report for keep in (0, 0.8, 0.95, 0.99, 1)]
    sizes, shares = [r.tokens_after for r in reports], [r.expected_kept for r in reports]
    assert sizes == sorted(set(sizes)) and shares == sorted(shares) and shares[-1] > 0.99
    assert not any(report.warnings for report in reports)
    assert tokens(preset="concise") < tokens() < tokens(preset="detailed")


@pytest.mark.parametrize("keep", [-0.1, 1.01, 95])
def test_keep_outside_its_range_is_a_clear_error(keep):
    with pytest.raises(ValueError, match="not a share from 0 to 1"):
        ctxbudget.Budget(keep=keep)


def test_a_report_gets_more_than_a_fact():
    assert tokens("Write a full report on Skerrow for our guests.") > 2 * tokens()


def test_the_window_settings_keep_their_meaning():
    assert 1000 < tokens(window={"tokens": 1200}) < 1300
    assert 1.5 * tokens() < tokens(window={"scale": 2}) < 2.2 * tokens()
    assert tokens(window={"scale": 0.5}) < 0.7 * tokens()


def test_the_report_shows_the_kind_and_warns_when_the_ceiling_takes_much():
    report = fit(search(question="Write a full report on Skerrow for our guests."), max_input_tokens=300).report
    assert report.kind == "report" and report.expected_kept < 0.6 and "keep is 0.95" in report.warnings[0]
    assert "question: report" in str(report)
    assert ctxbudget.compress(QUESTION, PAGES).report.kind == "fact"


@pytest.mark.parametrize(
    ("question", "kind"),
    [
        ("Who built the lighthouse?", "fact"),
        ("灯塔有多高", "fact"),
        ("Is the inn cheaper than the hostel, and which is closer?", "several facts"),
        ("灯塔的高度和建成年份？", "several facts"),
        ("Why do puffins leave in August?", "explanation"),
        ("What makes puffins leave so early?", "explanation"),
        ("燃气灶打不着火怎么办", "procedure"),
        ("Give me the top 7 walks on the island", "list"),
        ("给我写一份茶叶出口的调研报告", "report"),
        ("Summarize the article for me", "whole text"),
    ],
)
def test_kinds_of_questions_that_are_in_no_pattern(question, kind):
    assert Question(question).kind == kind


def test_a_question_after_a_plural_leans_to_a_list():
    many, one = Question("Which birds nest on the island?"), Question("Which bird is on the flag?")
    assert many.kinds["list"] > 0.3 > one.kinds["list"]


def test_each_part_of_a_question_is_covered():
    text = sent(search(question=f"{QUESTION} And how much silt was removed from the harbour?"), max_input_tokens=300)
    assert EVIDENCE in text and "42,000 tonnes" in text


def test_the_second_hop_is_found_by_the_name_that_the_first_gives():
    people = ["Ada Quill", "Ben Roper", "Cora Venn", "Dov Marsh", "Edda Lorne", "Finn Tarrow", "Greta Holm"]
    towns = ["Aldwick", "Brinsea", "Corvale", "Dunmere", "Elsworth", "Farrowby", "Glenside"]
    pages = [
        {"title": name, "url": f"https://p{i}.example/", "content": f"{name} is an engineer who was born in {town}."}
        for i, (name, town) in enumerate(zip(people, towns, strict=True))
    ]
    light = "The Skerrow lighthouse was designed by Finn Tarrow in 1871."
    pages.append({"title": "Skerrow lighthouse", "url": "https://light.example/", "content": light})
    text = sent(search(pages, "Where was the designer of the Skerrow lighthouse born?"), max_results=2)
    assert light in text and "Farrowby" in text


def test_a_list_of_ten_gets_ten():
    assert 'shown="10 of 10"' in sent(search(PAGES[:10], "What are today's top 10 stories?"))


def test_a_limit_is_worth_more_than_a_ninth_page_that_agrees():
    agree = [
        {
            "title": f"Swimming at Skerrow, tip {i}",
            "url": f"https://s{i}.example/",
            "content": f"Yes, you can swim at Skerrow beach, {words}.",
        }
        for i, words in enumerate(
            f"and the water is {word} all summer"
            for word in ["calm", "clear", "mild", "lovely", "warm", "clean", "fine", "blue"]
        )
    ]
    limit = {
        "title": "Coastguard notice",
        "url": "https://guard.example/",
        "content": "Children must not swim at Skerrow on the ebb tide, because of a rip current.",
    }
    assert "rip current" in sent(search([*agree, limit], "Can children swim at Skerrow beach?"), max_input_tokens=220)


@pytest.mark.parametrize(
    ("ranker", "expected"), [("fast", [0.375, 0.144, 0.068, 1.271]), ("lexical", [0.524, 0.114, 0.057, 1.256])]
)
def test_the_weights_and_the_features_belong_together(ranker, expected):
    """After a change to the features, refit the weights, and then put the new figures here."""
    documents = [Document(page["content"], page["title"]) for page in PAGES]
    words = models.word_vectors(vectors.MODEL, True) if ranker == "fast" else None
    judged = network.judge(inputs_of(Question(QUESTION), Corpus(documents), False, words))
    assert list(judged.seen.names) == weights.fitted(ranker)["names"].tolist()
    ranking = Scorer(ranker).rank(Question(QUESTION), documents)
    best = np.argsort(-ranking.value)[:3]
    assert ranking.text(ranking.document[best[0]], ranking.position[best[0]]) == EVIDENCE
    assert [*ranking.value[best], ranking.value.sum()] == pytest.approx(expected, rel=0.04)


def test_the_weights_are_small():
    assert weights.PATH.stat().st_size < 1_000_000
