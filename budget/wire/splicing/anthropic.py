"""Messages: one `message_start`, blocks numbered with no gap, one `message_delta` and one `message_stop`."""

from ..fields import Json, at, dicts
from .base import Splice, changed

_THINKING = ("thinking", "redacted_thinking")


class AnthropicSplice(Splice):
    """Once thinking has been streamed, that of later replies is left out.

    The server refuses a message that holds the thinking of two replies. The first is the one to keep, as it was signed
    for the request that the app's next call will begin with.
    """

    _blocks = 0
    _has_thinking = False

    def begin(self, is_last: bool) -> None:
        super().begin(is_last)
        self._places: dict[object, int | None] = {}  # of each block among those given, or None if it is left out
        self._ours: dict[object, int] = {}  # the place in `asked`
        self._hides_thinking, self._is_later = self._has_thinking, self.has_begun

    def whole(self, body: Json) -> Json:
        blocks = dicts(body.get("content"))
        self.asked = [block.get("input") for block in blocks if self._is_ours(block)]
        others = [block for block in blocks if not self._is_ours(block)]
        self._calls_app = any(block.get("type") == "tool_use" for block in others)
        return self._with_usage(self._stopped(body | {"content": others}) if self.asked else body)

    def _events(self, event: Json) -> list[Json]:
        kind, index = event.get("type"), event.get("index")
        if kind == "message_start":
            self._with_usage(event.get("message") or {})
            return [] if self._is_later else [event]
        if kind == "message_delta":
            event = changed(self._with_usage(event), delta=self._stopped(event.get("delta") or {}))
        if kind in ("message_delta", "message_stop"):
            return [] if self.wants_more else [event]
        if kind == "content_block_start":
            self._open(index, event.get("content_block") or {})
        if index in self._ours and (piece := at(event, "delta", "partial_json")):
            so_far = self.asked[self._ours[index]]
            self.asked[self._ours[index]] = (so_far if isinstance(so_far, str) else "") + piece
        if (place := self._places.get(index, index)) is None and index is not None:
            return []
        if isinstance(text := at(event, "delta", "text"), str):
            event = changed(event, delta=changed(event["delta"], text=self._say(text)))
        return [changed(event, index=place)]

    def _open(self, index: object, block: Json) -> None:
        is_thinking, self._places[index] = block.get("type") in _THINKING, None
        if self._is_ours(block):
            self._ours[index] = len(self.asked)
            self.asked.append(block.get("input") or {})
        elif not (is_thinking and self._hides_thinking):
            self._places[index], self._blocks = self._blocks, self._blocks + 1
            self._has_thinking |= is_thinking
            self._calls_app |= block.get("type") == "tool_use"

    def _is_ours(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and block.get("name") == self._tool

    def _stopped(self, holder: Json) -> Json:
        has_no_call = holder.get("stop_reason") == "tool_use" and self.asked and not self._calls_app
        return holder | {"stop_reason": "end_turn"} if has_no_call else holder
