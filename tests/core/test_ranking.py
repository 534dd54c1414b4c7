"""The rankers, with their real models."""

import json
import math

import numpy as np
import pytest
from builders import EVIDENCE, PAGES, QUESTION, fit, search, sent

from ctxbudget.benchmarks import cases
from ctxbudget.benchmarks.suites import evidence, methods
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import models, opinions, scorer, topics, vectors, weights
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import inputs_of


def page(url, text, **fields):
    return {"title": "Notice", "url": f"https://{url}/", "content": text, **fields}


def scores(results, question, **settings):
    report = fit(search([*results, *PAGES], question), **settings).report
    return [source.scores for source in report.sources[: len(results)]]


@pytest.mark.parametrize(("method", "least"), [("fast", 0.93), ("lexical", 0.8), ("window", 0.97)])
def test_the_regression_set_keeps_its_evidence(method, least):
    outcomes = evidence.measure(method, methods.load(method), cases.regression_set(), [1], None)
    assert evidence.summarise(outcomes)[1].kept >= least


class Counting:
    """Stands in for a transformer, and scores a passage by how often it names the boat."""

    depth, step = 10, 4

    def read(self, question, passages):
        return [np.full((len(passage.spans), 1), passage.text.count("boat"), np.float32) for passage in passages]


def opinion_of(question, texts):
    inputs = inputs_of(Question(question), Corpus([Document(text) for text in texts]), False, None)
    return opinions.consult(Counting(), Question(question), inputs, np.zeros(len(inputs.layout.rows)), math.inf)


def test_a_transformer_reads_further_for_a_question_that_needs_many_facts():
    texts = [f"Page {n} is about {'the boat' if n % 2 else 'eels'}." for n in range(30)]
    assert len(opinion_of("When does the boat leave?", texts).blocks) in (10, 11)
    assert len(opinion_of("Write a detailed report on the island's boats", texts).blocks) in (14, 15)


def test_a_transformer_reads_longer_passages_for_a_question_that_needs_many_facts():
    sentence = "The ferry and the boat " + "go on and " * 13 + "on. "  # three make a short passage, and four a long one
    texts = [sentence * 4, *(f"Page {n} is about eels." for n in range(5))]
    assert len(set(opinion_of("When does the boat leave?", texts).table[:4, 0])) == 2
    assert len(set(opinion_of("Write a detailed report on the island's boats", texts).table[:4, 0])) == 1


def test_a_passage_gains_from_the_best_one_on_its_page():
    aside = "Puffins eat " + "sand eels and " * 33 + "sprats."
    opinion = opinion_of("When does the boat leave?", [f"The boat leaves at six. {aside}", aside, aside])
    nearly_even = np.log([0.252, 0.248, 0.251, 0.249])
    _, beside_the_answer, alone, _ = opinion.added_to(nearly_even, weights.fitted("embedding"))
    assert beside_the_answer > alone


def test_a_transformer_changes_the_order_of_blocks_and_not_how_sure_we_are():
    opinion = opinion_of(
        "When does the boat leave?", ["Puffins eat eels.", "Gulls eat sprats.", "The boat leaves.", "No."]
    )
    shares = np.exp(opinion.added_to(np.log([0.27, 0.26, 0.24, 0.23]), weights.fitted("embedding")))
    assert shares.argmax() == 2
    assert sorted(shares) == pytest.approx([0.23, 0.24, 0.26, 0.27])


def test_a_users_own_ranker_decides():
    class Puffins:
        def score(self, question, passages):
            return [float("sand eels" in passage) for passage in passages]

    text = sent(search(), ranker=Puffins(), max_input_tokens=110)
    assert "sand eels" in text and EVIDENCE not in text


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_stray_floating_point_flag_does_not_reach_the_user(monkeypatch):
    def flagging(*arguments):
        np.subtract(np.inf, np.inf)
        return inputs_of(*arguments)

    monkeypatch.setattr(scorer, "inputs_of", flagging)
    assert EVIDENCE in sent(search(), max_input_tokens=250)


def test_the_compact_word_vectors_are_small_and_rank_alike(tmp_path):
    (full := models.word_vectors(vectors.MODEL, download=True)).write_compact(tmp_path)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 100e6
    fitted = fit(search(question="岛上有多少居民？"), max_input_tokens=250, ranking={"vectors": str(tmp_path)})
    assert fitted.report.ranker == "fast" and "900 residents" in json.dumps(fitted.request)
    # Their axes are turned, and yet each piece lands on the same topic.
    ids, compact = np.arange(7, 250_000, 997), vectors.WordVectors(tmp_path)
    places = [topics.space_of(vectors).places(ids).ravel() for vectors in (full, compact)]
    assert np.corrcoef(places)[0, 1] > 0.99


def test_dates_count_only_when_the_question_is_about_the_present():
    results = [
        page("a.example", "The harbour master is Ada Quill.", date="2015-01-01"),
        page("b.example", "The harbour master is Ben Roper.", date="2026-04-01"),
    ]
    old, new = scores(results, "Who is the current harbour master?")
    assert old["freshness"] < 0.2 < 0.9 < new["freshness"]
    now, ever = (
        search([*results, *PAGES], question)
        for question in ("Who is the current harbour master?", "Who is the harbour master?")
    )
    assert "Ben Roper" in sent(now, max_results=1)
    assert "Ada Quill" in sent(ever, max_results=1) and "Ada Quill" in sent(
        now, max_results=1, ranking={"freshness": 0}
    )


def test_domains_can_be_preferred_and_blocked():
    request = search(
        [
            page("a.example", "The harbour master is Ada Quill."),
            page("news.b.example", "The harbour master is Ben Roper."),
            *PAGES,
        ],
        "Who is the harbour master?",
    )
    assert "Ben Roper" in sent(request, max_results=1, ranking={"prefer_domains": ["b.example"]})
    assert "Ada Quill" not in sent(request, ranking={"block_domains": ["a.example"]})


@pytest.mark.parametrize(
    ("wanted", "other"),
    [("2.4.11", "2.4.1"), ("ERR_4012", "ERR_4021"), ("CVE-2026-1234", "CVE-2026-1243"), ("RTX 4090", "RTX 4080")],
)
def test_identifiers_match_exactly(wanted, other):
    results = [
        page("a.example", f"The fix for {other} shipped in spring."),
        page("b.example", f"The fix for {wanted} shipped in autumn."),
    ]
    assert "autumn" in sent(search([*results, *PAGES], f"When did the fix for {wanted} ship?"), max_results=1)


def test_a_question_in_the_other_language_is_not_called_irrelevant():
    assert "none looks relevant" not in sent(search(question="岛上有多少居民？"))


def test_an_easy_question_takes_few_tokens():
    filler = [page(f"f{i}.example", " ".join(f"Gauge {i}-{j} read {j} metres." for j in range(80))) for i in range(7)]
    report = fit(search([PAGES[2], *filler], QUESTION)).report
    assert report.tokens_after < 500
