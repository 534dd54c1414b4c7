"""Fit the linear guess, the network of `ranking/network.py` and what comes after them, with torch."""

import random
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from samples import Sample
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from ctxbudget.compressors.ranking import network
from ctxbudget.compressors.ranking.opinions import SCORES
from ctxbudget.compressors.ranking.vectors import Floats
from ctxbudget.compressors.ranking.weights import Weights

Tensors = dict[str, torch.Tensor]
Cost = float | torch.Tensor

_WIDTH, _BATCH, _RATE, _DECAY, _DROPOUT = 32, 16, 3e-3, 1.0, 0.1
_EACH = 0.3  # the weight in the loss of every block of a fact, beside that of any one of them
_TRUST = 0.7  # on unseen kinds of text, this much of the network's correction does better than all of it
_COST, _TOPIC_COST, _STATE_COST = 0.003, 0.1, 0.2  # of a weight's square
_GAIN = 1.5  # the network has seen the examples, so its shares look better beside the transformer's than they are
_SCORE_GAIN = 2  # scores are scaled by their spread, which is wider over all that is read in serving than over a few


def _joined(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate(arrays)).float()


def _loss(scores: torch.Tensor, facts: Sequence[np.ndarray]) -> torch.Tensor:
    """Each fact asks for a share on any one of its blocks, and a little on every one."""
    loss = torch.zeros(())
    for case_scores, held in zip(scores.split([held.shape[1] for held in facts]), facts, strict=True):
        logs, marks = case_scores.log_softmax(0), torch.from_numpy(held).float()
        any_one, each = torch.log(marks @ logs.exp() + 1e-5), marks @ logs.clamp(min=-13) / marks.sum(1)
        loss = loss - ((1 - _EACH) * any_one + _EACH * each).sum() / len(held) ** 0.7
    return loss / len(facts)


def _linear(table: torch.Tensor, loss_of: Callable[[torch.Tensor], torch.Tensor], cost: Cost = _COST) -> Floats:
    """`cost` is that of a weight's square."""
    weights = torch.zeros(table.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=40, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        (total := loss_of(table @ weights) + (cost * weights.square()).sum()).backward()
        return total

    optimiser.step(loss)
    return weights.detach().numpy().astype(np.float16).astype(np.float32)


def fit_guess(plain: Sequence[Floats], facts: Sequence[np.ndarray]) -> Floats:
    wanted = [torch.from_numpy((held / held.sum(1, keepdims=True)).mean(0)).float() for held in facts]

    def loss_of(scores: torch.Tensor) -> torch.Tensor:
        cases = zip(scores.split([len(marks) for marks in wanted]), wanted, strict=True)
        return -torch.stack([case_scores.log_softmax(0) @ marks for case_scores, marks in cases]).mean()

    return _linear(_joined(plain), loss_of)


def _fit_facts(samples: Sequence[Sample]) -> Floats:
    """The log of how many facts a case needs, from its kind and from how far its guess is spread."""
    counts = torch.tensor([len(sample.facts) for sample in samples]).log()
    return _linear(_joined([sample.seen.case[None] for sample in samples]), lambda fit: (fit - counts).square().mean())


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape) * 0.5 / shape[-2 if len(shape) > 1 else 0] ** 0.5


def _descended(weights: Tensors, loss_of: Callable[[int], torch.Tensor], steps: int) -> None:
    """The weights end as their mean over the last steps."""
    tensors = [weight.requires_grad_() for weight in weights.values()]
    optimiser = torch.optim.AdamW(tensors, _RATE, weight_decay=_DECAY)
    mean = parameters_to_vector(tensors).detach().clone()
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, steps + 1, pct_start=0.1, final_div_factor=2)
    for step in range(steps):
        optimiser.zero_grad()
        loss_of(step).backward()
        torch.nn.utils.clip_grad_norm_(tensors, 3)
        optimiser.step()
        schedule.step()
        mean.lerp_(parameters_to_vector(tensors).detach(), min(1, 8 / steps))
    vector_to_parameters(mean, tensors)


def fit_network(samples: Sequence[Sample], weight_of: Callable[[str], float], draws: int) -> Weights:
    torch.manual_seed(0)
    drawn = random.Random(0).choices(samples, [weight_of(sample.source) for sample in samples], k=draws)
    centre = _joined([sample.seen.blocks for sample in drawn[:400]]).mean(0).half().float()
    first = samples[0].seen
    weights = {
        "blocks": _random(len(centre), _WIDTH),
        "case": _random(len(first.case), _WIDTH),
        "bias": torch.zeros(_WIDTH),
        "own": _random(_WIDTH, _WIDTH) / 2,
        "links": _random(len(first.links), _WIDTH, _WIDTH) / 2,
        "links' bias": torch.zeros(_WIDTH),
        "out": _random(_WIDTH) / 10,
        "direct": torch.zeros(len(centre), len(first.case)),
    }

    def loss_of(step: int) -> torch.Tensor:
        batch = drawn[step * _BATCH : (step + 1) * _BATCH]
        views = [sample.seen for sample in batch]
        starts = np.cumsum([0, *(len(view.guess) for view in views)])
        links = np.hstack([np.where(v.links < 0, -1, v.links + start) for v, start in zip(views, starts, strict=False)])
        kept = (torch.rand(len(centre)) > _DROPOUT) / (1 - _DROPOUT)
        blocks = (_joined([view.blocks for view in views]) - centre) * kept
        case = _joined([np.tile(view.case, (len(view.guess), 1)) for view in views])
        correction = network.correction(weights, blocks, case, torch.from_numpy(links))
        return _loss(_joined([view.guess for view in views]) + correction, [sample.facts for sample in batch])

    _descended(weights, loss_of, draws // _BATCH)
    arrays = {name: weight.detach().numpy() for name, weight in weights.items()}
    trusted = {name: _TRUST * arrays[name] for name in ("out", "direct")}
    return arrays | trusted | {"centre": centre.numpy(), "facts": _fit_facts(drawn)}


def _addition(shares: Sequence[Floats], tables: Sequence[Floats], facts: Sequence[np.ndarray], cost: Cost) -> Floats:
    """What each column adds to the log shares, whose own weight is 1."""
    columns = _joined(tables)
    spread = columns.std(0) + 1e-6
    costs = torch.cat((torch.zeros(1), cost * torch.ones(len(spread))))
    weights = _linear(torch.column_stack((_joined(shares), columns / spread)), partial(_loss, facts=facts), costs)
    return weights[1:] / weights[0] / spread.numpy()


def fit_topics(shares: Sequence[Floats], tables: Sequence[Floats], facts: Sequence[np.ndarray]) -> Weights:
    return {"weights": _addition(shares, tables, facts, _TOPIC_COST)}


def fit_repeats(shares: Sequence[Floats], tables: Sequence[Floats], facts: Sequence[np.ndarray]) -> Weights:
    """Only the best block that holds a fact counts as needed, since the others add nothing once it is sent."""
    firsts = [
        np.eye(len(share), dtype=bool)[np.where(held, share, -np.inf).argmax(1)]
        for share, held in zip(shares, facts, strict=True)
    ]
    return {"weights": _addition(shares, tables, firsts, _COST)}


def fit_opinion(shares: Sequence[Floats], tables: Sequence[Floats], facts: Sequence[np.ndarray]) -> Weights:
    """The arguments are of the blocks that the transformer has read. A user's own model gives the score alone."""
    weights = {"score": _addition(shares, [table[:, :SCORES] for table in tables], facts, _COST)}
    if width := tables[0].shape[1] - SCORES:
        costs = torch.tensor([_COST] * SCORES + [_STATE_COST] * width)
        weights["states"] = _GAIN * _addition(shares, tables, facts, costs)
        weights["states"][:SCORES] *= _SCORE_GAIN
    return weights
