"""Keep one earlier turn in a given number of tokens."""

import numpy as np

from ctxbudget.compressors import marks
from ctxbudget.compressors.blocks import Kind
from ctxbudget.compressors.documents import Document, Material
from ctxbudget.compressors.exact import OMITTED
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Scorer
from ctxbudget.compressors.rendering import emptied
from ctxbudget.compressors.selection import Allowance, select
from ctxbudget.compressors.sentences import GAP

from .edits import Count, Edits
from .turns import Message, Round, Text, Turn


def without_results(turn: Turn, count: Count, data: bool = True) -> Edits:
    """The turn less its searches, which its answer has digested, and less its other tool calls too unless `data`."""
    edits = Edits(count)
    rounds = [r for r in turn.rounds if _must_stay(r, turn) or (data and not r.is_search)]
    for message in Turn(turn.number, turn.opening, rounds):
        edits.texts[message.index] = [
            text.with_materials([_stub(material) for material in text.materials]) for text in message.texts
        ]
    return edits


def _stub(material: Material) -> str:
    return emptied(material) if material.in_place else marks.results_block([], material.total, "earlier turn")


def _must_stay(round_: Round, turn: Turn) -> bool:
    return round_.pinned or round_ is turn.rounds[-1]  # without the last, two user messages would meet


def smallest(turn: Turn, count: Count) -> Edits:
    edits = without_results(turn, count, data=False)
    for message in turn:
        if message.index in edits.texts:
            mark = OMITTED if message.role == "tool" else GAP
            edits.texts[message.index] = [mark if _can_shrink(message, text) else text.text for text in message.texts]
    return edits


def _can_shrink(message: Message, text: Text) -> bool:
    return not (message.pinned or text.locked) and text.tokens > 3


def shorten(turn: Turn, tokens: int, question: Question, scorer: Scorer, count: Count) -> Edits:
    """The turn in `tokens`, or in as few as it can have. Its question has first claim, then its answer."""
    for data in (True, False):
        whole = without_results(turn, count, data)
        if whole.tokens(turn) <= tokens:
            return whole
    edits = smallest(turn, count)
    slots = [
        (message, i)
        for message in turn
        if message.index in edits.texts and message.role != "tool"
        for i, text in enumerate(message.texts)
        if _can_shrink(message, text)
    ]
    for place, (message, i) in enumerate(slots):
        left = tokens - edits.tokens(turn)
        later = sum(count(whole.texts[m.index][j]) for m, j in slots[place + 1 :])
        text = whole.texts[message.index][i]
        share = max(left - later, min(left, 120), left // 2)
        if count(text) > share + 1:
            text = _extract(message.texts[i].own_words(), share, question, scorer, count)
        edits.texts[message.index] = [text if j == i else old for j, old in enumerate(edits.texts[message.index])]
    return edits


def _extract(text: str, tokens: int, question: Question, scorer: Scorer, count: Count) -> str:
    """What bears on the question, with the opening and the list items that "the second one" may point to."""
    ranking = scorer.rank(question, [Document(text)], quick=True)
    items = np.array([block.kind is Kind.ITEM for block in ranking.blocks[0]])
    ranking.value = (0.5 * ranking.value + 0.5 / (1 + ranking.position) + 0.5 * items).astype(np.float32)
    selection = select(ranking, Allowance(tokens - 1), count, lambda _: 0)
    while selection.picks and count(selection.excerpts()[0]) > tokens:
        selection.picks.pop()
    return selection.excerpts().get(0, GAP)
