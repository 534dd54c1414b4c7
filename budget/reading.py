"""Step 1 of `fit`: read a request into no provider's format, and find out what its model takes and costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ctxbudget.compressors.reading.calls import ToolCall

from .counting import limits
from .counting.limits import Ceiling, Learned
from .counting.meter import Meter
from .counting.prices import Tariff
from .errors import BudgetError, InvalidRequest
from .kit import EXPAND, Kit, screen_of
from .settings import Budget
from .wire import CONTROL_KEY, Conversation, Json, Wire, checked_copy, wire_for, without_controls


@dataclass(frozen=True)
class Target:
    """The model that a request is for."""

    model: str
    learned: Learned
    meter: Meter
    tariff: Tariff
    ceiling: Ceiling
    kit: Kit  # with the budget for this model and this call


class Held(NamedTuple):
    """The end of a history that the server holds."""

    question: str
    calls: dict[str, ToolCall]  # by id


@dataclass(frozen=True)
class Caller:
    """A way in. A fit for one never downloads, and falls back on a simpler method if our code fails."""

    learned: Callable[[str], Learned] = lambda model: Learned()  # what its server has shown of a model
    targets: list[Target] = field(default_factory=list)  # every model that was tried, since its helper may be owed
    held: Held | None = None
    mends: bool = False  # it sends the request again if the server refuses some of it


@dataclass(frozen=True)
class Reading:
    request: Json  # a copy, without the keys that were meant for us
    wire: Wire
    conversation: Conversation
    target: Target
    is_bypassed: bool
    caller: Caller | None
    given: tuple[Mapping[str, Any], Budget]
    bare: "Reading | None" = None  # the app's request, if this one has had our tool added

    def for_model(self, model: str) -> "Reading":
        return self._with({"model": model}, self.given[1].for_larger_models())

    def with_settings(self, **settings: object) -> "Reading":
        control = self.given[0].get(CONTROL_KEY)
        return self._with({CONTROL_KEY: (control if isinstance(control, dict) else {}) | settings}, self.given[1])

    def with_tools(self, tools: list[Json]) -> "Reading":
        return replace(self._with({"tools": tools}, self.given[1]), bare=self)

    def _with(self, fields: Json, budget: Budget) -> "Reading":
        reading = read({**self.given[0], **fields}, budget, self.wire.name, self.caller)
        return replace(reading, bare=self.bare and self.bare._with(fields, budget))


def read(given: Mapping[str, Any], budget: Budget, api: str | None = None, caller: Caller | None = None) -> Reading:
    if not isinstance(budget, Budget):
        raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
    request = checked_copy(given)
    control, model = request.pop(CONTROL_KEY, None), request.get("model") or ""
    if not isinstance(control, dict | bool | None):
        raise InvalidRequest(f"{CONTROL_KEY} must be false, or an object of Budget settings")
    if not isinstance(model, str):
        raise InvalidRequest("model must be a string")
    settings = budget.for_model(model)
    settings = settings.overridden(control, CONTROL_KEY) if isinstance(control, dict) else settings
    learned, wire = caller.learned(model) if caller else Learned(), wire_for(request, api)
    meter = Meter(learned.served or model, wire.name, settings.model.tokenizer, learned.correction)
    if screen := screen_of(settings):
        wire.screen(request, screen)
    conversation = wire.read(request, meter)
    conversation.binds_thinking |= learned.binds_thinking
    conversation.may_try_thinking = bool(caller and caller.mends)
    if conversation.continued and caller and caller.held:
        conversation.held_question = caller.held.question
        for text in (text for message in conversation.messages for text in message.texts if text.call):
            text.call = caller.held.calls.get(text.call.id if text.call else "", text.call)
    counting = meter.model, wire.name, meter.correction
    is_expandable = EXPAND in wire.tool_names(request) and wire.may_call(request)
    target = Target(
        model,
        learned,
        meter,
        Tariff(meter.model, settings.prices, learned.server),
        limits.ceiling(model, conversation.output_tokens, settings, meter.family.margin, learned),
        Kit.of(settings, meter.text, caller is None, is_expandable, counting),
    )
    if caller:
        caller.targets.append(target)
    return Reading(without_controls(request), wire, conversation, target, control is False, caller, (given, budget))
