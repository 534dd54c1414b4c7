"""The fitted space in which a passage is close to a question that it shares no word with."""

import numpy as np
import pytest

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import models, network, topics, vectors
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import inputs_of

DIARY = [
    "We had karate, tennis and football at the gym.",
    "We had soup, bread and cheese at the inn.",
    "We had violin, flute and piano at the school.",
    "We had a fever, a cough and pills at the clinic.",
]


def inputs(question, texts):
    words = models.word_vectors(vectors.MODEL, download=True)
    return inputs_of(Question(question), Corpus([Document(text) for text in texts]), False, words)


@pytest.mark.parametrize(
    ("question", "best"),
    [("Which sports?", 0), ("What food?", 1), ("Any music?", 2), ("What illness?", 3), ("有什么音乐？", 2)],
)
def test_a_sentence_on_the_subject_comes_first_though_it_shares_no_word(question, best):
    seen = inputs(question, DIARY)
    rows = seen.topics.rows[seen.layout.rows]
    closeness = rows @ seen.topics.asked / (rows**2).sum(axis=1) ** 0.5
    assert closeness[best] > np.median(closeness)  # 24 directions are too few to tell every subject from every other
    assert network.judge(seen).shares.argmax() == best


@pytest.mark.parametrize("texts", [DIARY, DIARY[:1], ["?!"], ["Same words here."] * 3])
def test_topics_leave_the_spread_of_the_shares_as_it_was(texts):
    seen = inputs("Which sports?", texts)
    assert sorted(network.judge(seen).shares) == pytest.approx(sorted(network.by_words(seen).shares), abs=0.02)


def test_for_a_list_topics_favour_no_page():
    seen = inputs("Which sports?", [f"{text} It rained." for text in DIARY])
    logs, pages = network.by_words(seen).shares, seen.layout.document

    def of_pages(wants_list):
        table = topics.closeness(seen.topics, seen.layout, logs, np.zeros(len(logs), bool), wants_list)
        return np.bincount(pages, np.exp(logs) * table[:, 0])

    assert of_pages(0).argmax() == 0 and of_pages(1) == pytest.approx(0, abs=1e-5)


def test_code_is_about_what_its_prose_is_about():
    seen = inputs("Which sports?", [f"{DIARY[0]}\n\n```\nsoup = bread + cheese\n```", *DIARY[1:]])
    closeness = network.by_topics(seen, network.by_words(seen).shares)[:, 0]
    assert closeness[seen.columns["code"]].min() > closeness[seen.layout.document > 0].max()
