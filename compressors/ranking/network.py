"""The small fitted networks that turn features into scores. `fitted/refit.py` makes their weights."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ..question import Question
from .features import Columns, Layout, first_features
from .matching import Matches
from .shortlist import Shortlist
from .vectors import Floats

WEIGHTS = Path(__file__).parent / "fitted" / "weights.json"
VERSION = 1


@dataclass(frozen=True)
class Network:
    """One hidden layer beside a linear path."""

    features: list[str]
    hidden: Floats  # [feature, unit], the biases in a last row
    output: Floats
    linear: Floats

    def __call__(self, columns: Columns) -> Floats:
        inputs = stack(columns, self.features)
        scores: Floats = np.maximum(inputs @ self.hidden[:-1] + self.hidden[-1], 0) @ self.output + inputs @ self.linear
        return scores


def stack(columns: Columns, names: list[str]) -> Floats:
    return np.array([columns[name] for name in names], np.float32).T


@cache
def networks(path: Path, ranker: str) -> tuple[Network, Network]:
    fitted = json.loads(path.read_text(encoding="utf-8"))
    if fitted["version"] != VERSION:
        raise ValueError(f"{path} is version {fitted['version']}, and this code reads version {VERSION}")
    first, second = (
        Network(layer["features"], *(np.array(layer[key], np.float32) for key in ("hidden", "output", "linear")))
        for layer in fitted[ranker]
    )
    return first, second


def score(question: Question, layout: Layout, matches: Matches) -> tuple[Floats, Shortlist]:
    """Log-odds, up to a constant, that each sentence holds evidence."""
    first, second = networks(WEIGHTS, "fast" if matches.meaning else "lexical")
    columns = first_features(question, layout, matches)
    scores = first(columns)
    shortlist = Shortlist(layout, matches, scores)
    return shortlist.rescored(second(shortlist.features(columns))), shortlist
