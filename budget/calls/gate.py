"""Fit a request, reserve what it may cost, refit it if it overflows, and settle when it is over."""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ctxbudget.compressors.cache import Lock

from ..counting import limits, prices
from ..counting.limits import Learned
from ..counting.meter import family_of
from ..counting.prices import Usage
from ..errors import BudgetError, CannotFit, InvalidRequest, SpendLimitReached
from ..fitting import Job, internal_error
from ..report import Report
from ..settings import Budget
from ..spend import Account, Alert, Amounts, tightened
from ..wire import CONTROL_KEY, checked_copy, without_controls
from .learning import Lessons
from .overflow import Overflow, read_overflow
from .recording import Recorder
from .replies import Watcher

log = logging.getLogger("ctxbudget")

_ROUTES = {"/chat/completions": "chat", "/responses": "responses", "/messages": "anthropic"}
_MAX_RETRIES = 4
_BLIND_SHRINK = 0.6  # when a server gives no figures
_POLL_S = 0.05


def api_of(method: str, path: str) -> str | None:
    """The format of the requests on this route, if they are ones that we fit."""
    return _ROUTES.get(path.partition("?")[0].removeprefix("/v1")) if method.lower() == "post" else None


@dataclass
class Gate:
    """What the calls of one wrapped client, or one proxy, share."""

    on_report: Callable[[Report], object] | None = None
    on_alert: Callable[[Alert], object] | None = None
    recorder: Recorder | None = None
    always_counts: bool = False  # spend is otherwise stored only for a budget with a limit or a store
    patience_s: float = 0.0  # how long to wait when only calls in flight are in the way
    lessons: Lessons = field(default_factory=Lessons)


class Call:
    """Send `request`. Then `retry` with the server's error, or end with `finish` or `fail`. All of these may block."""

    def __init__(self, gate: Gate, body: dict[str, Any], api: str, budget: Budget, server: str) -> None:
        self._gate, self._body, self._api, self._budget, self._server = gate, body, api, budget, server
        self._account = Account(budget, _user(body), gate.on_alert, gate.always_counts)
        self._retries, self.is_over, self._lock = 0, False, Lock()
        # What this call's errors suggest. Other calls learn of it only if this one then succeeds.
        self._guesses: dict[str, Learned] = {}
        self._job: Job | None = None
        self.report: Report | None = None
        self.request, self._model = body, str(body.get("model"))
        if gate.recorder:
            gate.recorder.write(checked_copy(body), api)
        tight, own = self._account.is_nearly_spent("tokens", "usd"), budget.for_model(self._model)
        try:
            self._prepare(tightened(own) if tight else budget)
        except SpendLimitReached as refusal:
            if tight or refusal.in_flight:
                raise
            self._prepare(tightened(own))

    @property
    def is_untouched(self) -> bool:
        return self.request == self._body

    def watcher(self, streamed: bool) -> Watcher:
        return Watcher(streamed, self._asked_for_usage)

    def retry(self, error: str) -> bool:
        """Whether the error was one that `request` has now been changed to avoid."""
        if self._asked_for_usage and "stream_options" in error and "stream_options" not in self._body:
            self._guess(tells_usage=False)
            self._prepare(self._budget)
            return True
        overflow, job, report = read_overflow(error), self._job, self.report
        if not (overflow and job and report) or job.bypassed or report.shadow or self._retries == _MAX_RETRIES:
            return False
        self._retries += 1
        refitted = self._refit(overflow, report)
        if refitted and self.report:
            self.report.warnings.append(f"the server refused {report.tokens_after} tokens as too long; refitted")
        return refitted

    def finish(self, watcher: Watcher) -> None:
        """The provider did the work, whether or not all of its reply was read."""
        if watcher.error and not watcher.has_output:
            return self.fail()
        billed = watcher.usage if watcher.is_final else None
        seen = replace(watcher.usage or Usage(self._input_tokens), output_tokens=watcher.output_estimate)
        key, lessons = (self._server, self._model), self._gate.lessons
        if self._is_all_seen and (guess := self._guesses.get(self._model)) and (billed or watcher.output_estimate):
            lessons.keep(key, guess)
        if billed and self._is_all_seen and not family_of(self._model, self._api).exact:
            lessons.compare(key, self._input_tokens / self._correction, billed.input_tokens)
        # The usage of a background response comes with a later request, which we cannot tie to this one.
        self._end(billed or (self._worst if self._body.get("background") else seen), billed)

    def fail(self) -> None:
        self._end(None, None)

    @property
    def _is_all_seen(self) -> bool:
        """A request with parts that we cannot count says nothing of other requests."""
        return self._job is not None and self._job.meter.estimated <= {"reasoning"}

    def _learned(self, model: str) -> Learned:
        known = self._gate.lessons.recall((self._server, model))
        return replace(self._guesses.get(model, known), correction=known.correction)

    def _guess(self, **changes: Any) -> None:
        self._guesses[self._model] = replace(self._learned(self._model), **changes)

    def _refit(self, overflow: Overflow, refused: Report) -> bool:
        lessons, key = self._gate.lessons, (self._server, refused.model)
        uncorrected = refused.tokens_after / self._correction
        if overflow.input_tokens and self._is_all_seen:
            lessons.compare(key, uncorrected, overflow.input_tokens)
        if stated := {name: n for name in ("window", "input_limit") if (n := getattr(overflow, name))}:
            lessons.keep(key, replace(lessons.recall(key), **stated))
            if not self._guesses.get(refused.model):
                self._prepare(self._budget)
        sent = uncorrected * lessons.recall(key).correction
        if self._model == refused.model and (self.report is refused or self._input_tokens > 0.97 * sent):
            self._guess(input_limit=int(_BLIND_SHRINK * sent))
            try:
                self._prepare(self._budget)
            except CannotFit:  # on a guess, so the server's own error says more
                return False
        return True

    def _prepare(self, budget: Budget) -> None:
        self._budget = budget
        self._fit()
        self._asked_for_usage = self._ask_for_usage()
        output = (self._job and self._job.conversation.output_tokens) or budget.spend.default_output_tokens
        choices = self._body["n"] if isinstance(self._body.get("n"), int) else 1
        family = family_of(self._model, self._api)
        most = math.ceil(self._input_tokens * (1 if family.exact else 1 + family.margin))
        self._worst = Usage(most, output * max(1, choices), cache_write_tokens=most)
        deadline = time.monotonic() + self._gate.patience_s
        while True:
            try:
                return self._account.reserve({"tokens": self._worst.tokens, "usd": self._usd(self._worst)}, self._model)
            except SpendLimitReached as refusal:
                if not refusal.in_flight or time.monotonic() >= deadline:
                    raise
                time.sleep(_POLL_S)

    def _fit(self) -> None:
        learned: dict[str, Learned] = {}
        try:
            self._job = Job(self._body, self._budget, self._api, lambda m: learned.setdefault(m, self._learned(m)))
            fitted = self._job.run()
        except Exception as error:
            bypassed = isinstance(error, InvalidRequest) and self._body.get(CONTROL_KEY) is False
            if not bypassed and (isinstance(error, BudgetError) or self._budget.on_error == "raise"):
                raise
            return self._pass_unread(None if bypassed else error)
        self.request, self.report, self._model = fitted.request, fitted.report, fitted.report.model
        self._correction = learned[self._model].correction
        self._input_tokens = fitted.report.tokens_before if fitted.report.shadow else fitted.report.tokens_after
        if fitted.report.helper_tokens:  # now, since it is owed even if the call is refused
            self._account.settle({"tokens": fitted.report.helper_tokens, "usd": fitted.report.helper_usd})

    def _pass_unread(self, error: Exception | None) -> None:
        """We could not even read the request, so its size is taken from its bytes, on the high side."""
        self.request, self._job, self.report, self._correction = without_controls(self._body), None, None, 1.0
        self._input_tokens = tokens = len(json.dumps(self.request, default=str)) // 3
        if error:
            internal_error(error)
            if tokens > (ceiling := limits.ceiling(self._model, None, self._budget, 0, Learned()).tokens):
                raise CannotFit(tokens, ceiling, {"unread after an internal error": tokens}) from error

    def _ask_for_usage(self) -> bool:
        """A Chat Completions stream reports its usage only when asked."""
        options = self.request.get("stream_options") or {}
        wanted = (self._gate.on_report or self._account.is_stored) and self._learned(self._model).tells_usage
        if not (wanted and self._api == "chat" and self.request.get("stream") and isinstance(options, dict)):
            return False
        self.request = {**self.request, "stream_options": {**options, "include_usage": True}}
        return not options.get("include_usage")

    def _usd(self, usage: Usage) -> float | None:
        moved = self.report is not None and self._model != (self._body.get("model") or "")
        budget = self._budget.for_larger_models() if moved else self._budget
        return prices.usd(self._model, usage, budget.for_model(self._model).prices)

    def _end(self, usage: Usage | None, billed: Usage | None) -> None:
        with self._lock:
            if self.is_over:
                return
            self.is_over = True
        amounts: Amounts = {"calls": 1, "tokens": usage.tokens, "usd": self._usd(usage)} if usage else {}
        if (report := self.report) and usage and not report.shadow:
            saved = report.tokens_before - report.tokens_after
            # At the mean price of this call's input, since the original would have been cached as well.
            price = (self._usd(replace(usage, output_tokens=0)) or 0) / max(1, usage.input_tokens)
            amounts |= {"tokens_saved": saved - report.helper_tokens, "usd_saved": saved * price - report.helper_usd}
        self._account.settle(amounts)
        if report and self._gate.on_report:
            try:
                self._gate.on_report(replace(report, billed=billed, billed_usd=amounts["usd"] if billed else None))
            except Exception:
                log.exception("on_report failed; the call goes on")


def _user(body: dict[str, Any]) -> str | None:
    metadata = body["metadata"] if isinstance(body.get("metadata"), dict) else {}
    user = body.get("safety_identifier") or body.get("user") or metadata.get("user_id")
    return str(user) if user else None
