"""Keep one earlier turn in a given number of tokens."""

import numpy as np

from ctxbudget.compressors import blocks
from ctxbudget.compressors.exact import OMITTED
from ctxbudget.compressors.packing import Limits, pack
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Scorer
from ctxbudget.compressors.sentences import GAP, LIST_ITEM
from ctxbudget.compressors.sources import Source

from .edits import Count, Edits
from .turns import Message, Round, Text, Turn


def without_results(turn: Turn, count: Count, data: bool = True) -> Edits:
    """The turn less its searches, which its answer has digested, and less its other tool calls too unless `data`."""
    edits = Edits(count)
    rounds = [r for r in turn.rounds if _must_stay(r, turn) or (data and not r.is_search)]
    for message in Turn(turn.number, turn.opening, rounds):
        edits.texts[message.index] = [
            text.with_replies([blocks.results_block([], reply.total, "earlier turn") for reply in text.replies])
            for text in message.texts
        ]
    return edits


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
            text = _extract(message.texts[i].around_replies(), share, question, scorer, count)
        edits.texts[message.index] = [text if j == i else old for j, old in enumerate(edits.texts[message.index])]
    return edits


def _extract(text: str, tokens: int, question: Question, scorer: Scorer, count: Count) -> str:
    """What bears on the question, with the opening and the list items that "the second one" may point to."""
    ranking = scorer.rank(question, [Source(text)], quick=True)
    items = np.array([bool(LIST_ITEM.match(ranking.sources[0].text, span.start)) for span in ranking.spans[0]])
    ranking.value = (0.5 * ranking.value + 0.5 / (1 + ranking.position) + 0.5 * items).astype(np.float32)
    selection = pack(ranking, Limits(tokens - 1), count, lambda _: 0)
    while selection.picks and count(selection.excerpts()[0]) > tokens:
        selection.picks.pop()
    return selection.excerpts().get(0, GAP)
