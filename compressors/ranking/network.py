"""The small fitted networks that turn features into scores. `fitted/refit.py` makes their weights."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ..question import Question
from .features import Columns, Layout, first_features
from .matching import Matches
from .shortlist import Shortlist, shares
from .vectors import Floats

WEIGHTS = Path(__file__).parent / "fitted" / "weights.json"
VERSION = 1

_BY_KIND = 0.2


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


def score(question: Question, layout: Layout, matches: Matches, hint: Floats | float = 0.0) -> tuple[Floats, Shortlist]:
    """Log-odds, up to a constant, that each sentence holds evidence. `hint` is added between the networks."""
    first, second = networks(WEIGHTS, "fast" if matches.meaning else "lexical")
    columns = first_features(question, layout, matches)
    scores = first(columns) + hint
    shortlist = Shortlist(layout, matches, scores)
    share = shares(shortlist.rescored(second(shortlist.features(columns))))
    # On a likely page, a date or amount may answer "when" or "how much" without one word of the question.
    kind = np.square(columns["asked-for kind"])
    per_page = np.bincount(layout.document, share) / (np.bincount(layout.document, kind) + 0.5)
    return np.log(share + _BY_KIND * kind * per_page[layout.document] + 1e-12).astype(np.float32), shortlist
