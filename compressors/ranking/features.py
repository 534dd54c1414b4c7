"""What the network sees of a question and its documents. Training and serving both get it from here."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..blocks import Kind
from ..documents import ANSWER
from ..question import Question
from .corpus import OPENS_PARAGRAPH, QUESTION, Corpus
from .matching import ASKED, QUERIES, Asked, Match, Meaning, match_terms, unit
from .terms import CAPITAL, COMMON, DATE, HAN, IDENTIFIER, LIMIT, NUMBER, SELF, Ints
from .vectors import Floats, WordVectors

Columns = dict[str, np.ndarray]

_PLAIN = ("length", "first", "question", "words of a part", "words of a query", "words votes")
_PLAIN_BY_MEANING = ("mean cosine", "kin", "meaning of a part", "meaning of a query", "meaning votes")
PLAIN_BY_WORDS = len(_PLAIN) + 3

_ASKS = {
    "time": r"\bwhen\b|\b(?:what|which) (?:year|date|day|month|time)|how long|\b(?:earli|old|young)e(?:r|st)\b"
    r"|时[候间]|時[候間]|日期|哪一?[年天]|何[时時]|几[月号点]|[更较最][早晚]|[早晚][？?]",
    "amount": r"\bhow (?:many|much|old|far|tall|big)|percent|number of|多少|[几幾]|数量|价格|票房|多[大高长远]",
    "name": r"\b(?:who|whom|whose|which|where)\b|\bname|[谁誰哪]",
}


@dataclass
class Layout:
    """Where each block stands. The rows of a corpus are the blocks and the titles."""

    rows: Ints  # of each block
    document: Ints  # of each block
    title_rows: Ints  # of each document
    headings: Ints  # of each block, the row of its heading, or else of its title
    leans: Ints  # the same for the first block that it needs
    dialogue: bool  # the documents are messages, so neighbours reach across them

    @staticmethod
    def of(corpus: Corpus, dialogue: bool) -> "Layout":
        document = corpus.document_of[corpus.sentence_rows]
        first = corpus.title_rows[document] + 1
        headings = first + corpus.headings
        leans = np.where(corpus.leans < 0, headings, first + corpus.leans)
        return Layout(corpus.sentence_rows, document, corpus.title_rows, headings, leans, dialogue)

    @property
    def titles(self) -> Ints:
        return self.title_rows[self.document]

    def has_neighbour(self, by: int) -> Floats:
        """For each block, whether one stands `by` places after it on its page."""
        same = np.zeros((len(self.rows), 1), np.float32)
        same[:-by, 0] = self.dialogue | (self.document[by:] == self.document[:-by])
        return same

    def around(self, values: Floats, reach: tuple[int, ...], fade: float, ahead: bool = True) -> Floats:
        """For each block, the most that it or a neighbour has."""
        for by in reach:
            near, before = fade * self.has_neighbour(by)[:-by], values
            values = values.copy()
            np.maximum(values[by:], before[:-by] * near, out=values[by:])
            if ahead:
                np.maximum(values[:-by], before[by:] * near, out=values[:-by])
        return values


@dataclass
class Words:
    """The words that say something, row by row."""

    rows: Ints
    keys: Ints
    is_asked: np.ndarray
    is_salient: np.ndarray  # a name, a number or a date


@dataclass
class Sense:
    """What the word vectors add. The lexical ranker does without it."""

    columns: Floats
    match: Match
    gists: Callable[[Ints], Floats]  # of the given rows
    asked_gist: Floats


@dataclass
class Inputs:
    layout: Layout
    columns: Floats  # [block, feature]
    matches: dict[str, Match]
    words: Words
    match: Floats  # how much of the question each document speaks to, from 0 to 1, whatever the others do
    sense: Sense | None
    plain: Floats  # [block, feature]: the few that the plain model sees, those by words first


def relative(values: Floats) -> Floats:
    scaled: Floats = values / (values.max(axis=0) + 1e-6)
    return scaled


def inputs_of(
    question: Question, corpus: Corpus, dialogue: bool, vectors: WordVectors | None, directions: Floats | None
) -> Inputs:
    """`directions` span the space of the gists."""
    layout, asked, terms = Layout.of(corpus, dialogue), Asked(question), corpus.terms
    words, wanted = match_terms(corpus, asked.terms, extras=False)
    matches = {"words": words, "extras": match_terms(corpus, asked.terms, extras=True)[0]}
    is_asked = wanted[np.minimum(np.searchsorted(wanted, terms.words), len(wanted) - 1)] == terms.words
    columns = _of_blocks(question, corpus, layout, ~is_asked | (terms.words == 0))
    match = _page_match(layout, words.strength, words.weights[:, : asked.first_part])
    columns |= {"page's match": match[layout.document], "best match": match.max()}
    for name, own in matches.items():
        columns |= _of_parts(name, own, layout, asked.first_part)
    said = (terms.words > 0) & (terms.word_weights > 0.6)
    is_salient = terms.flags[said] & (CAPITAL | NUMBER | DATE) > 0
    found, sense = Words(terms.rows[said], terms.words[said], is_asked[said], is_salient), None
    plain = [*(columns[name] for name in _PLAIN), *_covers(words, layout)]
    if vectors and directions is not None:
        sense, match, meant = _sense(asked, corpus, layout, Meaning(corpus, asked, vectors), directions, match)
        plain += meant
    return Inputs(layout, _table(columns, layout), matches, found, match, sense, np.array(plain, np.float32).T)


def _covers(match: Match, layout: Layout) -> list[Floats]:
    """How much of the question each block covers: alone, with its neighbours, and with its page."""
    own, weights = match.strength[layout.rows], match.weights[:, ASKED]
    page = (np.maximum.reduceat(match.strength, layout.title_rows) @ weights)[layout.document]
    return [relative(cover) for cover in (own @ weights, layout.around(own, (1, 2), 0.85) @ weights, page)]


def _table(columns: Columns, layout: Layout) -> Floats:
    table = np.empty((len(columns), len(layout.rows)), np.float32)
    for row, column in zip(table, columns.values(), strict=True):
        row[:] = column
    return table.T


def _sense(
    asked: Asked, corpus: Corpus, layout: Layout, meaning: Meaning, directions: Floats, match: Floats
) -> tuple[Sense, Floats, list[np.ndarray]]:
    """Also each document's match, now by words or by meaning, and the plain model's features."""
    rows, terms = layout.rows, corpus.terms
    # A word is less close to its translation than to its synonym.
    han = np.bincount(corpus.document_of[terms.rows], 2.0 * (terms.flags & HAN > 0) - 0.6) > 0
    foreign = (han != (np.mean(asked.terms.flags[asked.terms.rows == ASKED] & HAN > 0) > 0.3))[corpus.document_of, None]
    floor, span = np.where(foreign, 0.1, 0.25).astype(np.float32), np.where(foreign, 0.25, 0.4).astype(np.float32)
    close = np.clip((meaning.cosine - floor) / span, 0, 1)
    match = np.maximum(match, _page_match(layout, close, meaning.plain_weights[:, : asked.first_part]))
    cosine = meaning.cosine[rows] @ meaning.match.weights[:, ASKED]
    columns = {
        "cosine": cosine,
        "standard cosine": (cosine - cosine.mean()) / (cosine.std() + 1e-3) / 2,
        "mean cosine": 5 * meaning.mean[rows],
        "kin": 2 * meaning.kin[rows],
        "foreign": foreign[rows, 0],
        "close": close[rows] @ meaning.plain_weights[:, ASKED],
        "page's match": match[layout.document],
        "best match": match.max(),
        **_of_parts("meaning", meaning.match, layout, asked.first_part),
    }
    gists = partial(meaning.gists, directions=directions)
    plain = [*(columns[name] for name in _PLAIN_BY_MEANING), *_covers(meaning.match, layout)]
    return Sense(_table(columns, layout), meaning.match, gists, unit(meaning.asked @ directions)), match, plain


def _page_match(layout: Layout, strength: Floats, weights: Floats) -> Floats:
    """For each document, how much of the question or of a query its best few sentences in a row cover."""
    alone = Layout(layout.rows, layout.document, layout.title_rows, layout.headings, layout.leans, dialogue=False)
    covers = np.maximum(alone.around(strength[layout.rows], (1, 2), 1), strength[layout.titles]) @ weights
    best = np.zeros(len(strength), np.float32)
    best[layout.rows] = np.maximum(covers[:, ASKED], covers[:, QUERIES:].max(axis=1))
    return np.maximum.reduceat(best, layout.title_rows)


def _of_parts(name: str, match: Match, layout: Layout, first_part: int) -> Columns:
    """The best that a block does for any one query or part of the question, beside the best block for it."""
    own = match.strength[layout.rows]
    covers = relative(own @ match.weights)
    sharp = np.square(own * own) * np.square(covers[:, [ASKED]])
    return {
        f"{name} of a query": covers[:, QUERIES:first_part].max(axis=1),
        f"{name} of a part": covers[:, first_part:].max(axis=1),
        # Each term shares one vote among the blocks that match it best.
        f"{name} votes": np.sqrt(relative(sharp @ (match.weights[:, ASKED] / (sharp.sum(axis=0) + 0.3)))),
    }


def _of_blocks(question: Question, corpus: Corpus, layout: Layout, is_new: np.ndarray) -> Columns:
    rows, terms = layout.rows, corpus.terms

    def tally(flag: int, among: np.ndarray) -> Floats:
        return np.log1p(np.bincount(terms.rows[among & (terms.flags & flag > 0)], minlength=corpus.size)[rows])

    lengths, is_rare = np.bincount(terms.rows), is_new & (terms.flags & COMMON == 0)
    length, position, shapes = lengths[rows], corpus.position[rows], corpus.shapes[rows]
    found = {"name": tally(CAPITAL, is_rare), "amount": tally(NUMBER, is_rare), "time": tally(DATE, is_rare)}
    asked, page_length = " ".join((question.gist, *question.queries[-2:])), corpus.sizes[layout.document]
    asks = {kind: bool(re.search(pattern, asked, re.I)) for kind, pattern in _ASKS.items()}
    return {
        "length": np.log(length) / 2 - 1.5,
        "short": np.exp(-length / 5),
        "first": position == 0,
        "position": np.log1p(position) / 2,
        "share of the page before": position / page_length,
        "place in section": np.log(rows - layout.headings) / 2,
        "page length": np.log(page_length) / 2 - 1,
        "engine's order": (not layout.dialogue) / (1 + layout.document / 3),
        "answer box": np.array([document.number == ANSWER for document in corpus.documents])[layout.document],
        "has a title": lengths[layout.titles] > 1,
        "has a heading": corpus.headings >= 0,
        "leans": corpus.leans >= 0,
        "question": shapes & QUESTION > 0,
        "opens a paragraph": shapes & OPENS_PARAGRAPH > 0,
        **{kind.name.lower(): corpus.kinds == kind for kind in Kind},
        **{f"{kind}s": own for kind, own in found.items()},
        **{f"asked-for {kind}": np.minimum(own, 1.2) * asks[kind] for kind, own in found.items()},
        "share of names": np.expm1(found["name"]) / length,
        "share of common words": np.expm1(tally(COMMON, np.True_)) / length,
        "other identifiers": tally(IDENTIFIER, is_new),
        "asked identifiers": tally(IDENTIFIER, ~is_new),
        "asked numbers": tally(NUMBER | DATE, ~is_new),
        "limits": tally(LIMIT, np.True_),
        "about the speaker": np.minimum(1, tally(SELF, np.True_)),
        "dialogue": np.array(layout.dialogue),
        "question's length": np.log1p(len(question.gist.encode(errors="ignore"))) / 2 - 2,
        **{f"kind: {kind}": np.array(share) for kind, share in question.kinds.items()},
    }
