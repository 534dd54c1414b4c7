"""Step 1 of `fit`: read a request into no provider's format, and find out what its model takes and costs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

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


@dataclass(frozen=True)
class Caller:
    """A way in. A fit for one never downloads, and falls back on a simpler method if our code fails."""

    learned: Callable[[str], Learned] = lambda model: Learned()  # what its server has shown of a model
    targets: list[Target] = field(default_factory=list)  # every model that was tried, since its helper may be owed


@dataclass(frozen=True)
class Reading:
    request: Json  # a copy, without the keys that were meant for us
    wire: Wire
    conversation: Conversation
    target: Target
    is_bypassed: bool
    caller: Caller | None
    given: tuple[Mapping[str, Any], Budget]

    def for_model(self, model: str) -> "Reading":
        request, budget = self.given
        return read({**request, "model": model}, budget.for_larger_models(), self.wire.name, self.caller)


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
    counting = meter.model, wire.name, meter.correction
    target = Target(
        model,
        learned,
        meter,
        Tariff(meter.model, settings.prices, learned.server),
        limits.ceiling(model, conversation.output_tokens, settings, meter.family.margin, learned),
        Kit.of(settings, meter.text, caller is None, EXPAND in wire.tool_names(request), counting),
    )
    if caller:
        caller.targets.append(target)
    return Reading(without_controls(request), wire, conversation, target, control is False, caller, (given, budget))
