"""Train the network of `ranking/network.py` with torch."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any

import numpy as np
import torch
from sources import Example
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ctxbudget.benchmarks.cases import find, normal
from ctxbudget.compressors.documents import ANSWER
from ctxbudget.compressors.ranking import network, transformers
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import PLAIN_BY_WORDS, Inputs, inputs_of
from ctxbudget.compressors.ranking.matching import Match, information, unit
from ctxbudget.compressors.ranking.scorer import directions_of
from ctxbudget.compressors.ranking.terms import Ints
from ctxbudget.compressors.ranking.vectors import Floats, WordVectors

WIDTH = 48
_SIZES = {
    "attention": 1,
    "first": 1,
    "second": 1,
    "third": 1,
    "facts": 1,
    "need": 16,
    "opinion": 12,
    "traits": 12,
    "weights": len(network.HEADS),
}
_BATCH, _RATE, _DECAY, _DROPOUT = 6, 3e-3, 0.05, 0.07  # the batch is that of each worker
_LEXICAL = 0.15  # of the steps
_EACH = 0.3  # the weight in the loss of every block of a fact, beside that of any one of them


@dataclass
class Sample:
    source: str
    inputs: Inputs
    facts: np.ndarray  # [fact, block]


class Tensors(network.Arrays):
    """A layer's weights are made when it is first used, so the network alone says what shapes they have."""

    join, exp, log, amax = map(staticmethod, (torch.cat, torch.exp, torch.log, torch.amax))

    def __init__(self, dropout: float) -> None:
        self.dropout = dropout
        self.masked: dict[str, torch.Tensor] = {}  # for one step, in which all examples lose the same inputs

    @staticmethod
    def given(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.asarray(values, np.float32))

    def plain(self, values: torch.Tensor) -> Floats:
        return values.detach().numpy()

    def sum_by(self, values: torch.Tensor, groups: Ints) -> torch.Tensor:
        places = torch.from_numpy(groups)
        return torch.zeros(int(groups[-1]) + 1, values.shape[1]).index_add(0, places, values).index_select(0, places)

    def added(self, values: torch.Tensor, places: Ints, more: torch.Tensor) -> torch.Tensor:
        return values.index_add(0, torch.from_numpy(places), more)

    def layer(self, weights: Any, name: str, *parts: torch.Tensor) -> torch.Tensor:
        values = torch.cat(parts, -1) if len(parts) > 1 else parts[0]
        if name not in weights:
            width, size = values.shape[-1], _SIZES.get(name.split()[-1], WIDTH)
            weights[name] = (torch.randn(width, size) * (0.1 if size <= 4 else 0.7) / width**0.5).requires_grad_()
            weights[f"{name} bias"] = torch.zeros(size, requires_grad=True)
        if name not in self.masked:
            share = self.dropout * (len(weights[name]) >= WIDTH)
            self.masked[name] = (weights[name] * ((torch.rand(len(weights[name]), 1) >= share) / (1 - share))).T
        return torch.nn.functional.linear(values, self.masked[name], weights[f"{name} bias"])


def _labels(example: Example, corpus: Corpus) -> np.ndarray:
    """A text that spans blocks needs each of them. Titles count only where no block holds the fact."""
    rows = corpus.sentence_rows
    blocks = [normal(corpus.text(row)) for row in rows.tolist()]
    titles = [normal(document.title) for document in corpus.documents]
    facts = []
    for fact in example.facts:
        texts = [normal(text) for text in fact if text.strip()]
        held = np.zeros(len(blocks), bool)
        for text in texts:
            held[[i for i, block in enumerate(blocks) if text in block and find(text, block)]] = True
        parts = [] if held.any() else sorted({block for block in blocks if len(block) > 12 and block in texts[0]})
        if fact == ["<answer>"]:
            held = np.array([document.number == ANSWER for document in corpus.documents])[corpus.document_of[rows]]
        elif not held.any() and not parts:
            held = np.array([any(find(text, title) for text in texts) for title in titles])[corpus.document_of[rows]]
        facts += [np.array([block == part for block in blocks]) for part in parts] + [held] * bool(held.any())
    return np.array(facts, bool).reshape(-1, len(rows))


def sample_of(example: Example, vectors: WordVectors, directions: Floats) -> Sample | None:
    """In half precision, so that all of them fit in memory."""
    corpus = Corpus(example.documents)
    if not len(corpus.sentence_rows) or not len(facts := _labels(example, corpus)):
        return None
    inputs = inputs_of(example.question, corpus, example.dialogue, vectors, directions)
    sense = inputs.sense
    assert sense
    sense.gists = sense.gists(np.arange(corpus.size)).astype(np.float16).__getitem__
    inputs.columns, sense.columns = inputs.columns.astype(np.float16), sense.columns.astype(np.float16)
    sense.match.strength = sense.match.strength.astype(np.float16)
    for match in inputs.matches.values():
        match.strength = match.strength.astype(bool)
    return Sample(example.source, inputs, facts)


def unpacked(inputs: Inputs, is_lexical: bool = False) -> Inputs:
    def full(match: Match) -> Match:
        return replace(match, strength=match.strength.astype(np.float32))

    sense = inputs.sense
    assert sense
    unpacked = replace(sense, match=full(sense.match), gists=lambda rows: sense.gists(rows).astype(np.float32))
    return replace(
        inputs, matches={n: full(m) for n, m in inputs.matches.items()}, sense=None if is_lexical else unpacked
    )


def share_loss(log_shares: torch.Tensor, facts: np.ndarray) -> torch.Tensor:
    """Each fact asks for a share on any one of its blocks, and a little on every one."""
    marks = Tensors.given(facts)
    any_one = torch.log(marks @ log_shares.exp() + 1e-5)
    each = marks @ log_shares.clamp(min=-13) / marks.sum(1)
    return -((1 - _EACH) * any_one + _EACH * each).sum() / len(facts) ** 0.7


def optimised(
    model: network.Network,
    loss_of: Callable[[Any], torch.Tensor],
    samples: Sequence[Any],
    epochs: float,
    peer: Connection,
) -> dict[str, np.ndarray]:
    """The weights, averaged over the last steps. Two workers have half of the samples each, and add their gradients."""
    assert isinstance(model.arrays, Tensors)
    weights, chance = list(model.weights.values()), random.Random(0)
    steps = int(epochs * _summed(np.array([len(samples)], np.float32), peer)[0] / 2 / _BATCH)
    optimiser = torch.optim.AdamW(weights, _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps + 1, pct_start=0.05, final_div_factor=4)
    mean = parameters_to_vector(weights).detach().clone()
    order = [sample for _ in range(int(epochs) + 2) for sample in chance.sample(samples, len(samples))]
    for step in range(steps):
        model.arrays.masked.clear()
        loss = sum(map(loss_of, order[step * _BATCH : (step + 1) * _BATCH])) / (2 * _BATCH)
        own = parameters_to_vector(
            [own.contiguous() for own in torch.autograd.grad(loss, weights, materialize_grads=True)]
        )
        gradient = torch.from_numpy(_summed(own.numpy(), peer))
        gradient *= min(1.0, 3 / (float(gradient.norm()) + 1e-6))
        for weight, part in zip(weights, gradient.split([weight.numel() for weight in weights]), strict=True):
            weight.grad = part.view_as(weight)
        optimiser.step()
        schedule.step()
        mean.lerp_(parameters_to_vector(weights).detach(), min(1.0, 10 / steps))
    vector_to_parameters(mean, weights)
    return {name: own.detach().numpy().astype(np.float16) for name, own in model.weights.items()}


def _summed(own: np.ndarray, peer: Connection) -> np.ndarray:
    # In a thread, since each worker would otherwise wait for the other to read.
    sender = Thread(target=peer.send_bytes, args=(own.tobytes(),))
    sender.start()
    other = np.frombuffer(peer.recv_bytes(), np.float32)
    sender.join()
    return own + other


def train(samples: Sequence[Sample], epochs: float, peer: Connection) -> dict[str, np.ndarray]:
    model, chance = network.Network({}, Tensors(_DROPOUT)), random.Random(len(samples))

    def loss_of(sample: Sample, is_lexical: bool | None = None) -> torch.Tensor:
        is_lexical = chance.random() < _LEXICAL if is_lexical is None else is_lexical
        scores, count = model(unpacked(sample.inputs, is_lexical)), len(sample.facts)
        miscount = (scores.facts - np.log(count)) ** 2
        return share_loss(scores.shares, sample.facts) + 0.4 * share_loss(scores.first, sample.facts) + miscount

    torch.manual_seed(0)
    for is_lexical in (False, True):  # which makes the layers
        loss_of(samples[0], is_lexical)
    return optimised(model, loss_of, samples, epochs, peer)


def train_plain(samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    """A softmax over each example's blocks, with one weight for each feature."""
    table = torch.cat([torch.from_numpy(sample.inputs.plain) for sample in samples])
    example = torch.arange(len(samples)).repeat_interleave(torch.tensor([len(own.inputs.plain) for own in samples]))
    wanted = torch.cat([Tensors.given((own.facts / own.facts.sum(1, keepdims=True)).mean(0)) for own in samples])

    def fitted(features: torch.Tensor) -> np.ndarray:
        weights = torch.zeros(features.shape[1], requires_grad=True)
        optimiser = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe")

        def loss() -> torch.Tensor:
            optimiser.zero_grad()
            scores = features @ weights
            sums = torch.zeros(len(samples)).index_add(0, example, scores.exp())
            own = (sums.log().sum() - wanted @ scores) / len(samples) + 0.003 * weights.square().sum()
            own.backward()
            return own

        optimiser.step(loss)
        return weights.detach().numpy().astype(np.float16)

    return {"fast": fitted(table), "lexical": fitted(table[:, :PLAIN_BY_WORDS])}


def train_opinion(
    examples: Sequence[Example], ranker: str, vectors: WordVectors, peer: Connection
) -> dict[str, np.ndarray]:
    """The layers that weigh a transformer's opinion of the best passages against the network's shares."""
    reranker, samples = transformers.load(ranker, None, download=True), []
    for example in examples:
        corpus = Corpus(example.documents)
        inputs = inputs_of(example.question, corpus, example.dialogue, vectors, directions_of(vectors))
        if len(facts := _labels(example, corpus)):
            shares = network.judge(inputs)[0]
            opinion, _ = transformers.consult(reranker, example.question, corpus, inputs.layout, shares, math.inf)
            samples.append((torch.from_numpy(shares), opinion, facts))
    model = network.Network({}, Tensors(0))

    def loss_of(sample: tuple[torch.Tensor, Floats, np.ndarray]) -> torch.Tensor:
        return share_loss(model.with_opinion(*sample[:2]), sample[2])

    torch.manual_seed(0)
    loss_of(samples[0])
    return optimised(model, loss_of, samples, 20, peer)


def gist_directions(vectors: WordVectors, texts: Sequence[str], size: int = 32) -> dict[str, np.ndarray]:
    """The main directions in which sentences differ, each as a mixture of some common pieces."""

    def gist(text: str) -> Floats:
        pieces = np.unique(np.frombuffer(vectors.encode([text]), np.uint32)[:-1]).astype(np.int64)
        return information(pieces) @ vectors.lookup(pieces)

    gists = unit(np.array([gist(text) for text in texts]))
    wanted = np.linalg.eigh(gists.T @ gists)[1][:, -size:]
    anchors = np.arange(1000, 61_000, 100)
    pieces = vectors.lookup(anchors).astype(np.float64)
    mixture = pieces @ np.linalg.solve(pieces.T @ pieces + 0.02 * np.eye(pieces.shape[1]), wanted)
    return {"anchors": anchors.astype(np.int32), "mixture": mixture.astype(np.float16)}
