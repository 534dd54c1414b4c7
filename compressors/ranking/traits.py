"""What a block is, whatever it matches: its place, its form, and the kinds of words that it holds."""

import re

import numpy as np

from ..blocks import Kind
from ..documents import ANSWER
from ..question import Question
from .corpus import Corpus
from .layout import Layout
from .terms import CAPITAL, COMMON, DATE, IDENTIFIER, LIMIT, NUMBER, SELF
from .vectors import Floats
from .weights import rarity

Columns = dict[str, np.ndarray]

_ASKS = {
    "time": r"\bwhen\b|\b(?:what|which) (?:year|date|day|month|time)|how long|\b(?:earli|old|young)e(?:r|st)\b"
    r"|时[候间]|時[候間]|日期|哪一?[年天]|何[时時]|几[月号点]|[更较最][早晚]|[早晚][？?]",
    "amount": r"\bhow (?:many|much|old|far|tall|big)|percent|number of|多少|[几幾]|数量|人数|价格|票房|多[大高长远]",
    "name": r"\b(?:who|whom|whose|which|where)\b|\bname|[谁誰哪]",
}


def of_blocks(question: Question, corpus: Corpus, layout: Layout, is_asked: np.ndarray) -> Columns:
    """`is_asked` tells of each term whether the question has it."""
    rows, terms = layout.rows, corpus.terms

    def tally(among: np.ndarray) -> Floats:
        counts: Floats = np.bincount(terms.rows.compress(among), minlength=corpus.size)[rows].astype(np.float32)
        return counts

    def flagged(flag: int) -> np.ndarray:
        return terms.flags & flag > 0

    lengths, is_common = np.bincount(terms.rows), flagged(COMMON)
    length, position = lengths[rows], corpus.position[rows]
    is_new = ~is_asked & ~is_common
    found = {kind: tally(is_new & flagged(flag)) for kind, flag in zip(_ASKS, (DATE, NUMBER, CAPITAL), strict=True)}
    asked, page_length = " ".join((question.gist, *question.queries[-2:])), corpus.sizes[layout.document]
    asks = {kind: bool(re.search(pattern, asked, re.I)) for kind, pattern in _ASKS.items()}
    starts, rare = np.cumsum(lengths) - lengths, rarity(terms.words) * (terms.words > 0)
    is_named = (is_asked & ~is_common)[starts[rows[layout.openers]]]
    said = np.add.reduceat(rare * rare, starts)[rows]
    exact_matches = tally(is_asked & flagged(NUMBER | DATE | IDENTIFIER))
    has_others = found["time"] + found["amount"] > 0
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
        "question": corpus.asks > 0,
        "follows a question": (corpus.asks[layout.before] > 0) & (layout.before >= 0),
        "opens a paragraph": corpus.opens_paragraph > 0,
        "its line opens with an asked word": is_named[layout.paragraph],  # a speaker, or a row's label
        **{kind.name.lower(): corpus.kinds == kind for kind in Kind if kind <= Kind.CONTROL},
        **{f"{kind}s": np.log1p(counts) for kind, counts in found.items()},
        **{f"asked-for {kind}": np.minimum(np.log1p(counts), 1.2) * asks[kind] for kind, counts in found.items()},
        "information": np.log1p(said) - 1.5,
        "density": 3 * said / length - 1,
        "share of names": found["name"] / length,
        "share of common words": tally(is_common) / length,
        "share of asked words": tally(is_asked) / length,
        "other identifiers": np.log1p(tally(is_new & flagged(IDENTIFIER))),
        "asked identifiers": np.log1p(tally(is_asked & flagged(IDENTIFIER))),
        "asked numbers": np.log1p(tally(is_asked & flagged(NUMBER | DATE))),
        "other numbers in place of the asked": has_others * np.tanh(exact_matches.max() - exact_matches),
        "limits": np.log1p(tally(flagged(LIMIT))),
        "about the speaker": tally(flagged(SELF)) > 0,
    }
