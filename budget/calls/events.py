"""The events of a stream as bytes: server-sent events, and the binary frames of Bedrock."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zlib import crc32

from ..wire import Json
from ..wire.fields import at

EVENTS, FRAMES = "text/event-stream", "application/vnd.amazon.eventstream"
DONE = "[DONE]"

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Failure(dict[str, Any]):
    """An error that its framing marks as one."""


def ends_in(data: bytearray, content_type: str, searched: int) -> Iterator[int]:
    """Where each whole event ends. There is no end before `searched`."""
    if content_type == EVENTS:
        yield from (end.end() for end in _EVENT_END.finditer(data, searched))
    end = 0
    while content_type == FRAMES and (end := end + max(16, _number(data, end))) <= len(data):
        yield end


def decode(event: bytes, content_type: str) -> object:
    """Its data. That is None for an event that has none, and the text itself where it is not JSON."""
    if content_type == FRAMES:  # its length, the length of its headers, a checksum, those, the payload, a checksum
        data = parsed(event[12 + _number(event, 4) : -4])
        if not isinstance(encoded := at(data, "bytes"), str):
            return Failure(error=data)
        with suppress(ValueError):
            data = parsed(base64.b64decode(encoded))
        return "" if data is None else data
    fields = [line.partition(b":") for line in event.splitlines()]
    if not (payload := b"\n".join(value for name, _, value in fields if name in (b"data", b"error"))):
        return None
    data = parsed(payload) or payload.decode(errors="replace").strip()
    return Failure(error=data) if event.startswith(b"error:") else data


def encode(data: Json, content_type: str, like: bytes = b"") -> bytes:
    """`like` is another event of the same stream. A frame takes its headers."""
    payload = as_bytes(data)
    if content_type != FRAMES:
        kind = str(data.get("type") or data.get("event_type") or "")
        name = f"event: {kind}\n".encode() if kind.replace(".", "").isidentifier() else b""
        return b"%bdata: %b\n\n" % (name, payload)
    headers, payload = like[12 : 12 + _number(like, 4)], b'{"bytes":"%b"}' % base64.b64encode(payload)
    lengths = (16 + len(headers) + len(payload)).to_bytes(4) + len(headers).to_bytes(4)
    frame = lengths + crc32(lengths).to_bytes(4) + headers + payload
    return frame + crc32(frame).to_bytes(4)


def as_bytes(data: object) -> bytes:
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def parsed(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def _number(data: bytes | bytearray, start: int) -> int:
    return int.from_bytes(data[start : start + 4])
