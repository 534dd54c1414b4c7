"""Watch the bytes of a provider's reply go by, and have its wire format hear each event."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ctxbudget.compressors.cache import Lock

from ..wire import Wire
from ..wire.fields import at, dicts
from ..wire.reply import Event, Reply

EVENTS, FRAMES = "text/event-stream", "application/vnd.amazon.eventstream"  # the second is Bedrock's

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_MAX_PENDING = 32 << 20  # bytes; beyond this an event or a body is passed on unread


class Watcher:
    """`feed` and `flush` give the bytes to pass on.

    A stream's opening is held back until output or a ping follows it, since an error in their place can be retried.
    """

    def __init__(self, wire: Wire, content_type: str = "", hides_usage: bool = False) -> None:
        self._wire, self._hides_usage = wire, hides_usage
        self._type = next((known for known in (EVENTS, FRAMES) if content_type.lower().startswith(known)), "")
        self._pending, self._held, self._lock = bytearray(), b"", Lock()
        self.reply = Reply()
        self.is_flowing = not self._type  # from then on, it cannot be retried
        self.is_whole = False
        self.error: object = None  # that came before it flowed
        self._has_output = False

    def hear(self, data: object) -> None:
        """A body or a piece of a stream that an SDK has parsed already."""
        for event in dicts(data if isinstance(data, list) else [data]):
            self._has_output |= self._wire.hear(self.reply, event) == "output"

    def hear_whole(self, body: object) -> None:
        """All of a reply that is not streamed, as bytes or parsed."""
        self.feed(body) if isinstance(body, bytes) else self.hear(body)
        self.flush()

    def feed(self, chunk: bytes) -> bytes:
        with self._lock:
            searched = max(0, len(self._pending) - 3)
            self._pending += chunk
            passed, start = [b"" if self._type else chunk], 0
            for end in self._ends(searched):
                passed.append(self._passed(bytes(self._pending[start:end])))
                start = end
            self._pending = self._pending[start:] if start else self._pending
            if len(self._pending) > _MAX_PENDING:
                passed.append(self._held + self._pending if self._type else b"")
                self._pending, self._held, self.is_flowing, self._has_output = bytearray(), b"", True, True
            return b"".join(passed)

    def flush(self, is_whole: bool = True) -> bytes:
        with self._lock:
            rest, self._pending, self.is_whole = bytes(self._pending), bytearray(), self.is_whole or is_whole
            if not self._type:
                self.hear(data := _parsed(rest))
                self.reply.think(rest.decode(errors="ignore") if data is None else "")
                return b""
            passed = self._passed(rest) if rest else b""
            held, self._held = self._held, b""
            return passed + held

    def ended(self) -> Reply | None:
        """The reply, unless the provider failed before any output, which it does not bill."""
        self.flush(is_whole=False)
        return self.reply if self._has_output or self.error is None else None

    def _ends(self, searched: int) -> Iterator[int]:
        if self._type == EVENTS:
            yield from (end.end() for end in _EVENT_END.finditer(self._pending, searched))
        end = 0
        while self._type == FRAMES and (end := end + max(16, _number(self._pending, end))) <= len(self._pending):
            yield end

    def _passed(self, event: bytes) -> bytes:
        data, kind = self._read(event)
        self._has_output |= kind == "output" and self.error is None
        if kind == "error" and not self._has_output and self.error is None:
            self.error = data
        if not self.is_flowing and (self.error is not None or kind == "opening"):
            self._held += event
            return b""
        self.is_flowing |= kind != "ping" or bool(self._held)
        held, self._held = self._held, b""
        return held + (b"" if kind == "usage" and self._hides_usage else event)

    def _read(self, event: bytes) -> tuple[object, Event]:
        if self._type == FRAMES:  # its length, the length of its headers, a checksum, those, the payload, a checksum
            data = _parsed(event[12 + _number(event, 4) : -4])
            if not isinstance(encoded := at(data, "bytes"), str):
                return data, "error"
            with suppress(ValueError):
                data = _parsed(base64.b64decode(encoded))
        else:
            fields = [line.partition(b":") for line in event.splitlines()]
            if not (payload := b"\n".join(value for name, _, value in fields if name in (b"data", b"error"))):
                return None, "ping"
            data = _parsed(payload)
            self.is_whole |= payload.strip() == b"[DONE]"  # an SDK closes the stream here, before its last byte
            if event.startswith(b"error:"):
                return data or payload, "error"
        return data, self._wire.hear(self.reply, data) if isinstance(data, dict) else "output"


def _number(data: bytes | bytearray, start: int) -> int:
    return int.from_bytes(data[start : start + 4])


def _parsed(data: bytes) -> object:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
