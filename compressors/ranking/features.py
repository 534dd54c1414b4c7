"""What the two networks see of a sentence.

The first sees every sentence, with its neighbours, title and page. The second sees the best of them, each in the light
of the others: what they agree on, where they lead, and what is left to say.
"""

import re

import numpy as np

from ..question import Question
from .corpus import Corpus
from .matching import ASKED, CONTEXT, FOCUS, QUERIES, Match, Matches
from .terms import CAPITAL, COMMON, DATE, NUMBER, Ints
from .vectors import Floats

Columns = dict[str, Floats]

_ASKS_TIME = re.compile(
    r"\bwhen\b|\b(?:what|which) (?:year|date|day|month|time)|how long|时候|时间|日期|哪一?[年天]|何时|几[月号]", re.I
)
_ASKS_AMOUNT = re.compile(
    r"\bhow (?:many|much|old|far|tall|big)|percent|number of|多少|几|数量|价格|票房|多[大高长远]", re.I
)
_ASKS_NAME = re.compile(r"\b(?:who|whom|whose|which|where)\b|\bname|谁|哪", re.I)


def _relative(values: Floats) -> Floats:
    scaled: Floats = values / (values.max() + 1e-6)
    return scaled


class Layout:
    """Where each sentence stands. In a dialogue, neighbours reach across messages."""

    def __init__(self, corpus: Corpus, dialogue: bool) -> None:
        self.corpus = corpus
        self.dialogue = dialogue
        self.rows = corpus.sentence_rows
        self.source = corpus.source_of[self.rows]
        self.titles = corpus.title_rows[self.source]

    def shifted(self, values: Floats, by: int) -> Floats:
        """For each sentence, the value of the one `by` places before it, or 0."""
        moved = np.zeros_like(values)
        here, there = (slice(by, None), slice(-by)) if by > 0 else (slice(by), slice(-by, None))
        moved[here] = values[there]
        if not self.dialogue:
            moved[here][self.source[here] != self.source[there]] = 0
        return moved

    def page_max(self, values: Floats) -> Floats:
        """`values` has an entry for every row, titles included; the result has one for every source."""
        best: Floats = np.maximum.reduceat(values, self.corpus.title_rows)
        return best

    def on_all_rows(self, values: Floats) -> Floats:
        spread = np.zeros(self.corpus.size, np.float32)
        spread[self.rows] = values
        return spread

    def around(self, values: Floats, reach: tuple[int, ...], fade: float) -> Floats:
        for by in reach:
            values = np.maximum(values, fade * np.maximum(self.shifted(values, by), self.shifted(values, -by)))
        return values


def _in_context(name: str, match: Match, layout: Layout) -> Columns:
    own, title = match.strength[layout.rows], match.strength[layout.titles]
    cover = match.cover(own)
    titled = np.maximum(own, title)
    led_up = np.maximum(titled, 0.8 * np.maximum(layout.shifted(own, 1), 0.8 * layout.shifted(own, 2)))
    page = layout.page_max(match.strength)
    top = cover.max() + 1e-6
    # Each part of the question shares one vote among the sentences that match it best.
    sharp = own**4 * (cover[:, None] / top) ** 2
    columns = {
        "": cover / top,
        "absolute": cover,
        "previous": layout.shifted(cover, 1) / top,
        "next": layout.shifted(cover, -1) / top,
        "title": match.cover(title) / top,
        "led up to": _relative(match.cover(led_up)),
        "nearby": _relative(match.cover(layout.around(own, (1, 2, 4), 0.85))),
        "page": _relative(match.cover(page))[layout.source],
        "page's best": layout.page_max(layout.on_all_rows(cover))[layout.source] / top,
        "votes": np.sqrt(_relative(match.cover(sharp / (sharp.sum(axis=0) + 0.3)))),
        "focus": match.cover(own, FOCUS),
        "query": match.cover_query(own),
        "query's page": match.cover_query(page)[layout.source],
        "context": _relative(match.cover(page, CONTEXT))[layout.source],
    }
    return {f"{name} {key}".strip(): column for key, column in columns.items()}


def _in_brief(name: str, match: Match, layout: Layout) -> Columns:
    own, page = match.strength[layout.rows], layout.page_max(match.strength)
    return {
        name: _relative(match.cover(own)),
        f"{name} page": _relative(match.cover(page))[layout.source],
        f"{name} query": match.cover_query(own),
    }


def first_features(question: Question, layout: Layout, matches: Matches) -> Columns:
    corpus, rows, terms = layout.corpus, layout.rows, layout.corpus.terms
    new = ~np.isin(terms.words, matches.asked_words) | (terms.words == 0)

    def tally(flag: int) -> Floats:
        marked = (terms.flags & (flag | COMMON) == flag) & new
        return np.log1p(np.bincount(terms.rows[marked], minlength=corpus.size)[rows]).astype(np.float32)

    length = np.bincount(terms.rows)[rows].astype(np.float32)
    names, numbers, dates = tally(CAPITAL), tally(NUMBER), tally(DATE)
    position, shapes = corpus.position[rows], corpus.shapes[rows]
    is_question = (shapes & 2 > 0).astype(np.float32)
    order = layout.source / len(corpus.sources) if layout.dialogue else 1 / (1 + layout.source / 3)
    everywhere = np.ones(len(rows), np.float32)
    columns = {
        **_in_context("words", matches.words, layout),
        **_in_brief("extras", matches.extras, layout),
        "length": np.log(length),
        "short": np.exp(-length / 5),
        "first": position == 0,
        "position": np.log1p(position),
        "page length": np.log(corpus.sizes[layout.source]),
        "engine's order": order * (not layout.dialogue),
        "statement": shapes & 1,
        "question": is_question,
        "after a question": layout.shifted(is_question, 1),
        "opens a paragraph": shapes & 4 > 0,
        "names": names,
        "share of names": np.expm1(names) / length,
        "numbers": numbers,
        "dates": dates,
        "asked-for kind": np.minimum(dates, 1.1) * bool(_ASKS_TIME.search(question.gist))
        + np.minimum(numbers, 1.1) * bool(_ASKS_AMOUNT.search(question.gist)),
        "asked-for name": np.minimum(names, 1.4) * bool(_ASKS_NAME.search(question.gist)),
        "dialogue": everywhere * layout.dialogue,
        "has a title": np.bincount(terms.rows)[layout.titles] > 1,
        "best match": everywhere * matches.words.cover()[rows].max(),
        "complexity": everywhere * question.complexity.score,
    }
    if meaning := matches.meaning:
        cosine = meaning.best_cosine[rows] @ meaning.match.weights[:, ASKED]
        columns |= _in_context("meaning", meaning.match, layout)
        columns |= {"cosine": (cosine - cosine.mean()) / (cosine.std() + 1e-3), "kin": meaning.kin[rows]}
    return columns


def second_features(layout: Layout, matches: Matches, scores: Floats, best: Ints) -> Columns:
    """`scores` are the first network's, for every sentence; `best` are the shortlisted ones, best first."""
    corpus, terms = layout.corpus, layout.corpus.terms
    share = np.exp(scores - scores.max())
    share /= share.sum()
    own, rows, source = share[best], layout.rows[best], layout.source[best]
    page_share = np.bincount(layout.source, share, len(corpus.sources))
    same_page = source[:, None] == source
    above = np.tri(len(best), k=-1, dtype=bool)

    # The shortlist and its titles as a table of words that the question does not hold.
    titles, title_of = np.unique(layout.titles[best], return_inverse=True)
    line_of = np.full(corpus.size, -1)
    line_of[np.concatenate((rows, titles))] = np.arange(len(rows) + len(titles))
    line = line_of[terms.rows]
    picked = np.flatnonzero((line >= 0) & (terms.words > 0) & (terms.word_weights > 0.6))
    words, column, uses = np.unique(terms.words[picked], return_inverse=True, return_counts=True)
    shared = uses > 1
    table = np.zeros((len(rows) + len(titles), int(shared.sum()) + 1), np.float32)
    table[line[picked], np.where(shared, np.cumsum(shared), 0)[column]] = 1
    table[:, 0] = 0
    salient = np.zeros(len(words), np.float32)
    salient[column[terms.flags[picked] & (CAPITAL | NUMBER | DATE) > 0]] = 1
    salient = np.concatenate(([0], salient[shared])).astype(np.float32)
    unasked = np.concatenate(([0], ~np.isin(words[shared], matches.asked_words))).astype(np.float32)
    said, titled = table[: len(rows)], table[len(rows) :]
    rarity = np.log((len(rows) + 1) / (said.sum(axis=0) + 1)).astype(np.float32) + 0.1
    size = np.bincount(line[picked], minlength=len(table)).astype(np.float32)

    # Weight that other pages put on each word: their likely answers, and the next hop.
    by_page = (np.arange(len(titles))[:, None] == title_of) * own @ said
    elsewhere = (by_page.sum(axis=0) - by_page) * rarity * unasked
    echo = said * elsewhere[title_of]
    title_length = size[len(rows) :] + 0.5
    title_echo = (titled * elsewhere).sum(axis=1) / title_length
    title_named = ((said @ titled.T / title_length) ** 2 * (title_of[:, None] != np.arange(len(titles)))).astype(
        np.float32
    )
    overlap = said @ said.T / (size[: len(rows), None] + 1)
    columns = {
        "score": np.log(own + 1e-6),
        "rank": np.log1p(np.arange(len(best))),
        "share above": np.cumsum(own) - own,
        "page's share": np.log(page_share[source] + 1e-4),
        "rank in page": np.log1p((same_page & above).sum(axis=1)),
        "previous score": np.log(layout.shifted(share, 1)[best] + 1e-4),
        "next score": np.log(layout.shifted(share, -1)[best] + 1e-4),
        "nearby score": np.log(layout.around(share, (1, 2, 4), 0.7)[best] + 1e-4),
        "echo": np.sqrt(_relative(echo.sum(axis=1))),
        "loudest echo": np.sqrt(_relative(echo.max(axis=1))),
        "echoed names": np.sqrt(_relative(echo @ (salient * rarity))),
        "page's echo": np.sqrt(_relative((same_page * echo.max(axis=1)).max(axis=1))),
        "title's echo": np.sqrt(title_echo)[title_of],
        "title is named": np.sqrt(own @ title_named)[title_of],
        "names a title": np.sqrt(title_named @ page_share[corpus.source_of[titles]]),
        "title is asked": (titled @ (1 - unasked) / title_length)[title_of],
        "repeats": (overlap * above).max(axis=1),
        "new words": _novelty(matches.words, rows, own),
        "new extras": _novelty(matches.extras, rows, own),
    }
    if meaning := matches.meaning:
        ends = np.append(meaning.starts[1:], len(meaning.slots))
        lengths = (ends - meaning.starts)[rows]
        offsets = np.cumsum(lengths) - lengths
        slots = meaning.slots[np.repeat(meaning.starts[rows] - offsets, lengths) + np.arange(lengths.sum())]
        used, used_slots = np.unique(slots, return_inverse=True)
        bag = np.zeros((len(rows), len(used)), np.float32)
        bag[np.repeat(np.arange(len(rows)), lengths), used_slots] = meaning.information[slots]
        gists = bag @ meaning.table[used]
        gists /= np.linalg.norm(gists, axis=1, keepdims=True) + 1e-9
        likeness = gists @ gists.T
        np.fill_diagonal(likeness, 0)
        columns |= {
            "new meaning": _novelty(meaning.match, rows, own),
            "gist": _relative(np.maximum(gists @ meaning.asked[ASKED], 0)),
            "query's gist": _relative(np.maximum((gists @ meaning.asked[QUERIES:].T).max(axis=1), 0)),
            "like the best": likeness @ own / (1.01 - own),
        }
    return columns


def _novelty(match: Match, rows: Ints, share: Floats) -> Floats:
    """How much of the question a sentence covers that the likely sentences above it have not."""
    strength = match.strength[rows]
    covered = np.cumsum(strength * share[:, None], axis=0) - strength * share[:, None]
    return match.cover(strength * np.exp(-6 * covered))
