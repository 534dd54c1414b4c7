"""generateContent: one id, no empty pieces, one finish reason, and the signature on the first call that is left."""

from ..fields import Json, at, dicts
from .base import Splice, changed, without

_SIGNATURE = "thoughtSignature"


class GeminiSplice(Splice):
    _id: object = None

    def begin(self, is_last: bool) -> None:
        super().begin(is_last)
        self._signature: Json = {}
        self._is_in_ours = False  # Vertex can stream a call's arguments, in parts that have no name

    def whole(self, body: Json) -> Json:
        return self._piece(body, is_streamed=False) or body

    def _events(self, event: Json) -> list[Json]:
        if not (piece := self._piece(event, is_streamed=True)):
            return []
        self._id = self._id or piece.get("responseId")
        return [changed(piece, responseId=self._id)]

    def _piece(self, body: Json, is_streamed: bool) -> Json | None:
        """None if nothing is left of it."""
        body = self._with_usage(body, "usageMetadata")
        if not (candidates := dicts(body.get("candidates"))):
            return None if self.wants_more else body
        candidate, given = candidates[0], dicts(at(candidates[0], "content", "parts"))
        if candidate.get("finishReason") == "MALFORMED_FUNCTION_CALL" and not self._request.get("tools"):
            self.asked.append({})  # there is no other function that it can have meant
        parts = [kept for part in given if (kept := self._part(part, is_streamed)) is not None]
        if self.wants_more:
            parts = [part for part in parts if part.get("text") != ""]
            candidate = without(candidate, "finishReason", "finishMessage")
        if (parts != given or self.wants_more) and not parts and not candidate.get("finishReason"):
            return None
        if parts != given:
            candidate = candidate | {"content": candidate["content"] | {"parts": parts or [{"text": ""}]}}
        return changed(body, candidates=[candidate])

    def _part(self, part: Json, is_streamed: bool) -> Json | None:
        if not isinstance(call := part.get("functionCall"), dict):
            is_said = is_streamed and isinstance(part.get("text"), str) and not part.get("thought")
            return changed(part, text=self._say(part["text"])) if is_said else part
        if name := call.get("name"):
            self._is_in_ours = name == self._tool
            self.asked += [dict(call.get("args") or {})] * self._is_in_ours
        if self._is_in_ours:
            self._signature |= {_SIGNATURE: part[_SIGNATURE]} if part.get(_SIGNATURE) else {}
            self._add_arguments(dicts(call.get("partialArgs")))
            return None
        signature, self._calls_app = {} if self._calls_app else self._signature, True
        return signature | part if signature else part

    def _add_arguments(self, pieces: list[Json]) -> None:
        arguments = self.asked[-1]
        assert isinstance(arguments, dict)
        for piece in pieces:
            name = str(piece.get("jsonPath")).removeprefix("$.")
            arguments[name] = piece.get("numberValue") or f"{arguments.get(name, '')}{piece.get('stringValue', '')}"
