"""The fitted network: from what is seen of each block to its share of the facts that the answer needs.

A linear model makes a first guess from a few features, and holds up on any text. The network corrects that guess.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from . import topics
from .echoes import LIKELY_SENT
from .features import Inputs
from .shortlist import Seen, log_shares, seen
from .vectors import Floats
from .weights import fitted

Array = Any  # numpy's in serving and torch's in training, so that both run the same lines

_PART = 0.4  # what an asked word loses of its log weight for each better block that has it


@dataclass(frozen=True)
class Judgement:
    shares: Floats  # the log of each block's
    facts: float  # how many the answer is expected to need
    seen: Seen


def correction(weights: Mapping[str, Array], blocks: Array, case: Array, links: Array) -> Array:
    """`blocks` and `case` are tables with a row for each block. `links` is [kind of link, block]."""
    hidden = (blocks @ weights["blocks"] + case @ weights["case"] + weights["bias"]).clip(0, None)
    heard = hidden @ weights["own"] + weights["links' bias"]
    for link, matrix in zip(links, weights["links"], strict=True):
        heard = heard + (hidden @ matrix)[link] * (link >= 0)[:, None]
    return (hidden + heard.clip(0, None)) @ weights["out"] + (blocks @ weights["direct"] * case).sum(1)


def judge(inputs: Inputs) -> Judgement:
    """Topics change only the order. Added to the shares, they would make them too sure, and `keep` would stop early."""
    judged = by_words(inputs)
    if not inputs.topics:
        return judged
    gain = by_topics(inputs, judged.shares) @ fitted("topics")["weights"]
    return replace(judged, shares=in_order_of(judged.shares + gain, judged.shares))


def by_topics(inputs: Inputs, logs: Floats) -> Floats:
    assert inputs.topics
    is_code = inputs.columns["code"] | inputs.columns["fence"]
    return topics.closeness(inputs.topics, inputs.layout, logs, is_code, inputs.of_question["kind: list"])


def by_words(inputs: Inputs) -> Judgement:
    weights = fitted("fast" if inputs.topics else "lexical")
    view = seen(inputs, weights["guess"])
    shares = view.guess + correction(weights, view.blocks - weights["centre"], view.case[None], view.links)
    return Judgement(log_shares(shares), round(float(np.exp(view.case @ weights["facts"])), 2), view)


def in_order_of(scores: Array, logs: Floats) -> Floats:
    """The same log shares, dealt out again: the block with the best score gets the best, and ties get their least.

    Another model's scores thus decide what goes first, while the network's calibration still decides how much goes.
    """
    dealt: Floats = np.sort(logs)[np.searchsorted(np.sort(scores), scores)]
    return dealt


def repetition(shares: Floats, view: Seen, has_parts: float) -> Floats:
    """[block, 2]: how far it repeats a better block, and how far better ones have spoken of its part of the question.

    `has_parts` is the probability that the question asks several things.
    """
    logs = log_shares(shares)[view.best]
    is_better = (logs[:, None] < logs) | ((logs[:, None] == logs) & np.tri(len(logs), k=-1, dtype=bool))
    spoken_of = is_better * np.minimum(1, np.exp(logs) / LIKELY_SENT) @ (view.asked > 0).astype(np.float32)
    news = ((view.asked * np.exp(-_PART * spoken_of)).sum(axis=1) + 0.3) / (view.asked.sum(axis=1) + 0.3)
    of_best = np.column_stack((np.square(view.overlap * is_better).max(axis=1), -has_parts * np.log(news)))
    table = np.empty((len(shares), 2), np.float32)
    table[:] = np.median(of_best, axis=0)  # those outside the shortlist are taken to repeat as much as most in it
    table[view.best] = of_best
    return table


def needed_once(shares: Floats, view: Seen, has_parts: float) -> Floats:
    """The log shares, given that each thing needs to be said only once."""
    return log_shares(shares + repetition(shares, view, has_parts) @ fitted("repeats")["weights"])


def shares_of(logs: Floats) -> Floats:
    # Rounded, so that the last bits of a matrix product, which vary with the processor, rarely decide a tie.
    shares: Floats = np.exp(np.round(logs, 2))
    return shares
