"""The small fitted networks that turn features into scores. `fitted/refit.py` makes their weights."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ..question import Question
from .features import Columns, Layout, first_features, second_features
from .matching import Matches
from .terms import Ints
from .vectors import Floats

WEIGHTS = Path(__file__).parent / "fitted" / "weights.json"
VERSION = 1
SHORTLIST = 192


@dataclass(frozen=True)
class Network:
    """One hidden layer beside a linear path."""

    features: list[str]
    hidden: Floats  # [feature, unit], the biases in a last row
    output: Floats
    linear: Floats

    def __call__(self, columns: Columns) -> Floats:
        inputs = stack(columns, self.features)
        scores: Floats = np.tanh(inputs @ self.hidden[:-1] + self.hidden[-1]) @ self.output + inputs @ self.linear
        return scores


def stack(columns: Columns, names: list[str]) -> Floats:
    return np.array([columns[name] for name in names], np.float32).T


@cache
def networks(ranker: str) -> tuple[Network, Network]:
    fitted = json.loads(WEIGHTS.read_text(encoding="utf-8"))
    if fitted["version"] != VERSION:
        raise ValueError(f"{WEIGHTS} is version {fitted['version']}, and this code reads version {VERSION}")
    first, second = (
        Network(layer["features"], *(np.array(layer[key], np.float32) for key in ("hidden", "output", "linear")))
        for layer in fitted[ranker]
    )
    return first, second


def shortlist(scores: Floats) -> Ints:
    return np.argsort(-scores, kind="stable")[:SHORTLIST]


def score(question: Question, layout: Layout, matches: Matches) -> Floats:
    """Log-odds, up to a constant, that each sentence holds evidence."""
    first, second = networks("fast" if matches.meaning else "lexical")
    columns = first_features(question, layout, matches)
    scores = first(columns)
    best = shortlist(scores)
    shortlisted = {name: column[best] for name, column in columns.items()}
    refined = second(shortlisted | second_features(layout, matches, scores, best))
    scores += np.quantile(refined, 0.1) - scores[best[-1]]  # the rest follow on, below nearly all of the shortlist
    scores[best] = refined
    return scores
