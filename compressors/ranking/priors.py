"""What is known of retrieved documents apart from their words: their role, and the task."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..documents import ANSWER
from ..question import Question
from .scorer import Ranking

LEVELLING = 0.5


def weighed(ranking: Ranking, question: Question, count: Callable[[str], int]) -> Ranking:
    if not len(ranking.value):
        return ranking
    if question.complexity.whole_text:
        ranking = spread_evenly(ranking, count)
    value = ranking.value
    if question.complexity.score >= 2:  # no one page is likely to answer every part
        shares = np.bincount(ranking.document, value)
        value = (value / (shares[ranking.document] + 0.01) ** LEVELLING).astype(np.float32)
    # An answer box is the engine's best guess, and stays if there is any room.
    boxes = np.array([document.number == ANSWER for document in ranking.documents])[ranking.document]
    value = np.maximum(value / (value.sum() + 1e-12), boxes * 0.3 / (1 + ranking.position) ** 2)
    return replace(ranking, value=value.astype(np.float32))


def spread_evenly(ranking: Ranking, count: Callable[[str], int]) -> Ranking:
    """Values with which any budget takes blocks from all parts of every document, for tasks on the whole text."""
    # Multiples of the golden ratio fall evenly in the unit interval however many are taken.
    turn = (ranking.position * 0.6180339887) % 1
    places = zip(ranking.document.tolist(), ranking.position.tolist(), strict=True)
    sizes = np.array([count(ranking.text(*place)) + 1 for place in places])
    standing = (ranking.relevance / (ranking.relevance.max(initial=0) + 1e-9))[ranking.document]
    value = sizes * np.exp(-4 * turn) * (0.5 + standing)
    return replace(ranking, value=(value / (value.sum() + 1e-9)).astype(np.float32))
