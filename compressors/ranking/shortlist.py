"""The best sentences, each in the light of the others: what they agree on, where they lead, and what is left to say."""

import re

import numpy as np

from .features import Columns, Layout, relative
from .matching import ASKED, QUERIES, Match, Matches, Meaning
from .terms import CAPITAL, DATE, HAN, NUMBER
from .vectors import Floats

SIZE = 112

_SPEAKER = re.compile(r"\b(?:I|[Mm]y|[Ww]e)\b|我")
_HEARER = re.compile(r"\b[Yy]our?\b|[你您]")
_NEARNESS = np.exp(-np.abs(np.arange(-10, 11)) / 5)
_LIKELY_SENT = 0.02  # the share from which a sentence is taken to be in the window


def shares(scores: Floats) -> Floats:
    # Rounded, so that the last bits of a matrix product, which vary with the processor, rarely decide a tie.
    odds = np.exp(np.round(scores - scores.max(), 3))
    result: Floats = (odds / odds.sum()).astype(np.float32)
    return result


class Shortlist:
    def __init__(self, layout: Layout, matches: Matches, scores: Floats) -> None:
        self._layout, self._matches, self._scores = layout, matches, scores
        self.best = np.argsort(-scores, kind="stable")[:SIZE]
        self._rows = layout.rows[self.best]
        self._titles, self._title_of = np.unique(layout.titles[self.best], return_inverse=True)

        # A table of these sentences and their titles, by the words that more than one of them holds.
        terms, lines = layout.corpus.terms, np.concatenate((self._rows, self._titles))
        line_of = np.full(layout.corpus.size, -1)
        line_of[lines] = np.arange(len(lines))
        line = line_of[terms.rows]
        self._own_terms = np.flatnonzero((line >= 0) & (line < len(self._rows)))
        picked = np.flatnonzero((line >= 0) & (terms.words > 0) & (terms.word_weights > 0.6))
        words, column, uses = np.unique(terms.words[picked], return_inverse=True, return_counts=True)
        shared, unasked = uses > 1, ~np.isin(words, matches.asked_words)
        table = np.zeros((len(lines), int(shared.sum()) + 1), np.float32)
        table[line[picked], np.where(shared, np.cumsum(shared), 0)[column]] = 1
        salient = np.zeros(len(words), np.float32)
        salient[column[terms.flags[picked] & (CAPITAL | NUMBER | DATE) > 0]] = 1
        self._said, self._titled = table[: len(self._rows), 1:], table[len(self._rows) :, 1:]
        self._salient, self._unasked = salient[shared], unasked[shared].astype(np.float32)
        self._rarity = np.log((len(self._rows) + 1) / (self._said.sum(axis=0) + 1)).astype(np.float32) + 0.1
        self._sizes = np.bincount(line[picked], minlength=len(lines)).astype(np.float32)
        self._unique = np.bincount(line[picked], (unasked & ~shared)[column], len(lines))[: len(self._rows)]

    def rescored(self, refined: Floats) -> Floats:
        """Scores for every sentence, given new ones for the shortlist. The rest follow below nearly all of it."""
        scores: Floats = self._scores + (np.sort(refined)[len(refined) // 10] - self._scores[self.best[-1]])
        scores[self.best] = refined
        return scores

    def without_repeats(self, scores: Floats) -> Floats:
        """A sentence is worth only what better ones have not said already."""
        share = shares(scores)[self.best]
        order = np.argsort(-share, kind="stable")
        said, weights = self._said[order], self._rarity * self._unasked
        sent = np.minimum(1, share[order] / _LIKELY_SENT)[:, None] * said
        repeated = (said * np.minimum(1, np.cumsum(sent, axis=0) - sent)) @ weights
        everything = said @ weights + self._unique[order] * np.log(len(order) / 2 + 1) + 1
        result = scores.copy()
        result[self.best[order]] += np.log(1 - 0.95 * repeated / everything)
        return result

    def features(self, first: Columns) -> Columns:
        """What the second network sees, given what the first one saw."""
        layout, matches, best, rows = self._layout, self._matches, self.best, self._rows
        share = shares(self._scores)
        own, document = share[best], layout.document[best]
        page_share = np.bincount(layout.document, share, len(layout.corpus.documents))
        same_page, above = document[:, None] == document, np.tri(len(best), k=-1, dtype=bool)
        texts = [layout.corpus.text(row) if layout.dialogue else "" for row in rows.tolist()]
        columns = {name: column[best] for name, column in first.items()} | {
            "score": np.log(own + 1e-6),
            "rank": np.log1p(np.arange(len(best))),
            "page's share": np.log(page_share[document] + 1e-4),
            "rank in page": np.log1p((same_page & above).sum(axis=1)),
            "previous score": np.log(layout.shifted(share, 1)[best] + 1e-4),
            "next score": np.log(layout.shifted(share, -1)[best] + 1e-4),
            "nearby score": np.log(layout.around(share, (1, 2, 4), 0.7)[best] + 1e-4),
            "repeats": (self._said @ self._said.T / (self._sizes[: len(rows), None] + 1) * above).max(axis=1),
            "new words": self._novelty(matches.words, own),
            "new extras": self._novelty(matches.extras, own),
            "about the speaker": np.array([bool(_SPEAKER.search(text)) for text in texts]),
            "about the hearer": np.array([bool(_HEARER.search(text)) for text in texts]),
            **self._echoes(own, same_page, page_share),
            **self._closeness(),
        }
        return columns | self._gists(matches.meaning, own) if matches.meaning else columns

    def _echoes(self, own: Floats, same_page: np.ndarray, page_share: np.ndarray) -> Columns:
        """The weight that other pages put on a sentence's words: their likely answers, and the next hop."""
        said, titled, title_of = self._said, self._titled, self._title_of
        on_page = np.arange(len(titled))[:, None] == title_of
        by_page = on_page * own @ said
        elsewhere = (by_page.sum(axis=0) - by_page) * self._rarity * self._unasked
        echo = said * elsewhere[title_of]
        title_length = self._sizes[len(said) :] + 0.5
        named = (said @ titled.T / title_length) ** 2 * ~on_page.T
        return {
            "echo": np.sqrt(relative(echo.sum(axis=1))),
            "echoed names": np.sqrt(relative(echo @ (self._salient * self._rarity))),
            "page's echo": np.sqrt(relative((same_page * echo.max(axis=1, initial=0)).max(axis=1))),
            "title's echo": np.sqrt((titled * elsewhere).sum(axis=1) / title_length)[title_of],
            "title is named": np.sqrt(own @ named)[title_of],
            "names a title": np.sqrt(named @ page_share[self._layout.corpus.document_of[self._titles]]),
            "title is asked": (titled @ (1 - self._unasked) / title_length)[title_of],
        }

    def _closeness(self) -> Columns:
        """How tightly the question's words stand together, and whether its numbers are among them."""
        terms, match, asked = self._layout.corpus.terms, self._matches.words, self._matches.asked
        wanted, words = self._matches.asked_words, terms.words[self._own_terms]
        slot = np.minimum(np.searchsorted(wanted, words), len(wanted) - 1)
        hits = (wanted[slot] == words) * match.weights[slot, ASKED]
        density = np.zeros(self._layout.corpus.size, np.float32)
        near = np.convolve(hits, _NEARNESS)[len(_NEARNESS) // 2 :][: len(hits)].astype(np.float32)
        np.maximum.at(density, terms.rows[self._own_terms], near * (hits > 0))
        is_number = (asked.rows == ASKED) & (asked.flags & (NUMBER | DATE) > 0) & (asked.flags & HAN == 0)
        numbers = match.strength[self._rows][:, np.isin(wanted, asked.words[is_number])]
        return {
            "density": relative(density[self._rows]),
            "numbers missing": (1 - numbers).sum(axis=1) / max(1, numbers.shape[1]),
        }

    def _gists(self, meaning: Meaning, own: Floats) -> Columns:
        """Each sentence as one vector."""
        ends = np.append(meaning.starts[1:], len(meaning.slots))
        pieces = (
            meaning.slots[start:end] for start, end in zip(meaning.starts[self._rows], ends[self._rows], strict=True)
        )
        gists = np.array([meaning.information[own] @ meaning.table.take(own, axis=0) for own in pieces])
        gists /= np.linalg.norm(gists, axis=1, keepdims=True) + 1e-9
        return {
            "gist": relative(np.maximum(gists @ meaning.asked[ASKED], 0)),
            "query's gist": relative(np.maximum((gists @ meaning.asked[QUERIES:].T).max(axis=1), 0)),
            "like the best": (gists @ (own @ gists) - own * np.square(gists).sum(axis=1)) / (1.01 - own),
        }

    def _novelty(self, match: Match, share: Floats) -> Floats:
        """How much of the question a sentence covers that the likely sentences above it have not."""
        strength = match.strength[self._rows]
        covered = np.cumsum(strength * share[:, None], axis=0) - strength * share[:, None]
        return match.cover(strength * np.exp(-6 * covered))
