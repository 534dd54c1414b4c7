"""What the formats share: whether another request is needed, the text so far, and the sum of the usage."""

from abc import ABC, abstractmethod
from typing import Any

from ..fields import Json, at


class Splice(ABC):
    """It never changes what it is given, and returns the very same object for an event that is to pass as it is."""

    def __init__(self, tool: str, request: Json) -> None:
        self._tool, self._request = tool, request
        self._earlier_usage: Json = {}
        self._needs_break = False
        self.said = ""  # the text that has been streamed to the app
        self.has_begun = False  # whether the app has had any event
        self.begin(is_last=False)

    def begin(self, is_last: bool) -> None:
        """Before each reply. After the last, no request can follow, whatever the model asks."""
        self.asked: list[object] = []  # the arguments of each call of our tool
        self._calls_app = False
        self._is_last = is_last
        self._usage: Json = {}

    @property
    def wants_more(self) -> bool:
        """Where the model calls a tool of the app's as well, the app gets that call, and the model can ask again."""
        return bool(self.asked) and not self._calls_app and not self._is_last

    def discard(self) -> None:
        """Another request follows this reply."""
        self._earlier_usage = summed(self._earlier_usage, self._usage)
        self._needs_break = bool(self.said[-1:].strip())

    @abstractmethod
    def whole(self, body: Json) -> Json:
        """What the app is to get of a reply that is not streamed."""

    def events(self, event: Json) -> list[Json]:
        """What the app is to get now of a stream."""
        return self._given(self._events(event))

    def ended(self, has_failed: bool = False) -> list[Json]:
        """What was still held back when the stream ended."""
        self._is_last |= has_failed
        return [] if self.wants_more else self._given(self._release())

    @abstractmethod
    def _events(self, event: Json) -> list[Json]: ...

    def _release(self) -> list[Json]:
        return []

    def _given(self, events: list[Json]) -> list[Json]:
        self.has_begun |= bool(events)
        return events

    def _say(self, text: str) -> str:
        """The text of a later reply begins a new paragraph."""
        if text and self._needs_break:
            text, self._needs_break = "\n\n" * bool(text[0].strip()) + text, False
        self.said += text
        return text

    def _with_usage(self, holder: Json, key: str = "usage") -> Json:
        """With the usage of the earlier replies added to its own. A stream's figures are cumulative."""
        if not isinstance(usage := holder.get(key), dict):
            return holder
        self._usage |= {name: value for name, value in usage.items() if value is not None}
        return holder | {key: summed(self._earlier_usage, self._usage)} if self._earlier_usage else holder


def summed(earlier: Any, later: Any) -> Any:
    """Two usages as one, field by field. Gemini lists its details by modality."""
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {key: summed(earlier.get(key), later.get(key)) for key in earlier | later}
    if isinstance(earlier, list) and isinstance(later, list):
        merged: dict[object, Any] = {}
        for place, item in enumerate(earlier + later):
            key = at(item, "modality") or place
            merged[key] = summed(merged.get(key), item)
        return [*merged.values()]
    if type(earlier) in (int, float) and type(later) in (int, float):
        return earlier + later
    return earlier if later is None else later


def changed(holder: Json, **values: object) -> Json:
    """The same object if it has these values already. A key that it lacks counts as None."""
    return holder if all(holder.get(key) == value for key, value in values.items()) else holder | values


def without(holder: Json, *keys: str) -> Json:
    return {key: value for key, value in holder.items() if key not in keys} if holder.keys() & keys else holder
