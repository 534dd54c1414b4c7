"""A task on the whole text needs every block alike, so under a ceiling it gets an even sample."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .scorer import Ranking


def spread_evenly(ranking: Ranking, count: Callable[[str], int]) -> Ranking:
    """Values with which any budget takes blocks from all parts of every document, for tasks on the whole text."""
    # Multiples of the golden ratio fall evenly in the unit interval however many are taken.
    turn = (ranking.position * 0.6180339887) % 1
    places = zip(ranking.document.tolist(), ranking.position.tolist(), strict=True)
    sizes = np.array([count(ranking.text(*place)) + 1 for place in places])
    standing = (ranking.relevance / (ranking.relevance.max(initial=0) + 1e-9))[ranking.document]
    value = sizes * np.exp(-4 * turn) * (0.5 + standing)
    return replace(ranking, value=(value / (value.sum() + 1e-9)).astype(np.float32))
