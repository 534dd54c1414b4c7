"""What the words that the best blocks share say about each: a likely answer, the next hop, or a mere repeat."""

import numpy as np

from .features import Inputs, relative
from .terms import CAPITAL, DATE, HAN, NUMBER, Ints
from .traits import Columns
from .vectors import Floats
from .weights import rarity

LIKELY_SENT = 0.02  # the share from which a block is taken to be sent

_LEADERS = 16  # the best blocks, with which every other is tried as a pair


class Echoes:
    """A table of the best blocks and their titles, by the words that more than one of them holds."""

    def __init__(self, inputs: Inputs, best: Ints) -> None:
        layout, terms, size = inputs.layout, inputs.corpus.terms, len(best)
        self.pages, self.page_of = np.unique(layout.document[best], return_inverse=True)
        self.on_page = np.arange(len(self.pages))[:, None] == self.page_of
        line_of = np.full(len(layout.rows) + len(layout.title_rows), -1)
        line_of[np.concatenate((layout.rows[best], layout.title_rows[self.pages]))] = np.arange(size + len(self.pages))
        picked = np.flatnonzero((line_of[terms.rows] >= 0) & (terms.words > 0) & (terms.word_weights > 0.6))
        lines, is_new, flags = line_of[terms.rows[picked]], ~inputs.is_asked[picked], terms.flags[picked]
        distinct, word, uses = np.unique(terms.words[picked], return_inverse=True, return_counts=True)
        column = np.where(uses > 1, np.cumsum(uses > 1), 0)[word]
        table = np.zeros((size + len(self.pages), column.max(initial=0) + 1), np.float32)
        table[lines, column] = column > 0
        self.said, self.titled = table[:size], table[size:]

        # These have a value for each word.
        self.salient, self.name, self.unasked = np.zeros((3, table.shape[1]), np.float32)
        self.salient[column[flags & (CAPITAL | NUMBER | DATE) > 0]] = 1
        self.name[column[flags & (CAPITAL | HAN) > 0]], self.unasked[column[is_new]] = 1, 1
        self.rarity = np.concatenate((np.zeros(1, np.float32), rarity(distinct[uses > 1])))
        self.rare = (np.log((size + 1) / (self.said.sum(axis=0) + 1)) + 0.1) * (0.2 + self.rarity)

        sizes = np.bincount(lines, minlength=len(table)).astype(np.float32) + 0.5
        self.sizes, self.title_sizes = sizes[:size], sizes[size:]
        self.unique = np.bincount(lines, is_new & (column == 0), len(table))[:size].astype(np.float32)
        # [block, page]: how fully the block names the title of another page
        self.named = (self.said @ self.titled.T / self.title_sizes) ** 2 * ~self.on_page.T
        self.weighted = self.said * (self.rare * self.unasked)
        everything = self.weighted.sum(axis=1) + self.unique * np.float32(np.log(size / 2 + 1)) + 1
        self.overlap: Floats = self.weighted @ self.said.T / everything[:, None]
        self.with_title = np.maximum(self.said, self.titled[self.page_of])
        self.asked: Floats = (self.with_title * self.rare)[:, self.unasked == 0]

    def of_words(self, shares: Floats, page_share: Floats) -> Columns:
        """The weight that the other blocks put on each one's words."""
        said, page_of, above = self.said, self.page_of, np.tri(len(shares), k=-1, dtype=np.float32)
        by_page = self.on_page * shares @ said
        elsewhere = (by_page.sum(axis=0) - by_page) * self.rare * self.unasked
        echo, repeats = said * elsewhere[page_of], np.square(self.overlap)
        on_its_page = (self.weighted * (by_page[page_of] - shares[:, None])).sum(axis=1)
        return {
            "is among the best": np.ones(len(shares)),
            "echo": np.sqrt(relative(echo.sum(axis=1))),
            "echoed names": np.sqrt(relative(echo @ (self.salient * self.rare))),
            "echo on its page": np.sqrt(relative(on_its_page.clip(0) / self.sizes)),
            "page's echo": np.sqrt(relative(self._best_of_page(echo.max(axis=1)))),
            "title's echo": np.sqrt((self.titled * elsewhere).sum(axis=1) / self.title_sizes)[page_of],
            "title is named": np.sqrt(shares @ self.named)[page_of],
            "names a title": np.sqrt(self.named @ page_share[self.pages]),
            "title is asked": (self.titled @ (1 - self.unasked) / self.title_sizes)[page_of],
            "repeats one": (self.overlap * above).max(axis=1),
            "repeats many": np.log1p(repeats * above @ np.minimum(1, shares / LIKELY_SENT)),
            "is repeated": np.log1p((repeats * above.T).sum(axis=1)),
            "own words": self.unique / self.sizes,
        }

    def of_pairs(self, shares: Floats, held: Floats, weights: Floats) -> Columns:
        """What each block covers of the question that a leader does not, and what links the two.

        The second hop of a question looks so: it shares a name with the first, and has the words that the first lacks.
        `held` is [block, asked term], and `weights` are those of the terms.
        """
        leaders, lead = held[:_LEADERS], shares[:_LEADERS]
        adds = (held[:, None] - leaders).clip(0) @ weights  # [block, leader]
        joint = adds + leaders @ weights
        together = (joint / (joint.max() + 1e-6)) ** 3 * (adds > 0.03)
        links = self._links()
        columns = {}
        for name, link in links.items():
            columns[f"best pair by {name}"] = (together * link).max(axis=1)
            columns[f"adds by {name}"] = np.sqrt(relative(adds * link @ lead))
        linked = np.maximum(links["a name"], np.maximum(links["its title"], links["their title"])) @ lead
        page_linked, unsaid = self._best_of_page(linked), weights / (shares @ held + 0.15)
        return columns | {
            "page is linked": np.sqrt(relative(page_linked)),
            "adds to the best": relative(adds[:, 0]),
            "adds from a linked page": np.sqrt(relative(page_linked * adds[:, 0])),
            "says the unsaid": relative(held @ (unsaid / (unsaid.sum() + 1e-9))),
        }

    def _links(self) -> dict[str, Floats]:
        """Each is [block, leader], from 0 to 1."""
        leaders, their_pages = self.said[:_LEADERS], self.page_of[:_LEADERS]
        same_page = self.page_of[:, None] == their_pages
        pages = (self.on_page @ self.said + self.titled > 0).sum(axis=0, dtype=np.float32)
        bridge = self.rarity**2 * (0.3 + 0.7 * self.name) * self.unasked / np.sqrt((pages - 1).clip(1))
        shared = self.with_title @ (leaders * bridge).T
        return {
            "a name": np.tanh(shared) * ~same_page,
            "its title": self.named[:_LEADERS].T[self.page_of],
            "their title": self.named[:, their_pages],
            "the page": same_page.astype(np.float32),
            "nothing": np.ones(same_page.shape, np.float32),
        }

    def _best_of_page(self, values: Floats) -> Floats:
        best: Floats = (self.on_page * values).max(axis=1)[self.page_of]
        return best
