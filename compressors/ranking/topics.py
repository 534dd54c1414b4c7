"""What a stretch of text is about, as the sum of its words' vectors in a small space that is fitted for the purpose.

Matching word by word misses a passage that is on the subject in other words, as "karate" is of "which sports".
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .layout import Layout
from .terms import Ints
from .vectors import Floats, WordVectors
from .weights import fitted

_NEARBY, _AROUND = 2, 7  # blocks on either side
_CODE = 0.01  # its words count this little, since the prose around it says what it is about
_RIDGE = 1e-3


@dataclass(frozen=True)
class Topics:
    rows: Floats  # [block or title, direction]
    asked: Floats  # [direction]


class TopicSpace:
    """Where each word piece lies. A place is worked out once, in double precision, so that it is always the same."""

    def __init__(self, vectors: WordVectors) -> None:
        # The weights say where some pieces must land, so they fit the compact table too, whose axes are turned.
        weights = fitted("space")
        known = weights["anchors"] < vectors.size  # `ranking.vectors` may name a model with fewer pieces
        anchors = vectors.lookup(weights["anchors"][known]).astype(np.float64)
        squares = anchors.T @ anchors + _RIDGE * np.eye(anchors.shape[1])
        self._vectors, self._projection = vectors, np.linalg.solve(squares, anchors.T @ weights["places"][known])
        self._places = np.zeros((vectors.size, self._projection.shape[1]), np.float32)
        self._is_known = np.zeros(vectors.size, bool)

    def places(self, ids: Ints) -> Floats:
        """[distinct id, direction]"""
        if len(new := ids[~self._is_known[ids]]):
            self._places[new] = self._vectors.lookup(new) @ self._projection
            self._is_known[new] = True
        return self._places.take(ids, axis=0)


space_of = cache(TopicSpace)


def closeness(topics: Topics, layout: Layout, logs: Floats, is_code: np.ndarray, wants_list: float) -> Floats:
    """[block, feature]: how close it and its surroundings are to the question, to answers, and to the best blocks.

    `wants_list` is the probability that the question asks for one.
    """
    sums, pages = topics.rows[layout.rows], _unit(np.add.reduceat(topics.rows, layout.title_rows))
    sums[is_code] *= _CODE
    nearby, around = (_unit(layout.mean_around(sums, reach)) for reach in (_NEARBY, _AROUND))
    alone = np.where(is_code[:, None], nearby, _unit(sums))
    asked, answers, shares = _unit(topics.asked), _unit(fitted("space")["answers"]), np.exp(logs)
    columns = [_standing(values) for values in (alone @ asked, around @ asked, (pages @ asked)[layout.document])]
    columns += [alone @ answers, nearby @ answers, _standing(alone @ alone.mean(axis=0))]
    # The best blocks say in many more words than the question what it is about.
    _, firsts, page = np.unique(layout.document, return_index=True, return_inverse=True)
    for vectors in (alone, nearby):
        apart = _unit(vectors - vectors.mean(axis=0))
        by_page = np.add.reduceat(apart * shares[:, None], firsts)
        best = by_page.sum(axis=0)
        like_other_pages = np.einsum("ij,ij->i", apart, _unit(best - by_page)[page])
        columns += [_standing(apart @ best - shares), like_other_pages]
    columns.append((np.log(layout.mean_around(shares, 1).clip(0) + 1e-5) - logs).clip(-6, 6))
    table = np.array(columns, np.float32).T
    # The items of a list need not be alike, so there topics choose within each page, and not among the pages.
    of_pages = np.add.reduceat(table * shares[:, None], firsts) / (np.add.reduceat(shares, firsts)[:, None] + 1e-12)
    return np.asarray(table - wants_list * of_pages[page], np.float32)


def _unit(vectors: Floats) -> Floats:
    unit: Floats = vectors / (np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None] + 1e-6)
    return unit


def _standing(values: Floats) -> Floats:
    """How far each stands out among the others."""
    apart = values - values.mean()
    standing: Floats = apart / (2 * np.sqrt(apart @ apart / len(apart)) + 0.05)
    return standing
