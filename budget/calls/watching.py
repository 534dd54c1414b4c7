"""Watch a provider's reply go by. Its wire format hears each event, and its splice says what the app gets."""

from typing import NamedTuple

from ctxbudget.compressors.cache import Lock

from ..wire import Json, Wire
from ..wire.fields import dicts
from ..wire.reply import Event, Reply
from ..wire.splicing import Splice
from . import events
from .events import DONE, EVENTS, FRAMES, Failure

_MAX_PENDING = 32 << 20  # bytes; beyond this an event or a body is passed on unread


class _Heard(NamedTuple):
    raw: bytes
    data: object
    kind: Event


class Watcher:
    """`feed` and `flush` give the bytes to pass on.

    A stream's opening is held back until output or a ping follows it, since an error in their place can be retried.
    """

    def __init__(
        self, wire: Wire, content_type: str = "", hides_usage: bool = False, splice: Splice | None = None
    ) -> None:
        self._wire, self._hides_usage, self._splice = wire, hides_usage, splice
        self._type = next((known for known in (EVENTS, FRAMES) if content_type.lower().startswith(known)), "")
        self._pending, self._held, self._lock = bytearray(), list[_Heard](), Lock()
        # By the id of their data, so that an event that is unchanged keeps its bytes.
        self._unspliced: dict[int, _Heard] = {}
        self._last_output = b""
        self.reply = Reply()
        self.is_flowing = not self._type  # from then on, it cannot be retried
        self.is_whole = False
        self.error: object = None  # that came before it flowed
        self._has_output = False

    def relay(self, data: object) -> list[Json]:
        """A piece of a stream that an SDK has parsed already."""
        if self._hear(data) == ["usage"] and self._hides_usage:
            return []
        return [given for event in dicts([data]) for given in (self._splice.events(event) if self._splice else [event])]

    def hear_whole(self, body: object) -> Json | None:
        """A reply that is not streamed, as bytes or parsed. Returns it as the app is to get it, if that differs."""
        self._hear(data := events.parsed(body) if isinstance(body, bytes) else body)
        self.reply.think(body.decode(errors="ignore") if data is None and isinstance(body, bytes) else "")
        self.is_whole = True
        given = self._splice.whole(data) if self._splice and isinstance(data, dict) else None
        return None if given is data else given

    def feed(self, chunk: bytes) -> bytes:
        with self._lock:
            searched = max(0, len(self._pending) - 3)
            self._pending += chunk
            passed, start = [b"" if self._type else chunk], 0
            for end in events.ends_in(self._pending, self._type, searched):
                passed.append(self._passed(bytes(self._pending[start:end])))
                start = end
            self._pending = self._pending[start:] if start else self._pending
            if len(self._pending) > _MAX_PENDING:
                passed.append(self._released() + self._pending if self._type else b"")
                self._pending, self.is_flowing, self._has_output = bytearray(), True, True
            return b"".join(passed)

    def flush(self, is_whole: bool = True) -> bytes:
        with self._lock:
            rest, self._pending, self.is_whole = bytes(self._pending), bytearray(), self.is_whole or is_whole
            if not self._type:
                self._hear(data := events.parsed(rest))
                self.reply.think(rest.decode(errors="ignore") if data is None else "")
                return b""
            passed = self._passed(rest) if rest else b""
            # These never flowed. They go past the splice, which must not count them as given, as a retry may follow.
            held, self._held, has_opening = self._held, [], bool(self._splice and self._splice.has_begun)
            unsent = b"".join(event.raw for event in held if event.kind != "opening" or not has_opening)
            return passed + self._written(self._splice.ended() if self._splice else []) + unsent

    def ended(self) -> Reply | None:
        """The reply, unless the provider failed before any output, which it does not bill."""
        self.flush(is_whole=False)
        return self.reply if self._has_output or self.error is None else None

    def _hear(self, data: object) -> list[Event]:
        kinds = [self._wire.hear(self.reply, event) for event in dicts(data if isinstance(data, list) else [data])]
        self._has_output |= "output" in kinds
        return kinds

    def _passed(self, raw: bytes) -> bytes:
        data = events.decode(raw, self._type)
        kind = self._kind_of(data)
        self.is_whole |= data == DONE  # an SDK closes the stream here, before its last byte
        self._has_output |= kind == "output" and self.error is None
        if kind == "error" and not self._has_output and self.error is None:
            self.error = data
        must_wait = not self.is_flowing and (self.error is not None or kind == "opening")
        self.is_flowing |= not must_wait and (kind != "ping" or bool(self._held))
        self._held += [] if kind == "usage" and self._hides_usage else [_Heard(raw, data, kind)]
        return b"" if must_wait else self._released()

    def _kind_of(self, data: object) -> Event:
        if isinstance(data, Failure):
            return "error"
        return self._wire.hear(self.reply, data) if isinstance(data, dict) else "ping" if data is None else "output"

    def _released(self) -> bytes:
        held, self._held = self._held, []
        return b"".join(self._spliced(event, self._splice) if self._splice else event.raw for event in held)

    def _spliced(self, event: _Heard, splice: Splice) -> bytes:
        if event.kind == "error" or event.data == DONE:
            before = self._written(splice.ended(has_failed=event.kind == "error"))
            return b"" if splice.wants_more else before + event.raw
        if not isinstance(event.data, dict):
            return event.raw
        given, self._last_output = splice.events(event.data), event.raw
        if len(given) == 1 and given[0] is event.data:
            return event.raw
        self._unspliced[id(event.data)] = event
        return self._written(given)

    def _written(self, given: list[Json]) -> bytes:
        known = [(self._unspliced.pop(id(data), None), data) for data in given]
        return b"".join(
            as_was.raw if as_was else events.encode(data, self._type, self._last_output) for as_was, data in known
        )
