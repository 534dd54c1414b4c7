"""A tool with which the model can get back what was cut. It is answered from the agent's own uncut messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ctxbudget.compressors import marks
from ctxbudget.compressors.compressing import Compressor
from ctxbudget.compressors.documents import Document, Material, normal_url
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.question import Question
from ctxbudget.history import notes, recall

from .kit import EXPAND, Kit
from .plan.labels import label
from .reading import read
from .settings import Budget
from .wire import wire_named

_TOKENS = 2000
_DESCRIPTION = "Show more of a search result or an earlier turn that was shortened. Give one of url, result and turn."
_PARAMETERS = {
    "url": ("string", "The URL of the result."),
    "result": ("integer", "Its number, if it has no URL."),
    "turn": ("integer", "The number of the earlier turn."),
    "about": ("string", "What to look for, if the text is long."),
}


def expand_tool(api: str = "chat") -> dict[str, Any]:
    """The tool's schema, for the request's `tools`."""
    properties = {name: {"type": kind, "description": about} for name, (kind, about) in _PARAMETERS.items()}
    schema, named = {"type": "object", "properties": properties}, {"name": EXPAND, "description": _DESCRIPTION}
    return wire_named(api).tool(named, schema)


def expand(
    request: Mapping[str, Any] | Sequence[Any], arguments: str | Mapping[str, Any], budget: Budget | None = None
) -> str:
    """The result of a call to the tool. `request` is the uncut request, or just its messages.

    The model wrote `arguments`, so a mistake in them is answered with text that it can act on.
    """
    if not isinstance(request, Mapping):
        items = [item if isinstance(item, Mapping) else getattr(item, "__dict__", {}) for item in request]
        has = {key for item in items for key in ("parts", "type") if item.get(key)}
        request = {"contents" if "parts" in has else "input" if has else "messages": request}
    reading = read(request, budget or Budget())
    kit = reading.target.kit
    try:
        wanted = json.loads(arguments) if isinstance(arguments, str) else arguments
        url, result, turn, about = (str(wanted.get(name) or "") for name in _PARAMETERS)
    except (ValueError, AttributeError, RecursionError):
        return "The arguments must be a JSON object with url, result or turn."
    sources = label(reading.conversation, kit)
    turns = [*sources.past, sources.turn]
    if url or result:
        found = recall.found(turns)
        found = [
            p for p in found if (normal_url(p.document.url) == normal_url(url) if url else p.document.number == result)
        ]
        found = [p for p in found if str(p.turn) == turn] or found
        pieces = found if url or not found else _of_one_search(kit, found, about)
    else:
        pieces = [piece for piece in recall.said(turns, None) if str(piece.turn) == turn]
    if not pieces:
        return f"Nothing has that url, result or turn. The turns run from 1 to {len(turns)}."
    texts = _excerpts(kit, [piece.document for piece in pieces], about or turns[-1].task.text)
    lines = [notes.label(pieces[i]) + marks.escape(text) for i, text in texts.items()]
    return marks.block("recalled", f'note="{marks.REFERENCE}"', lines)


def _of_one_search(kit: Kit, found: list[Piece], about: str) -> list[Piece]:
    """Each search has a result with this number. It is the one that is most about the subject, or else the newest."""
    meant = found[-1]
    if about and found[0].message != meant.message:
        ranking = kit.scorer.rank(Question(about), [piece.document for piece in found])
        meant = max(zip(ranking.match.tolist(), range(len(found)), found, strict=True))[2]
    return [piece for piece in found if piece.message == meant.message]  # a page may have come in chunks


def _excerpts(kit: Kit, documents: list[Document], about: str) -> dict[int, str]:
    bare = tuple(Document(document.text, document.title, document.url) for document in documents)
    compressor = Compressor(kit.scorer, kit.count)
    (compressed,) = compressor.compress(Question(about), [Material(0, 0, bare, len(bare))], _TOKENS)
    return {i: piece.sent for i, piece in enumerate(compressed.pieces) if piece.sent}
