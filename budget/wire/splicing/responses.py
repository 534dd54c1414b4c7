"""Responses: one opening, items and events numbered with no gap, and one last event that holds all the output."""

from typing import Any

from ..fields import Json, at, dicts
from .base import Splice, changed

_OPENING = ("response.created", "response.in_progress", "response.queued")
_LAST = ("response.completed", "response.incomplete", "response.failed")


class ResponsesSplice(Splice):
    """A stored response keeps our call, and the server would refuse to go on from it while that has no output.

    So such a response is never given with our call taken out. It is discarded even if it calls the app's tools too, and
    those calls are held until its end. The last event names the response that the app can go on from.
    """

    _id: object = None
    _next_number: int | None = None
    _earlier_items: tuple[Json, ...] = ()

    def begin(self, is_last: bool) -> None:
        super().begin(is_last)
        self._is_stored = self._request.get("store") is not False
        self._held: list[Json] = []
        self._places: dict[object, int] = {}  # of each item among those given
        self._items: dict[object, Json] = {}  # those that were given
        self._ours: dict[Any, int] = {}  # the place in `asked`
        self._holds_calls, self._is_later = False, self.has_begun

    def discard(self) -> None:
        super().discard()
        self._earlier_items += tuple(self._items.values())

    def whole(self, body: Json) -> Json:
        items = dicts(body.get("output"))
        others = [item for item in items if not self._is_ours(item)]
        if len(others) < len(items):
            self.asked = [item.get("arguments") for item in items if self._is_ours(item)]
            self._calls_app = not self._is_stored and any(map(_waits_for_app, others))
        if self.asked or self._earlier_items:
            body = body | {"output": [*self._earlier_items, *others]}
        return self._with_usage(self._as_asked(body))

    def _events(self, event: Json) -> list[Json]:
        kind, index, item = event.get("type"), event.get("output_index"), event.get("item") or {}
        if self._is_ours(item):
            place = self._ours.setdefault(index, len(self.asked))
            self.asked[place : place + 1] = [item.get("arguments")]
        if index in self._ours or (kind in _OPENING and self._is_later):
            return []
        if isinstance(response := event.get("response"), dict):
            self._is_last |= kind == "response.failed"
            event = changed(event, response=self.whole(response) if kind in _LAST else self._as_asked(response))
        if _waits_for_app(item):
            self._calls_app = not self._is_stored
            self._holds_calls = self._is_stored and self._request.get("parallel_tool_calls") is not False
        if kind in _LAST and self.wants_more:
            return []
        if kind == "keepalive" and self.has_begun:
            return [self._placed(event)]
        self._held.append(event)
        # Reasoning that shows nothing waits for the item after it, without which the server would not take it back.
        is_unseen = kind in _OPENING or (item.get("type") == "reasoning" and index not in self._places)
        return [] if kind not in _LAST and (is_unseen or self._holds_calls) else self._release()

    def _release(self) -> list[Json]:
        held, self._held = self._held, []
        return [self._placed(event) for event in held]

    def _placed(self, event: Json) -> Json:
        if (index := event.get("output_index")) is not None:
            moved = len(self._earlier_items) + index - sum(ours < index for ours in self._ours if ours is not None)
            event = changed(event, output_index=self._places.setdefault(index, moved))
            self._items |= {index: event["item"]} if "item" in event else {}
        if isinstance(number := event.get("sequence_number"), int):
            number = number if self._next_number is None else self._next_number
            event, self._next_number = changed(event, sequence_number=number), number + 1
        if isinstance(response := event.get("response"), dict) and not self._is_stored:
            self._id = self._id or response.get("id")
            event = changed(event, response=changed(response, id=self._id))
        if event.get("type") == "response.output_text.delta":
            self.said += str(event.get("delta") or "")
        return event

    def _as_asked(self, response: Json) -> Json:
        """It repeats the request's tools."""
        others = [tool for tool in dicts(response.get("tools")) if tool.get("name") != self._tool]
        return changed(response, tools=others) if response.get("tools") else response

    def _is_ours(self, item: Json) -> bool:
        return item.get("type") == "function_call" and item.get("name") == self._tool and not item.get("namespace")


def _waits_for_app(item: Json) -> bool:
    is_hosted = at(item, "execution") == "server"
    return (bool(item.get("call_id")) and not is_hosted) or item.get("type") == "mcp_approval_request"
