"""The request that one call sends: fitted, and fitted again when the server refuses it."""

import json
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from ..counting import limits
from ..counting.catalogue import is_other_model
from ..counting.limits import Learned
from ..counting.meter import Family, family_of
from ..counting.prices import Usage
from ..errors import BudgetError, CannotFit, InvalidRequest, internal_error
from ..fitting import fit_reading, uncut
from ..kit import EXPAND
from ..reading import Caller, Reading, Target, read
from ..report import Report
from ..screening import screened
from ..settings import Budget
from ..wire import CONTROL_KEY, Json, Route, without_controls
from ..wire.fields import output_limit
from ..wire.reply import Reply
from . import held, repeats
from .failures import may_be_our_fault
from .learning import Lessons
from .overflow import Overflow, read_overflow, server_words
from .recording import is_drawn
from .undoing import Undoing, offering

log = logging.getLogger("ctxbudget")

_BLIND_SHRINKS = (0.6, 0.6, 0.4, 0.4)  # of each retry, when a server gives no figures


class Outgoing:
    def __init__(
        self,
        body: Json,
        route: Route,
        server: str,
        lessons: Lessons,
        wants_usage: bool,
        turn: Callable[[], AbstractContextManager[object]],
        may_offer: bool,
    ) -> None:
        """`may_offer` says that the way in can hide a call of our tool from the app."""
        self.route, self.server, self.request = route, server, body
        self.given = body  # without the keys that were meant for us
        self._body, self._lessons, self._wants_usage, self._turn = body, lessons, wants_usage, turn
        self.model = self.known_as = str(body.get("model") or "")  # the second is the model behind an alias
        self.report: Report | None = None
        self.input_tokens, self.hides_usage, self.is_uncut = 0, False, False
        self.reading: Reading | None = None
        self._unpaid: list[Target] = []
        self._retries, self._correction = 0, 1.0
        # What this call's errors suggest, by model. Other calls learn of it only if this one then succeeds.
        self._trials: dict[str, dict[str, Any]] = {}
        self._is_teaching, self.may_offer = True, may_offer
        self.undoing = Undoing()
        self.has_tool = False  # ours
        self.most_keep: float | None = None  # near a spend limit
        self.is_off = False  # by its deployment's switch
        self.is_admitted = False  # it goes on with an answer that the limits have let in
        self._warnings: list[str] = []  # that hold for all its fits

    @property
    def family(self) -> Family:
        return family_of(self.known_as, self.route.wire.name)

    @property
    def is_shadow(self) -> bool:
        return bool(self.reading and self.report and (self.reading.is_bypassed or self.report.shadow))

    @property
    def has_weaker_ranker(self) -> bool:
        chosen = self.reading and self.reading.target.kit.budget.ranker
        return bool(self.report and isinstance(chosen, str) and self.report.ranker != chosen)

    @property
    def has_moved(self) -> bool:
        return self.model != str(self._body.get("model") or "")

    @property
    def output_limit(self) -> int | None:
        if self.reading:
            return self.reading.conversation.output_tokens
        return output_limit(self._body, "max_tokens", "max_completion_tokens", "max_output_tokens")

    def fit(self, budget: Budget, may_go_uncut: bool = False, asks_uncut: bool = False) -> bool:
        self.budget, bypassed = budget, self.is_off or self._body.get(CONTROL_KEY) is False
        try:
            # A helper is mostly waited for, so its calls need not take turns.
            with nullcontext() if budget.helper else self._turn():
                self._fit(may_go_uncut, asks_uncut) if self.route.is_fitted else self._pass_unread(None)
        except Exception as error:
            is_unreadable = isinstance(error, InvalidRequest) and bypassed
            if not is_unreadable and (isinstance(error, BudgetError) or budget.on_error == "raise"):
                raise
            self._pass_unread(None if is_unreadable else error)
        learned = self._learned(self.model)
        self.known_as = learned.served or self.model
        asking = self.route.wire.asking_for_usage(self.request) if self._wants_usage and learned.tells_usage else None
        self.request, self.hides_usage = asking or self.request, bool(asking)
        return True

    def take_helper_spend(self) -> tuple[int, float]:
        """Tokens and dollars, since this was last asked."""
        spends = [target.kit.helper_spend(target.tariff) for target in self._unpaid]
        self._unpaid.clear()
        return sum(tokens for tokens, _ in spends), sum(usd for _, usd in spends)

    def mend(self, status: int | None, error: object) -> bool:
        """Whether the request has been changed to avoid this error of the server's."""
        if self.hides_usage and "stream_options" in str(error):
            return self._try(tells_usage=False)
        reading, report, said = self.reading, self.report, server_words(error)
        if (
            not (reading and report)
            or reading.is_bypassed
            or reading.target.kit.budget.shadow
            or self._retries == len(_BLIND_SHRINKS)
        ):
            return False
        self._retries += 1
        if body := self.route.wire.without_void_thinking(self._body, said):
            self._body = body
            return self._try(binds_thinking=True)
        overflow = read_overflow(status, said, self._body)
        if not overflow and may_be_our_fault(status, said):
            return self._without_ours()
        if not overflow or not (self.fit(self.budget) if report.shadow else self._shrink(overflow, report)):
            return False
        assert self.report
        self.report.warnings.append(f"the server refused {report.tokens_after} tokens as too long; refitted")
        return True

    def was_cut(self, billed: Usage) -> bool:
        """Whether the server has dropped some of the request in silence."""
        key, ours = (self.server, self.model), self.input_tokens / self._correction
        return self._is_all_seen and self._lessons.shows_a_cut(key, ours, billed.input_tokens)

    def learn(self, reply: Reply, billed: Usage | None) -> None:
        key, is_all_seen, wire = (self.server, self.model), self._is_all_seen, self.route.wire
        held.remember(self._sender, wire, self._body, reply, self.undoing.question)
        if self.is_admitted and billed:
            repeats.forget_hop(self._sender, self._token)
        if reply.continuation and self.route.is_fitted:
            repeats.remember_hop(self._sender, reply.continuation, self.given, self.request)
        if billed and self.report and self.was_cut(billed):
            self._lessons.keep(key, input_limit=billed.input_tokens)
            warning = f"the server read only {billed.input_tokens} of {self.input_tokens} tokens, and gave no error"
            log.warning("%s: %s; requests are now fitted to that size", self.model, warning)
            self._warnings.append(warning)
            return self.report.warnings.append(warning)
        if (
            self._is_teaching
            and (billed or reply.output_estimate)
            and (trial := dict(self._trials.get(self.model, {})))
        ):
            limit = trial.pop("input_limit", None)
            self._lessons.keep(key, **trial, **({"likely_limit": limit} if limit and is_all_seen else {}))
        served = reply.model if is_other_model(reply.model, self.model, self.server) else ""
        if reply.model and (served or self.model) != self.known_as:
            self.known_as = served or self.model
            self._lessons.keep(key, served=served)
        elif billed and is_all_seen and not self.family.exact:
            self._lessons.compare(key, self.input_tokens / self._correction, billed.input_tokens)

    @property
    def _is_all_seen(self) -> bool:
        """A request with parts that we cannot count says nothing of other requests."""
        return self.reading is not None and self.reading.target.meter.estimated <= {"reasoning"} and not self._token

    @property
    def _token(self) -> str:
        """With it, the request goes on with a long answer, and is billed for the output so far as well."""
        return str(self._body.get(self.route.wire.continuation_key) or "")

    @property
    def _sender(self) -> tuple[str, str]:
        return self.server, self.budget.deployment

    def _learned(self, model: str) -> Learned:
        return replace(self._lessons.recall((self.server, model)), **self._trials.get(model, {}))

    def _try(self, **changes: Any) -> bool:
        self._trials.setdefault(self.model, {}).update(changes)
        return self.fit(self.budget)

    def _without_ours(self) -> bool:
        """Try without what we added. That the server refuses tools is remembered only if this then succeeds."""
        if self.undoing.expansions:
            return self.undoing.give_up() and self.fit(self.budget)
        self.may_offer = False
        return self.has_tool and self._try(**{"takes_more_tools" if self._body.get("tools") else "takes_tools": False})

    def _shrink(self, overflow: Overflow, refused: Report) -> bool:
        key, uncorrected = (self.server, refused.model), refused.tokens_after / self._correction
        self._is_teaching &= not overflow.is_echo
        if overflow.input_tokens and self._is_all_seen:
            self._lessons.compare(key, uncorrected, overflow.input_tokens)
        if stated := {name: n for name in ("window", "input_limit") if (n := getattr(overflow, name))}:
            self._lessons.keep(key, **stated)
            if "input_limit" not in self._trials.get(refused.model, {}):
                self.fit(self.budget)
        sent = uncorrected * self._lessons.recall(key).correction
        if self.model == refused.model and (self.report is refused or self.input_tokens > 0.97 * sent):
            assert self.reading
            blind, guess = max(1, int(_BLIND_SHRINKS[self._retries - 1] * sent)), self.reading.target.ceiling.guess
            for limit in [guess] * (0 < guess < blind) + [blind]:
                with suppress(CannotFit):  # on a guess, so the server's own error says more
                    return self._try(input_limit=limit)
            return False
        return True

    def _fit(self, may_go_uncut: bool, asks_uncut: bool) -> None:
        wire, budget, learned = self.route.wire, self.budget, dict[str, Learned]()
        sender, history = self._sender, held.recall(self._sender, wire, self._body)
        caller = Caller(lambda model: learned.setdefault(model, self._learned(model)), self._unpaid, history, True)
        reading = read(self._body, budget, wire.name, caller)
        self.reading = reading = replace(reading, is_bypassed=True) if self.is_off else reading
        self.given, settings = (given := reading.request), reading.target.kit.budget
        keep = settings.keep if self.most_keep is None or reading.is_bypassed else min(settings.keep, self.most_keep)
        is_degraded = keep < settings.keep or bool(self.most_keep and settings.helper and not reading.is_bypassed)
        if is_degraded:
            self.reading = reading = reading.with_settings(keep=keep, helper=None)
        fitted = self.undoing.fit(offering(reading) if self.may_offer else reading)
        before = repeats.next_hop(sender, self._token, given) if self._token and not self.undoing.expansions else None
        self.is_admitted = before is not None
        if before or (given.get(wire.repeat_key) and (before := repeats.as_sent_before(sender, given))):
            self.reading = reading = read({**before, CONTROL_KEY: False}, budget, wire.name, caller)
            fitted, _ = fit_reading(reading)
            self._body = {key: value for key, value in self._body.items() if key != wire.repeat_key}  # it serves once
        self.request, self.report, self.model = fitted.request, fitted.report, fitted.report.model
        self.report.warnings.extend(self._warnings)
        if is_degraded and not self.report.shadow:
            self.report = replace(self.report, degraded_to=keep)
            self.report.warnings.append(f"a spend limit is near, so keep is {keep:g} and no helper runs")
        is_sampled = may_go_uncut and is_drawn(reading, wire.user(given))
        if (asks_uncut or is_sampled) and not self.has_moved:
            whole = uncut(reading)
            # The audit cannot use a reply to a request that was masked, so such a request is not sampled.
            if (asks_uncut and whole.tokens <= reading.target.ceiling.firm) or (
                is_sampled and whole.request is reading.request
            ):
                self.request, self.report = whole.request, replace(self.report, shadow=True)
        self.has_tool = EXPAND in wire.tool_names(self.request) - wire.tool_names(given)
        if wire.repeat_key:
            repeats.remember(sender, given, self.request)
        self.is_uncut, self._correction = self.request == given, learned[self.model].correction
        self.input_tokens = self.report.tokens_before if self.report.shadow else self.report.tokens_after

    def _pass_unread(self, error: Exception | None) -> None:
        """Its size is taken from its bytes, on the high side."""
        self.reading, self.report, self._correction, self.has_tool = None, None, 1.0, False
        self.request = without_controls(screened(self._body, self.budget))
        self.input_tokens = tokens = len(json.dumps(self.request, default=str)) // 3
        if error:
            internal_error(error)
            if tokens > (ceiling := limits.ceiling(self.model, None, self.budget, 0, Learned(self.server)).firm):
                raise CannotFit(tokens, ceiling, {"unread after an internal error": tokens}) from error
