"""Watch a provider's reply go by, for its usage and for an error that comes before any output."""

import json
import math
import re
from typing import Any

from ..counting.prices import Usage

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_HAS_USAGE = re.compile(rb'"usage"\s{0,9}:\s{0,9}\{')
_PREAMBLE = ("response.created", "response.in_progress", "response.queued", "message_start", "ping")
_MAX_PENDING = 32 << 20  # bytes; beyond this an event or a body is passed on unread
_OUTPUT = re.compile(rb'"(?:\w*content|text|delta|arguments|partial_json|thinking)": ?"((?:[^"\\]|\\.)*+)')
_BYTES_A_TOKEN = 4


def read_usage(usage: dict[str, Any]) -> Usage | None:
    def number(holder: Any, *keys: str) -> int:
        values = (holder.get(key) for key in keys) if isinstance(holder, dict) else ()
        return next((min(value, 10**10) for value in values if isinstance(value, int) and value > 0), 0)

    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    read, written = number(usage, "cache_read_input_tokens"), number(usage, "cache_creation_input_tokens")
    # Anthropic alone leaves the cached tokens out of its input.
    total = number(usage, "prompt_tokens") or number(usage, "input_tokens") + read + written
    return (
        Usage(
            total,
            max(
                number(usage, "completion_tokens", "output_tokens"), number(usage, "total_tokens") - total
            ),  # with thinking
            read or number(details, "cached_tokens") or number(usage, "prompt_cache_hit_tokens"),
            written or number(details, "cache_write_tokens"),
            number(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
        )
        if total
        else None
    )


class Watcher:
    """`feed` and `flush` give the bytes to pass on: all of them, unless a usage chunk is to be hidden."""

    def __init__(self, streamed: bool, hides_usage: bool = False) -> None:
        self._streamed, self._hides_usage = streamed, hides_usage and streamed
        self._pending = bytearray()
        self._usage: dict[str, Any] = {}
        self.output_estimate = 0
        self.has_output = False
        self.error = ""  # that came before any output
        self.is_final = False  # whether the usage is the last word, and not the opening figure of a stream

    @property
    def usage(self) -> Usage | None:
        return read_usage(self._usage)

    def feed(self, chunk: bytes) -> bytes:
        searched = max(0, len(self._pending) - 3)
        self._pending += chunk
        passed, start = [], 0
        for end in _EVENT_END.finditer(self._pending, searched) if self._streamed else ():
            event, start = bytes(self._pending[start : end.end()]), end.end()
            passed.append(event if self._read_event(event) else b"")
        self._pending = self._pending[start:] if start else self._pending
        if len(self._pending) > _MAX_PENDING:
            passed.append(bytes(self._pending))
            self._pending, self.has_output = bytearray(), True
        return b"".join(passed) if self._hides_usage else chunk

    def flush(self) -> bytes:
        rest, self._pending = bytes(self._pending), bytearray()
        if rest and not self._streamed:
            self.output_estimate = len(rest) // _BYTES_A_TOKEN
            self._note_usage(_object(rest))
        return rest if rest and self._streamed and self._read_event(rest) and self._hides_usage else b""

    def _read_event(self, event: bytes) -> bool:
        """Whether the caller is to see it."""
        self.output_estimate += sum(math.ceil(len(text) / _BYTES_A_TOKEN) for text in _OUTPUT.findall(event))
        if self.has_output and not _HAS_USAGE.search(event):
            return True
        fields = [line.partition(b":") for line in event.splitlines()]
        payload = b"\n".join(value for name, _, value in fields if name in (b"data", b"error"))
        data = _object(payload)
        response = data["response"] if isinstance(data.get("response"), dict) else {}
        if not self.has_output:
            if data.get("error") or data.get("type") == "error" or response.get("error") or event.startswith(b"error:"):
                self.error += json.dumps(response.get("error")) if response else payload.decode(errors="replace")
            elif payload and data.get("type") not in _PREAMBLE and data.get("choices") != []:
                self.has_output = True
        self._note_usage(data)
        return not (data.get("usage") and data.get("choices") == [])

    def _note_usage(self, data: dict[str, Any]) -> None:
        for holder in (data, data.get("message"), data.get("response")):
            if isinstance(holder, dict) and isinstance(usage := holder.get("usage"), dict):
                self._usage |= {key: value for key, value in usage.items() if value}  # the figures are cumulative
                self.is_final = data.get("type") != "message_start"


def _object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
