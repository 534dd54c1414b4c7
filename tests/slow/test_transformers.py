"""The rankers, the reader and the training code that need torch."""

import gc
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from builders import LONG_PAGE_ZH, fit, search
from conftest import ROOT
from test_counting import alone, tokens

import ctxbudget
from ctxbudget.benchmarks import cases
from ctxbudget.benchmarks.suites import reader
from ctxbudget.compressors import cache
from ctxbudget.compressors.ranking import models, opinions, transformers, weights


@pytest.fixture(autouse=True)
def one_model_at_a_time(monkeypatch):
    monkeypatch.setattr(models, "_loaded", dict(models._loaded))
    yield
    monkeypatch.undo()
    gc.collect()


def test_a_real_reader_answers_from_the_fitted_request():
    case = replace(cases.regression_set()[0], budget=200)
    assert reader.accuracy(reader.extractive(), [case])["fitted"] == 1


@pytest.mark.parametrize(
    ("model", "vocabulary"),
    [
        ("qwen-plus", "qwen3"),
        ("deepseek-chat", "deepseek_v3"),
        ("glm-4.6", "glm4"),
        ("kimi-k2", "kimi_k2"),
        ("llama-3.3-70b", "llama3"),
    ],
)
def test_open_models_use_their_own_vocabularies(model, vocabulary):
    assert ctxbudget.count(alone(LONG_PAGE_ZH, model)) - ctxbudget.count(alone("", model)) == tokens(
        LONG_PAGE_ZH, vocabulary
    )


def test_the_training_code_learns_what_it_is_shown():
    program = """
import numpy as np, refit
from samples import samples_of
from sources import Example
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import network, weights

documents = [Document("The pier is old. The boat leaves at six. It is blue.", "Boats"), Document("Puffins eat eels.")]
guess = np.zeros_like(weights.fitted("lexical")["guess"])
examples = [Example("", Question(text), documents, [["Puffins eat eels."]]) for text in ("When does the boat leave?", "Is it blue?")]
sample, other = samples_of(examples, None, guess)
assert sample.facts.tolist() == [[False, False, False, True]]
refit.DRAWS = 800
fitted, seen = refit.fitted(guess, [sample, other]), sample.seen
assert network.correction(fitted, seen.blocks - fitted["centre"], seen.case[None], seen.links).argmax() == 3

# Four blocks, of which the first is needed. Only the last column tells them apart.
shares, facts = [np.log([0.25, 0.25, 0.25, 0.25]), np.log([0.7, 0.1, 0.1, 0.1])], [np.eye(4, dtype=bool)[:1]] * 2
tables = [np.array([[1, 1, 3], [1, 1, -1], [-1, -1, -1], [-1, -1, -1]], np.float32)] * 2
opinion = refit.training.fit_opinion(shares, tables, facts)
assert (tables[0] @ opinion["states"]).argmax() == 0 and opinion["score"][0] > 0
assert (tables[0] @ refit.training.fit_repeats(shares, tables, facts)["weights"]).argmax() == 0
"""
    folder = Path(__file__).parents[2] / "benchmarks" / "training"
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)


@pytest.mark.parametrize("ranker", ["accurate", "embedding"])
def test_a_transformer_ranks_and_its_work_is_cached(ranker, monkeypatch):
    request = search(question="Can I withdraw banknotes anywhere there?")
    first = fit(request, ranker=ranker, max_input_tokens=250)
    assert first.report.ranker == ranker and not any("ranker" in warning for warning in first.report.warnings)
    assert "no cash machine" in first.request["messages"][-1]["content"]
    with monkeypatch.context() as patch:
        patch.setattr(transformers.load(ranker, None, False), "_model", None)
        again = fit(request, ranker=ranker, max_input_tokens=250)
    assert again.request == first.request and again.report.warnings == first.report.warnings
    cache.forget()
    assert fit(request, ranker=ranker, max_input_tokens=250).request == first.request


def test_a_cross_encoder_that_sees_no_answer_leaves_the_order_alone():
    request = search(question="Who composed the opera about the flying Dutchman?")
    assert fit(request, ranker="accurate", max_input_tokens=250).request == fit(request, max_input_tokens=250).request


def test_the_cross_encoder_tells_a_passages_blocks_apart():
    answer, aside = "The boat leaves at six.", "Puffins eat sand eels."
    passage = transformers.Stretch(f"{aside} {answer}", ((0, len(aside)), (len(aside) + 1, len(aside + answer) + 1)))
    (table,) = transformers.load("accurate", None, True).read("When does the boat leave?", [passage])
    of_aside, of_answer = table[:, 1:] @ weights.fitted("accurate")["states"][opinions.SCORES :]
    assert table[0, 0] == table[1, 0] and of_answer > of_aside + 0.3


def test_another_cross_encoder_gives_its_score_alone(tmp_path):
    import torch
    from sentence_transformers import CrossEncoder

    other = models.pretrained(CrossEncoder, models.CROSS_ENCODER, True)
    with torch.no_grad():
        other.model.classifier.out_proj.bias += 1
    other.save(str(tmp_path))
    (table,) = transformers.load("accurate", str(tmp_path), False).read(
        "When?", [transformers.Stretch("Six.", ((0, 4),))]
    )
    assert table.shape == (1, 1)
    request = search(question="Can I withdraw banknotes anywhere there?")
    fitted = fit(request, ranker="accurate", max_input_tokens=250, ranking={"model": str(tmp_path)})
    assert fitted.report.ranker == "accurate" and "no cash machine" in fitted.request["messages"][-1]["content"]


def test_past_its_time_limit_the_accurate_ranker_uses_what_it_has():
    fitted = fit(search(), ranker="accurate", max_input_tokens=250, ranking={"time_limit_s": 1e-9})
    assert "time limit" in " ".join(fitted.report.warnings)
    assert fitted.request == fit(search(), max_input_tokens=250).request


def test_a_missing_transformer_gives_way_to_the_fast_ranker(tmp_path):
    report = fit(search(), ranker="embedding", ranking={"model": str(tmp_path / "none")}).report
    assert report.ranker == "fast" and "embedding ranker failed" in report.warnings[0]


def test_the_training_code_moves_a_question_towards_its_answer():
    program = """
import topic_training
from sources import Example, Source
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import models, topics, vectors
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import inputs_of

# Each question is answered by the sentence on the other's subject, which no word vectors would guess.
facts = {"Which birds?": "The boat sails at six.", "Which ships?": "Puffins eat eels."}
page, words = Document(" ".join(facts.values())), models.word_vectors(vectors.MODEL, True)
examples = [Example("", Question(text), [page], [[fact]]) for text, fact in facts.items()]
topic_training._STEPS = 100
fitted = topic_training.fit({"": Source("", [page], examples)}, words)
topics.fitted = lambda _: fitted
for place, example in enumerate(examples):
    placed = inputs_of(example.question, Corpus([page]), False, words).topics
    assert (topics._unit(placed.rows[1:]) @ placed.asked).argmax() == place
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT / "benchmarks" / "training", check=True)
