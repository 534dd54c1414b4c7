"""The fitted network: from `Inputs` to the number of needed facts that each block is expected to hold.

It is written once, over the few array functions in `Arrays`. Serving gives it numpy's and training gives it torch's, so
what is trained is what is served. `fitted/refit.py` makes the weights.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .features import Inputs, Layout
from .matching import ASKED, CONTEXT, QUERIES, Match
from .shortlist import shortlist
from .terms import Ints
from .vectors import Floats

WEIGHTS = Path(__file__).parent / "fitted" / "weights.npz"
VERSION = 2
_OF_NETWORK = 0.6
REACHES = (1, 2, 4)
HEADS = (ASKED, ASKED, QUERIES, CONTEXT)  # the row of the question that each set of learned term weights starts from

Array = Any  # numpy's or torch's


class Arrays:
    given = staticmethod(np.asarray)
    join = staticmethod(np.concatenate)
    exp = staticmethod(np.exp)
    log = staticmethod(np.log)
    amax = staticmethod(np.amax)

    def plain(self, values: Array) -> Floats:
        return np.asarray(values)

    def sum_by(self, values: Array, groups: Ints) -> Array:
        """Each row gets the sum over its group. The groups are in order."""
        opens = np.diff(groups, prepend=-1) > 0
        return np.add.reduceat(values, np.flatnonzero(opens))[np.cumsum(opens) - 1]

    def added(self, values: Array, places: Ints, more: Array) -> Array:
        values = values.copy()
        values[places] += more
        return values

    def layer(self, weights: Mapping[str, Array], name: str, *parts: Array) -> Array:
        values = self.join(parts, -1) if len(parts) > 1 else parts[0]
        return values @ weights[name] + weights[f"{name} bias"]


@dataclass(frozen=True)
class Scores:
    """Of each block, the log of its share of the needed facts."""

    first: Array  # by itself and its page
    shares: Array  # among the other good blocks
    facts: Array  # the log of how many facts the answer needs


@dataclass(frozen=True)
class Network:
    weights: Mapping[str, Array]
    arrays: Arrays

    def _layer(self, name: str, *parts: Array) -> Array:
        return self.arrays.layer(self.weights, name, *parts)

    def _hidden(self, name: str, *parts: Array) -> Array:
        return self._layer(name, *parts).clip(0, None)

    def _with_meaning(self, name: str, meant: Array | None, *parts: Array) -> Array:
        """Without word vectors, a layer of the lexical ranker's own makes up for them."""
        more = self._layer(f"{name} by words", *parts) if meant is None else self._layer(f"{name} by meaning", meant)
        return (self._layer(name, *parts) + more).clip(0, None)

    def log_shares(self, scores: Array) -> Array:
        scores = scores - scores.max()
        return scores - self.arrays.log(self.arrays.exp(scores).sum())

    def __call__(self, inputs: Inputs) -> Scores:
        arrays, layout = self.arrays, inputs.layout
        sense = inputs.sense
        covers = arrays.join([self._covers(name, match, layout) for name, match in inputs.matches.items()], 1)
        best, meant = arrays.amax(covers, 0), None
        if sense:
            meant = self._covers("meaning", sense.match, layout)
            meant = arrays.join((arrays.given(sense.columns), meant, meant / (arrays.amax(meant, 0) + 0.03)), 1)
        state = self._with_meaning("blocks", meant, arrays.given(inputs.columns), covers, covers / (best + 0.03))
        for by in REACHES:
            near, edge = arrays.given(layout.has_neighbour(by)), state[:by] * 0
            before, after = arrays.join((edge, state * near))[: len(state)], arrays.join((state, edge))[-len(state) :]
            state = state + self._hidden(f"neighbours {by}", before, state, after * near)
        attention = self._layer("attention", state)
        attention = arrays.exp((attention - attention.max()).clip(-20, None))
        page = arrays.sum_by(attention * state, layout.document) / arrays.sum_by(attention, layout.document)
        case = (attention * state).sum(0) / attention.sum()
        state = state + (self._layer("page", state, page) + self._layer("case", case, best)).clip(0, None)
        first = self.log_shares(self._layer("first", state)[:, 0])

        places, table, meant = shortlist(inputs, shares_of(arrays.plain(first)))
        second = self._with_meaning(
            "shortlist", meant if meant is None else arrays.given(meant), state[places], arrays.given(table)
        )
        second = second + self._hidden("shortlist again", second)
        shares = self.log_shares(arrays.added(first, places, self._layer("second", second)[:, 0]))
        # Where many blocks look good, the answer tends to need many.
        spread = arrays.given(_spread(np.exp(arrays.plain(shares)), layout))
        return Scores(first, shares, self._layer("facts", self._hidden("need", case, state.mean(0), best, spread))[0])

    def _covers(self, name: str, match: Match, layout: Layout) -> Array:
        """How much of the question each block covers, alone and with what stands around it."""
        arrays = self.arrays
        learned = self._layer(f"{name} weights", self._hidden(f"{name} traits", arrays.given(match.about)))
        weights = arrays.exp(learned.clip(-6, 6)) * arrays.given(match.weights[:, HEADS])
        weights = weights / (weights.sum(0) + 1e-6)
        contexts = np.stack([*_contexts(name, match.strength, layout)], axis=1)
        return (arrays.given(contexts.reshape(-1, len(weights))) @ weights).reshape(len(contexts), -1)

    def with_opinion(self, shares: Array, opinion: Floats) -> Array:
        """The log shares once a transformer has read the best passages. `opinion` comes from `transformers.consult`."""
        seen = self._hidden("opinion", shares[:, None].clip(-15, None) / 4, self.arrays.given(opinion))
        return self.log_shares(shares + self._layer("third", seen)[:, 0])


def _contexts(name: str, strength: Floats, layout: Layout) -> Iterator[Floats]:
    yield (own := strength[layout.rows])
    title, heading = strength[layout.titles], np.maximum(strength[layout.headings], strength[layout.leans])
    yield np.maximum(np.maximum(title, heading), layout.around(own, (1, 1), 0.8, ahead=False))
    yield heading
    if name == "meaning":
        yield own * own * own
    if name != "extras":
        yield title
        yield layout.around(own, REACHES, 0.85)
        yield np.maximum.reduceat(strength, layout.title_rows)[layout.document]


def judge(inputs: Inputs) -> tuple[Floats, float]:
    """The log of each block's share of the needed facts, and how many those are.

    The shares are a mean of the network's and a plain linear model's. The network is the better on text like that
    which it was trained on, and the plain model on any other.
    """
    model = Network(fitted(WEIGHTS, "network"), Arrays())
    scores = model(inputs)
    plain = inputs.plain @ fitted(WEIGHTS, "plain")["fast" if inputs.sense else "lexical"]
    return model.log_shares(_OF_NETWORK * scores.shares + (1 - _OF_NETWORK) * plain), round(
        float(np.exp(scores.facts)), 2
    )


def _spread(shares: Floats, layout: Layout) -> Floats:
    """The entropy of the shares, over blocks and over pages."""
    return np.array(
        [-own @ np.log(own + 1e-9) / 2 for own in (shares, np.bincount(layout.document, shares))], np.float32
    )


def shares_of(logs: Floats) -> Floats:
    # Rounded, so that the last bits of a matrix product, which vary with the processor, rarely decide a tie.
    shares: Floats = np.exp(np.round(logs, 2))
    return shares


@cache
def fitted(path: Path, part: str) -> dict[str, Array]:
    """The arrays of one part of the weights: a model's, the gists', or those that weigh a transformer's opinion."""
    with np.load(path) as file:
        if int(file["version"]) != VERSION:
            raise ValueError(f"{path} is version {file['version']}, and this code reads version {VERSION}")
        own = {name.removeprefix(f"{part}/"): file[name] for name in file.files if name.startswith(f"{part}/")}
    return {name: values.astype(np.float32) if values.dtype == np.float16 else values for name, values in own.items()}
