"""Interactions: one `interaction.created`, steps numbered with no gap, and one `interaction.completed`."""

from ..fields import Json, at, dicts
from .base import Splice, changed


class InteractionsSplice(Splice):
    """The id that continues the conversation is that of the last reply, which `interaction.completed` has."""

    _steps = 0

    def begin(self, is_last: bool) -> None:
        super().begin(is_last)
        self._places: dict[object, int] = {}  # of each step among those given
        self._ours: dict[object, int] = {}  # the place in `asked`
        self._is_later = self.has_begun

    def whole(self, body: Json) -> Json:
        steps = dicts(body.get("steps"))
        self.asked = [step.get("arguments") for step in steps if self._is_ours(step)]
        self._calls_app = any(step.get("type") == "function_call" and not self._is_ours(step) for step in steps)
        return self._finished(body)

    def _events(self, event: Json) -> list[Json]:
        kind, index = event.get("event_type"), event.get("index")
        if kind == "interaction.completed":
            event = changed(event, interaction=self._finished(event.get("interaction") or {}))
        if kind in ("interaction.completed", "interaction.status_update"):
            return [] if self.wants_more else [event]
        if kind == "interaction.created":
            return [] if self._is_later else [event]
        if kind == "step.start" and self._is_ours(step := event.get("step") or {}):
            self._ours[index] = len(self.asked)
            self.asked.append(step.get("arguments") or {})
        elif kind == "step.start":
            self._places[index], self._steps = self._steps, self._steps + 1
            self._calls_app |= at(event, "step", "type") == "function_call"
        if index in self._ours:
            if piece := at(event, "delta", "arguments"):
                so_far = self.asked[self._ours[index]]
                self.asked[self._ours[index]] = (so_far if isinstance(so_far, str) else "") + str(piece)
            return []
        if isinstance(text := at(event, "delta", "text"), str):
            event = changed(event, delta=changed(event["delta"], text=self._say(text)))
        return [changed(event, index=self._places.get(index, index))]

    def _is_ours(self, step: Json) -> bool:
        return step.get("type") == "function_call" and step.get("name") == self._tool

    def _finished(self, interaction: Json) -> Json:
        if self.asked and "steps" in interaction:
            interaction = interaction | {"steps": [s for s in dicts(interaction["steps"]) if not self._is_ours(s)]}
        if self.asked and not self._calls_app and interaction.get("status") == "requires_action":
            interaction = interaction | {"status": "completed"}
        return self._with_usage(interaction)
