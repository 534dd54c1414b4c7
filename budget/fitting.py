"""`fit` and `count`: read the request, plan, write it back, and count again."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.compressors.cache import cached_property
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Message

from . import tracing
from .accounting import report_of
from .counting import limits
from .counting.limits import Learned
from .counting.meter import Meter
from .counting.prices import Tariff
from .errors import BudgetError, CannotFit, InvalidRequest
from .kit import EXPAND, Kit, screen_of
from .plan.eviction import evict
from .plan.labels import label
from .plan.plan import Plan
from .plan.planner import Planner
from .plan.screening import screen
from .report import Report
from .settings import Budget
from .wire import CONTROL_KEY, checked_copy, wire_for, without_controls

Request = dict[str, Any]
Outcome = tuple[Request, Plan, int]

log = logging.getLogger("ctxbudget")


@dataclass(frozen=True)
class Fitted:
    request: Request
    report: Report


def count(request: Mapping[str, Any], budget: Budget | None = None, *, api: str | None = None) -> int:
    """The input tokens that the provider would bill for `request`."""
    return Job(request, budget or Budget(), api).conversation.tokens


def fit(request: Mapping[str, Any], budget: Budget | None = None, *, api: str | None = None) -> Fitted:
    """The smallest request that still answers the question in `request`, which is itself never changed."""
    return Job(request, budget or Budget(), api).run()


class Job:
    """One request on its way through. `learned` is given by `wrap` and the proxy, which never download or crash."""

    def __init__(
        self,
        request: Mapping[str, Any],
        budget: Budget,
        api: str | None,
        learned: Callable[[str], Learned] | None = None,
    ) -> None:
        if not isinstance(budget, Budget):
            raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
        self._given, self._learned = (request, budget), learned
        self.request = checked_copy(request)
        control = self.request.pop(CONTROL_KEY, None)
        if not isinstance(control, dict | bool | None):
            raise InvalidRequest(f"{CONTROL_KEY} must be false, or an object of Budget settings")
        self.model = self.request.get("model") or ""
        if not isinstance(self.model, str):
            raise InvalidRequest("model must be a string")
        self.bypassed = control is False
        self.budget = budget.for_model(self.model)
        if isinstance(control, dict):
            self.budget = self.budget.overridden(control, CONTROL_KEY)
        self.learned = learned(self.model) if learned else Learned()
        self.wire = wire_for(self.request, api)
        name = self.learned.served or self.model
        self.meter = Meter(name, self.wire.name, self.budget.model.tokenizer, self.learned.correction)
        self.tariff = Tariff(name, self.budget.prices, self.learned.server)
        if blocking := screen_of(self.budget):
            self.wire.screen(self.request, blocking)
        self.conversation = self.wire.read(self.request, self.meter)
        self.conversation.binds_thinking |= self.learned.binds_thinking
        self.request = without_controls(self.request)
        self.tried = [self]  # with the jobs for larger models

    @cached_property
    def kit(self) -> Kit:
        counting = self.meter.model, self.wire.name, self.meter.correction
        expandable = EXPAND in self.wire.tool_names(self.request)
        return Kit.of(self.budget, self.meter.text, self._learned is None, expandable, counting)

    @cached_property
    def ceiling(self) -> limits.Ceiling:
        return limits.ceiling(
            self.model, self.conversation.output_tokens, self.budget, self.meter.family.margin, self.learned
        )

    @cached_property
    def planner(self) -> Planner:
        """For the report on a request that is bypassed or could not be read."""
        return self._planner(self._allowed)

    @cached_property
    def _allowed(self) -> list[Message]:
        """If blocking or masking fails, so does the call. Without them, nothing here can fail."""
        return label(self.conversation.messages, self.kit) if self.kit.screen else self.conversation.messages

    @cached_property
    def uncut(self) -> tuple[Request, int]:
        """The request as it came, but for what is blocked or masked, and its tokens."""
        if not self.kit.screen:
            return self.request, self.conversation.tokens
        edits = Edits(self.meter.text)
        edits.keep([*self._allowed, *(screen(orphan, self.kit) for orphan in self.conversation.orphans)])
        edits.notes = {message.index: message.note for message in self._allowed if message.note}
        return self._counted(self.wire.write(self.request, self.conversation, edits))

    def _planner(self, messages: list[Message]) -> Planner:
        caching = self.tariff.caching(self.wire.asks_for_caching(self.request))
        fixed = self._preamble_tokens
        return Planner(messages, self.kit, self.ceiling.tokens - fixed, fixed, caching, self.conversation.compacts)

    def run(self) -> Fitted:
        with tracing.span("fit", self.model) as describe:
            describe((fitted := self._run()).report)
        return fitted

    def _run(self, last_resorts: bool = True, pasted: bool = False) -> Fitted:
        warnings = [self.ceiling.warning] if self.ceiling.warning else []
        try:
            request, plan, tokens = (
                self._untouched("bypassed for this call") if self.bypassed else self._safely(warnings, pasted)
            )
        except CannotFit as error:
            if last_resorts and (fitted := self._on_larger_model(error)):
                return fitted
            if self.ceiling.tokens < self.ceiling.firm:
                return self._past_the_guess(last_resorts)
            if last_resorts:
                with suppress(CannotFit):  # the first error has the figures of the request as it was given
                    return self._run(last_resorts=False, pasted=True)
            if pasted or not self.budget.shadow:
                raise
            warnings.append(f"outside shadow mode this would raise CannotFit: {error}")
            request, plan, tokens = self._untouched("cannot be fitted")
        # Where a refusal would be retried, it costs less than the loss of text that is never cut by choice.
        is_untried = self._learned and self.ceiling.tokens < self.ceiling.firm and not self.learned.likely_limit
        if is_untried and plan.cuts_whole_text:
            return self._past_the_guess(last_resorts)
        if self.meter.estimated:
            warnings.append(f"tokens are estimated for: {', '.join(sorted(self.meter.estimated))}")
        report = report_of(
            self.model, self.tariff, self.conversation, self.ceiling, self.planner, plan, tokens, warnings
        )
        return Fitted(self.uncut[0] if self.budget.shadow else request, report)

    def _past_the_guess(self, last_resorts: bool) -> Fitted:
        warning = f"the request passes the {self.ceiling.tokens} tokens that {self.model!r} is guessed to take"
        self.ceiling = replace(self.ceiling, tokens=self.ceiling.firm, warning=f"{warning}, so its server decides")
        return self._run(last_resorts)

    def _on_larger_model(self, error: CannotFit) -> Fitted | None:
        request, budget = self._given
        for model in () if self.budget.shadow else self.budget.larger_models:
            job = Job({**request, "model": model}, budget.for_larger_models(), self.wire.name, self._learned)
            job.budget = job.budget.replace(larger_models=())
            self.tried.append(job)
            if job.ceiling.tokens > error.ceiling:
                try:
                    fitted = job._run(last_resorts=False)
                except CannotFit:
                    continue
                fitted.report.warnings.append(f"moved from {self.model} to {model}: {error}")
                return fitted
        return None

    def _safely(self, warnings: list[str], pasted: bool) -> Outcome:
        try:
            self.planner = self._planner(label(self.conversation.messages, self.kit, pasted))
            return self._fit(self.planner)
        except Exception as error:
            if isinstance(error, BudgetError) or self._learned is None or self.budget.on_error == "raise":
                raise
            warnings.append(internal_error(error))
        if self.uncut[1] <= self.ceiling.tokens:
            return self._untouched("an internal error")
        self.planner = self._planner(self._allowed)
        edits = evict(self._allowed, self.ceiling.tokens - self._preamble_tokens - 10, self.meter.text)
        request, plan, tokens = self._written(Plan(edits))
        if tokens > self.ceiling.tokens:
            raise CannotFit(tokens, self.ceiling.tokens, {"the current turn, after an internal error": tokens})
        return request, plan, tokens

    @property
    def _preamble_tokens(self) -> int:
        return self.conversation.base_tokens + self.conversation.tool_tokens

    def _fit(self, planner: Planner) -> Outcome:
        conversation, ceiling, fixed = self.conversation, self.ceiling.tokens, self._preamble_tokens
        could_stay = self.uncut[1] <= ceiling and not conversation.orphans and not planner.history.too_many_turns
        if could_stay and (reason := planner.reason_to_leave()):
            return self._untouched(reason)
        parts = {"tools": conversation.tool_tokens, **planner.pinned_parts, "framing": conversation.base_tokens}
        pinned = sum(parts.values())
        # Joined text can count a little more than its parts did, so a plan may need another try with less.
        allowed, tokens = ceiling, pinned
        while allowed >= pinned:
            request, plan, tokens = self._written(planner.plan(allowed - fixed))
            if could_stay and tokens >= self.uncut[1] and request is not self.request:
                break
            if tokens <= ceiling:
                if planner.recaps and conversation.tokens > ceiling:
                    plan.warnings.append("the conversation is to be summarised, but not all of it fits the ceiling")
                return request, plan, tokens
            if allowed == pinned:
                break
            allowed = max(pinned, allowed - (tokens - ceiling) - (ceiling - allowed))
        if could_stay:
            return self._untouched("compressing would not make the request smaller")
        by_model = ceiling != self.budget.max_input_tokens
        raise CannotFit(max(tokens, pinned), ceiling, parts, self.ceiling.output_reserve * by_model)

    def _written(self, plan: Plan) -> Outcome:
        plan.edits.explain(self.conversation.orphans, "dropped", "a tool result without its call, which is refused")
        self._keep_needed_word(plan.edits)
        request, tokens = self._counted(self.wire.write(self.request, self.conversation, plan.edits))
        return request, plan, tokens

    def _counted(self, request: Request) -> tuple[Request, int]:
        if request == self.request:
            return self.request, self.conversation.tokens
        return request, self.wire.read(request, self.meter).tokens

    def _keep_needed_word(self, edits: Edits) -> None:
        """JSON mode is refused unless the word is in the messages, and it may have been in a turn that went."""
        word, asker = self.conversation.needs_word, self.planner.history.asker
        if word and asker:
            listed = [message for message in self.conversation.messages if message.index >= 0]
            had = any(word in text.text.lower() for message in listed for text in message.texts)
            sent = [text for message in listed for text in edits.texts.get(message.index, ())]
            if had and not any(word in text.lower() for text in [*sent, *edits.notes.values()]):
                edits.notes[asker.index] = edits.notes.get(asker.index, "") + f"(Reply in {word.upper()}.)\n"

    def _untouched(self, reason: str) -> Outcome:
        conversation = self.conversation
        edits = Edits(self.meter.text)
        edits.keep(self.planner.messages + conversation.orphans)
        edits.notes = {message.index: message.note for message in self.planner.messages if message.note}
        edits.explain(self.planner.messages, "kept", reason)
        return self.uncut[0], Plan(edits), self.uncut[1]


def internal_error(error: Exception) -> str:
    """Log a failure of ours with where it happened, but not its message, which may quote the conversation."""
    import traceback

    warning = f"ctxbudget failed with {type(error).__name__} and did not compress this request; please report it"
    log.error("%s\n%s", warning, "".join(traceback.format_tb(error.__traceback__)))
    return warning
