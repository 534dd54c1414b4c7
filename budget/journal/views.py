"""A request as people read it: the original with what was cut marked, and the messages that the model saw."""

from collections.abc import Callable, Iterator
from typing import TypedDict

from ctxbudget.compressors.pieces import Piece

from ..counting.meter import Meter
from ..plan.record import Record
from ..wire import Json, Wire

Change = Callable[[str], str]


class Part(TypedDict):
    """One message, or one result in it."""

    owner: str
    source: str
    runs: list[tuple[str, bool]]  # its text, each stretch with whether it was sent
    reason: str


def original(record: Record, change: Change = str) -> list[Part]:
    """The marks are the record's own spans, and no guess from comparing two texts."""
    return [
        Part(
            owner=piece.owner,
            source=change(" ".join(filter(None, (piece.document.title, piece.document.url)))),
            runs=[(change(text), is_sent) for text, is_sent in _runs(piece)],
            reason=piece.reason,
        )
        for piece in sorted(record.pieces(), key=lambda piece: piece.message)
    ]


def _runs(piece: Piece) -> Iterator[tuple[str, bool]]:
    text, start, end = piece.document.text, 0, 0
    for first, last in sorted(piece.spans):
        if text[end:first].strip():
            yield from [(text[start:end], True)] * (end > start)
            yield text[end:first], False
            start = first
        end = max(end, last)
    has_rest = bool(text[end:].strip())
    yield from [(text[start : end if has_rest else None], True)] * (end > start)
    yield from [(text[end:], False)] * has_rest


def messages(request: Json, wire: Wire, change: Change = str) -> list[tuple[str, str]]:
    """The role and the text of each."""
    listed = []
    for message in wire.read(request, Meter("", wire.name)).messages:
        texts = [text.text for text in message.texts] + [f"({file.kind})" for file in message.attachments]
        texts += [f"{call.name}({call.arguments})" for call in message.calls]
        listed.append((str(message.role), change("\n".join(texts))))
    return listed
