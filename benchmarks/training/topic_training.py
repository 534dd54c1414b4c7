"""Fit the space of `ranking/topics.py`, in which a question lies closer to its answer than to other sentences."""

import random

import numpy as np
import torch
from sources import Source, sentences
from torch.nn import functional

from ctxbudget.compressors.ranking import terms
from ctxbudget.compressors.ranking.matching import information
from ctxbudget.compressors.ranking.terms import Ints
from ctxbudget.compressors.ranking.vectors import WordVectors
from ctxbudget.compressors.ranking.weights import Weights

_WIDTH = 24
_STEPS, _BATCH, _RATE, _SHARPNESS = 3000, 96, 3e-3, 15
_ANCHORS = 1000
_MOST_PIECES, _MOST_SENTENCES = 120, 8

Triple = tuple[Ints, list[Ints], list[Ints]]  # a question, its facts, and other sentences of their pages


def _triples(source: Source, vectors: WordVectors, chance: random.Random) -> list[Triple]:
    def pieces(text: str) -> Ints:
        return np.frombuffer(vectors.encode(terms.words_of([text]))[1], np.uint32)[:-1][:_MOST_PIECES].astype(np.int64)

    def some(texts: list[str]) -> list[Ints]:
        return [pieces(text) for text in chance.sample(texts, min(_MOST_SENTENCES, len(texts)))]

    triples = []
    for example in source.examples:
        facts = [fact[0] for fact in example.facts]
        others = [text for page in example.documents[:4] for text in sentences(page) if text not in facts]
        triples.append((pieces(example.question.text), some(facts), some(others)))
    return triples


def fit(sets: dict[str, Source], vectors: WordVectors) -> Weights:
    chance = random.Random(0)
    by_set = [_triples(source, vectors, chance) for source in sets.values()]
    basis = vectors.main_directions()  # only these are in the compact table
    ids = np.arange(vectors.size)
    table = torch.from_numpy(np.concatenate([vectors.lookup(part) @ basis for part in np.array_split(ids, 50)]))
    said = torch.from_numpy(information(ids))
    projection = torch.eye(basis.shape[1])[:, -_WIDTH:].clone().requires_grad_()
    answers = torch.zeros(_WIDTH, requires_grad=True)  # where they lie, whatever was asked
    optimiser = torch.optim.Adam([projection, answers], _RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.05, _STEPS)
    # A batch is from one set, so that its language and style give nothing away.
    for triples in chance.choices(by_set, [len(triples) ** 0.5 for triples in by_set], k=_STEPS):
        questions, facts, others = zip(*chance.sample(triples, min(_BATCH, len(triples))), strict=True)
        rows = [*questions, *(chance.choice(texts) for texts in (*facts, *others) if texts)]
        distinct, slots = np.unique(np.concatenate(rows), return_inverse=True)
        starts = torch.tensor([0, *map(len, rows[:-1])]).cumsum(0)
        places = table[distinct] @ projection * said[distinct, None]
        topics = functional.normalize(functional.embedding_bag(torch.from_numpy(slots), places, starts, mode="sum"))
        closeness = (topics[: len(questions)] + answers) @ topics[len(questions) :].T
        optimiser.zero_grad()
        functional.cross_entropy(_SHARPNESS * closeness, torch.arange(len(questions))).backward()
        optimiser.step()
        schedule.step()
    anchors = np.linspace(100, vectors.size - 100, _ANCHORS).astype(np.int32)
    places = table[anchors] @ projection
    return {"anchors": anchors, "places": places.detach().numpy(), "answers": answers.detach().numpy()}
