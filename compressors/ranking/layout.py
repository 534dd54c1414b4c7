"""Where each block stands among the others."""

import numpy as np

from .corpus import Corpus
from .terms import Ints
from .vectors import Floats


class Layout:
    """The rows of a corpus are its blocks and its titles. In a dialogue, neighbours reach across the documents."""

    def __init__(self, corpus: Corpus, dialogue: bool) -> None:
        self.dialogue, self.rows, self.title_rows = dialogue, corpus.sentence_rows, corpus.title_rows
        self.document: Ints = corpus.document_of[self.rows]
        self.titles: Ints = self.title_rows[self.document]
        self.headings: Ints = self.titles + 1 + corpus.headings  # or else the title
        self.leans: Ints = np.where(corpus.leans < 0, self.headings, self.titles + 1 + corpus.leans)
        opens = (corpus.opens_paragraph > 0) | (self.rows == self.titles + 1)
        self.openers: Ints = np.flatnonzero(opens)  # the first block of each paragraph
        self.paragraph: Ints = np.cumsum(opens) - 1
        self.before: Ints = self.neighbour(-1, dialogue)[self.openers][self.paragraph]  # the block before its paragraph

    def neighbour(self, by: int, across: bool) -> Ints:
        """For each block, the one that stands `by` places after it, or -1."""
        places = np.arange(by, len(self.rows) + by)
        is_near = (places >= 0) & (places < len(self.rows))
        return np.where(is_near & (across | (self.document.take(places, mode="clip") == self.document)), places, -1)

    def around(self, values: Floats, fade: float, across: bool) -> Floats:
        """For each block, the most that it or one of the three on either side of it has."""
        for by in (1, 2):
            near = np.float32(fade) * (across | (self.document[by:] == self.document[:-by]))[:, None]
            before, values = values, values.copy()
            np.maximum(values[by:], before[:-by] * near, out=values[by:])
            np.maximum(values[:-by], before[by:] * near, out=values[:-by])
        return values

    def mean_around(self, values: Floats, reach: int) -> Floats:
        """For each block, the mean of those within `reach` places. Places beyond its document count as 0."""
        places, sums = np.arange(len(values)), np.zeros((len(values) + 1, *values.shape[1:]), np.float32)
        values.cumsum(axis=0, out=sums[1:])
        group = np.zeros_like(places) if self.dialogue else self.document
        start = np.maximum(places - reach, group.searchsorted(group))
        end = np.minimum(places + reach + 1, group.searchsorted(group, "right"))
        means: Floats = (sums.take(end, axis=0) - sums.take(start, axis=0)) / np.float32(2 * reach + 1)
        return means
