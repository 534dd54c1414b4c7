"""What the first network sees of every sentence: its own match, and that of its neighbours, title and page."""

import re

import numpy as np

from ..question import Question
from .corpus import OPENS_PARAGRAPH, QUESTION, Corpus
from .matching import ASKED, CONTEXT, Match, Matches
from .terms import CAPITAL, COMMON, DATE, NUMBER
from .vectors import Floats

Columns = dict[str, Floats]

_ASKS_TIME = re.compile(
    r"\bwhen\b|\b(?:what|which) (?:year|date|day|month|time)|how long|\b(?:earli|old|young)e(?:r|st)\b"
    r"|时候|时间|日期|哪一?[年天]|何时|几[月号点]|[更较最][早晚]|[早晚][？?]",
    re.I,
)
_ASKS_AMOUNT = re.compile(
    r"\bhow (?:many|much|old|far|tall|big)|percent|number of|多少|几|数量|价格|票房|多[大高长远]", re.I
)
_ASKS_NAME = re.compile(r"\b(?:who|whom|whose|which|where)\b|\bname|谁|哪", re.I)


def relative(values: Floats) -> Floats:
    scaled: Floats = values / (values.max() + 1e-6)
    return scaled


class Layout:
    """Where each sentence stands. In a dialogue, neighbours reach across messages."""

    def __init__(self, corpus: Corpus, dialogue: bool) -> None:
        self.corpus = corpus
        self.dialogue = dialogue
        self.rows = corpus.sentence_rows
        self.document = corpus.document_of[self.rows]
        self.titles = corpus.title_rows[self.document]
        self.headings = self.titles + corpus.headings + 1  # the title's row, where there is no heading

    def shifted(self, values: Floats, by: int) -> Floats:
        """For each sentence, the value of the one `by` places before it, or 0."""
        moved = np.zeros_like(values)
        here, there = (slice(by, None), slice(-by)) if by > 0 else (slice(by), slice(-by, None))
        moved[here] = values[there]
        if not self.dialogue:
            moved[here][self.document[here] != self.document[there]] = 0
        return moved

    def page_max(self, values: Floats) -> Floats:
        """`values` has an entry for every row, titles included; the result has one for every document."""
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
    own, title = match.strength[layout.rows], np.maximum(match.strength[layout.titles], match.strength[layout.headings])
    cover = match.cover(own)
    led_up = np.maximum(np.maximum(own, title), 0.8 * np.maximum(layout.shifted(own, 1), 0.8 * layout.shifted(own, 2)))
    page = layout.page_max(match.strength)
    top = cover.max() + 1e-6
    columns = {
        "": cover / top,
        "title": match.cover(title) / top,
        "led up to": relative(match.cover(led_up)),
        "nearby": relative(match.cover(layout.around(own, (1, 2, 4), 0.85))),
        "page": relative(match.cover(page))[layout.document],
        "query": match.cover_query(own),
        "query's page": match.cover_query(page)[layout.document],
        "context": relative(match.cover(page, CONTEXT))[layout.document],
    }
    return {f"{name} {key}".strip(): column for key, column in columns.items()}


def _votes(match: Match, layout: Layout) -> Floats:
    """Each part of the question shares one vote among the sentences that match it best."""
    own = match.strength[layout.rows]
    sharp = np.square(own * own) * relative(match.cover(own))[:, None] ** 2
    return np.sqrt(relative(match.cover(sharp / (sharp.sum(axis=0) + 0.3))))


def first_features(question: Question, layout: Layout, matches: Matches) -> Columns:
    corpus, rows, terms = layout.corpus, layout.rows, layout.corpus.terms
    new = ~np.isin(terms.words, matches.asked_words) | (terms.words == 0)

    def tally(flag: int) -> Floats:
        marked = (terms.flags & (flag | COMMON) == flag) & new
        return np.log1p(np.bincount(terms.rows[marked], minlength=corpus.size)[rows]).astype(np.float32)

    length = np.bincount(terms.rows)[rows].astype(np.float32)
    names, numbers, dates = tally(CAPITAL), tally(NUMBER), tally(DATE)
    position, shapes = corpus.position[rows], corpus.shapes[rows]
    is_question = (shapes & QUESTION > 0).astype(np.float32)
    asked = " ".join((question.gist, *question.queries[-2:]))
    everywhere = np.ones(len(rows), np.float32)
    columns = {
        **_in_context("words", matches.words, layout),
        "extras": relative(matches.extras.cover()[rows]),
        "extras query": matches.extras.cover_query(matches.extras.strength[rows]),
        "length": np.log(length),
        "short": np.exp(-length / 5),
        "first": position == 0,
        "position": np.log1p(position),
        "page length": np.log(corpus.sizes[layout.document]),
        "engine's order": (not layout.dialogue) / (1 + layout.document / 3),
        "question": is_question,
        "after a question": layout.shifted(is_question, 1),
        "opens a paragraph": shapes & OPENS_PARAGRAPH > 0,
        "names": names,
        "share of names": np.expm1(names) / length,
        "dates": dates,
        "asked-for kind": np.minimum(dates, 1.1) * bool(_ASKS_TIME.search(asked))
        + np.minimum(numbers, 1.1) * bool(_ASKS_AMOUNT.search(asked)),
        "asked-for name": np.minimum(names, 1.4) * bool(_ASKS_NAME.search(question.gist)),
        "dialogue": everywhere * layout.dialogue,
        "has a title": np.bincount(terms.rows)[layout.titles] > 1,
        "best match": everywhere * matches.words.cover()[rows].max(),
    }
    if meaning := matches.meaning:
        cosine = meaning.best_cosine[rows] @ meaning.match.weights[:, ASKED]
        columns |= _in_context("meaning", meaning.match, layout) | {"votes": _votes(meaning.match, layout)}
        columns |= {"cosine": (cosine - cosine.mean()) / (cosine.std() + 1e-3), "kin": meaning.kin[rows]}
    return columns
