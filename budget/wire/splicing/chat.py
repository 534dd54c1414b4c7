"""Chat: one id, the role once, tool calls numbered from 0 with no gap, one finish reason, and usage last."""

from dataclasses import dataclass, field

from ..fields import Json, at, dicts
from .base import Splice, changed, without

_SIGNATURE = "extra_content"  # Gemini signs only the first of several calls


@dataclass
class _Deltas:
    """Those of one tool call, which are held until its name shows whose it is."""

    id: object
    held: list[Json] = field(default_factory=list)
    place: int | None = None  # among the app's calls, or among ours
    is_ours: bool = False

    def joined(self, key: str) -> str:
        return "".join(str(at(delta, "function", key) or "") for delta in self.held)


class ChatSplice(Splice):
    _id: object = None
    _has_role = False

    def begin(self, is_last: bool) -> None:
        super().begin(is_last)
        self._calls: dict[object, _Deltas] = {}
        self._given_calls, self._signature = 0, dict[str, object]()
        self._repeats_role = self._has_role

    def whole(self, body: Json) -> Json:
        for choice in dicts(body.get("choices"))[:1]:
            calls = dicts(at(choice, "message", "tool_calls"))
            if ours := [call for call in calls if at(call, "function", "name") == self._tool]:
                others = [call for call in calls if call not in ours]
                self.asked, self._calls_app = [at(call, "function", "arguments") for call in ours], bool(others)
                message = without(choice["message"], "tool_calls")
                if others:
                    message["tool_calls"] = [_signature_of(calls[0]) | others[0], *others[1:]]
                finish = self._finish(choice.get("finish_reason"))
                body = body | {"choices": [choice | {"message": message, "finish_reason": finish}]}
        return self._with_usage(body)

    def _events(self, event: Json) -> list[Json]:
        if self._is_plain_text(event):
            return [event]
        chunk, choices = self._with_usage(event), dicts(event.get("choices"))
        if choices:
            choice = self._choice(choices[0])
            is_empty = not any((choice.get("delta") or {}).values()) and not choice.get("finish_reason")
            if choice is not choices[0] and is_empty:
                return []
            chunk = changed(chunk, choices=[choice])
        elif self.wants_more:
            return []
        self._id = self._id or chunk.get("id")
        return [changed(chunk, id=self._id) if chunk.get("id") else chunk]

    def _is_plain_text(self, event: Json) -> bool:
        """Nearly every chunk is a little text of the first reply, so those take a short way."""
        match event:
            case {"choices": [{"delta": {"content": str(text), **others}} as choice]} if not others:
                is_last = event.get("usage") or choice.get("usage") or choice.get("finish_reason")
                if self._id and event.get("id") == self._id and not (is_last or self._needs_break):
                    self.said += text
                    return True
        return False

    def _choice(self, choice: Json) -> Json:
        delta, finish = choice["delta"] if isinstance(choice.get("delta"), dict) else {}, choice.get("finish_reason")
        given = [part for call in dicts(delta.get("tool_calls")) for part in self._call(call)]
        given += [part for call in self._calls.values() for part in self._settled(call)] if finish else []
        if given != dicts(delta.get("tool_calls")):
            delta = without(delta, "tool_calls") | ({"tool_calls": given} if given else {})
        if isinstance(delta.get("content"), str):
            delta = changed(delta, content=self._say(delta["content"]))
        delta = without(delta, "role") if self._repeats_role else delta
        self._has_role |= bool(delta.get("role"))
        choice = self._with_usage(choice)  # Moonshot streams it here
        choice = choice if delta == (choice.get("delta") or {}) else choice | {"delta": delta}
        return changed(choice, finish_reason=None if self.wants_more else self._finish(finish))

    def _call(self, delta: Json) -> list[Json]:
        """Some servers give every call the index 0, or none, so a new id with a name begins a call as well."""
        call = self._calls.get(index := delta.get("index"))
        if not call or (delta.get("id") not in (None, "", call.id) and at(delta, "function", "name")):
            call = self._calls[index] = _Deltas(delta.get("id"))
        call.held.append(delta)
        is_unclear = self._tool.startswith(call.joined("name")) and not (call.joined("arguments") or "custom" in delta)
        return [] if call.place is None and is_unclear else self._settled(call)

    def _settled(self, call: _Deltas) -> list[Json]:
        """The deltas that can go to the app, now that it is known whose call this is."""
        if call.place is None and call.joined("name") == self._tool:
            call.place, call.is_ours = len(self.asked), True
            self.asked.append("")
            self._signature = self._signature or _signature_of(call.held[0])
        elif call.place is None:
            call.place, self._calls_app = self._given_calls, True
            call.held[0] = self._signature | call.held[0] if self._signature and not call.place else call.held[0]
            self._given_calls += 1
        if call.is_ours:
            self.asked[call.place] = call.joined("arguments")
            return []
        held, call.held = call.held, []
        return [changed(delta, index=call.place) if self.asked else delta for delta in held]

    def _finish(self, reason: object) -> object:
        return "stop" if reason == "tool_calls" and self.asked and not self._calls_app else reason


def _signature_of(call: Json) -> Json:
    return {_SIGNATURE: call[_SIGNATURE]} if call.get(_SIGNATURE) else {}
