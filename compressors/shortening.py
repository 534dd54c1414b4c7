"""Shorten an old answer, an old tool output or a pasted text, when the ceiling leaves no room for it."""

import numpy as np

from . import exact
from .blocks import Kind
from .compressing import Compressor, Window
from .documents import Document, Material
from .question import Question
from .selection import Allowance, Count, select
from .sentences import GAP
from .values import values_in

_NOTICE = '<cut shown="its ids and values"/>\n'
_EXCERPTED = '\n<cut note="too long: only these excerpts of the text fit"/>'
_MAX_DIGEST_TOKENS = 600


def extract(text: str, tokens: int, question: Question, compressor: Compressor) -> str:
    """What bears on the question, with the opening and the list items that "the second one" may point to."""
    ranking, count = compressor.scorer.rank(question, [Document(text)], quick=True), compressor.count
    items = np.array([block.kind is Kind.ITEM for block in ranking.blocks[0]])
    ranking.value = (
        0.5 * ranking.value / max(1, ranking.value.sum()) + 0.5 / (1 + ranking.position) + 0.5 * items
    ).astype(np.float32)
    selection = select(ranking, Allowance(tokens - 1), count, lambda _: 0)
    return selection.trimmed(lambda kept: kept.excerpts().get(0, GAP), count, tokens)


def excerpts(pasted: Material, tokens: int, question: Question, compressor: Compressor) -> str:
    room = tokens - compressor.count(_EXCERPTED) - 2
    (result,) = compressor.compress(question, [pasted], room, Window(room))
    return result.text + _EXCERPTED if result.pieces[0].sent else exact.OMITTED


def digest(output: str, tokens: int, count: Count) -> str:
    """Shorten old tool output. JSON keeps its ids and as many amounts as fit; other text, its first and last lines."""
    if not output.lstrip().startswith(("{", "[")):
        return exact.cut(output, tokens, count)
    left, chosen = min(tokens, _MAX_DIGEST_TOKENS) - count(_NOTICE), []
    for position, value in sorted(enumerate(values_in(output)), key=lambda numbered: not numbered[1].is_id):
        if (left := left - count(f" {value.text}")) < 2:
            break
        chosen.append((position, value.text))
    return _NOTICE + " ".join(text for _, text in sorted(chosen)) if chosen else exact.cut(output, tokens, count)
