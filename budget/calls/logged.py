"""What the log keeps of a call's text, if its owner has switched that on. This runs in the log's own thread."""

import json
from collections.abc import Sequence
from typing import Any

from ctxbudget.compressors.reading.masking import mask

from ..journal import views
from ..plan.record import Record
from ..report import Expansion
from ..wire import Json, Wire
from .secrets import without_secrets

_MEDIA_CHARS = 2000


def text_of(
    wire: Wire,
    given: Json,
    sent: Json,
    record: Record,
    expansions: Sequence[Expansion],
    found: Sequence[str],
    reply: Json,
) -> dict[str, Any]:
    """`sent` is the first request, and `found` has what each expansion added to it."""
    calls = [f"{call['name']}({call['arguments']})" for call in reply.get("calls", ())]
    return {
        "question": mask(record.sources.turn.asked),
        "reply": mask("\n".join([reply.get("text", ""), *calls]).strip()),
        "original": views.original(record, mask),
        "sent": views.messages(sent, wire, mask),
        "expansions": [
            {"asked": mask(json.dumps(expansion.asked, ensure_ascii=False)), "found": mask(text)}
            for expansion, text in zip(expansions, found, strict=False)
        ],
        "request": _masked(without_secrets(given)),
    }


def _masked(value: Any) -> Any:
    """Without the bytes of pictures and files."""
    if isinstance(value, dict):
        return {mask(str(key)): _masked(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [*map(_masked, value)]
    if isinstance(value, int) and not isinstance(value, bool):
        return value if (masked := mask(str(value))) == str(value) else masked
    if not isinstance(value, str):
        return value
    return "" if len(value) > _MEDIA_CHARS and value.isascii() and " " not in value else mask(value)
