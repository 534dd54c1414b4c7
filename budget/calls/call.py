"""One call's money: reserve what it may cost, and settle exactly once, however it ends."""

import atexit
import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import zip_longest

from ctxbudget.compressors.cache import Lock

from ..counting.prices import Tariff, Usage
from ..errors import SpendLimitReached
from ..kit import EXPAND
from ..report import Report
from ..settings import Budget
from ..spend import Account, Alert, Amounts, debts, tightened
from ..wire import Json, Route, checked_copy
from ..wire.reply import Reply, tier_of
from ..wire.splicing import Splice, splice_for
from .learning import Lessons
from .outgoing import Outgoing
from .recording import Recorder, recorder_at
from .watching import Watcher

log = logging.getLogger("ctxbudget")

_POLL_S = 0.05

_open: set["Call"] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)  # they are the parent's to settle


@dataclass(frozen=True)
class Gate:
    """What the calls of one wrapped client, or one proxy, share."""

    on_report: Callable[[Report], object] | None = None
    on_alert: Callable[[Alert], object] | None = None
    recorder: Recorder | None = None
    always_counts: bool = False  # spend is otherwise stored only for a budget with a limit or a store
    patience_s: float = 0.0  # how long to wait when only calls in flight are in the way
    lessons: Lessons = field(default_factory=Lessons)
    turn: Callable[[], AbstractContextManager[object]] = nullcontext  # held while the request is fitted


class Call:
    """The state of one call, whose methods `life` calls in their order.

    `open`, `retry`, `expand` and `end` may block. `end` may come at any time, from any thread, and more than once.
    """

    def __init__(
        self,
        gate: Gate,
        body: Json,
        route: Route,
        budget: Budget,
        server: str,
        uncut: bool = False,
        offers_tool: bool = True,
    ) -> None:
        """With `uncut`, the request goes as it came if it is within the ceiling.

        `offers_tool` says that the way in sees the reply, and can hide a call of `expand` from the app.
        """
        self._asks_uncut = uncut
        self.held_back = b""  # the end of the last stream, which holds its error if it was refused
        self._gate, self._body, self._wire, self._budget = gate, body, route.wire, budget
        self._user = route.wire.user(body)
        self._account = self._new_account()
        wants_usage = bool(gate.on_report or self._account.is_stored)
        self.outgoing = Outgoing(body, route, server, gate.lessons, wants_usage, gate.turn, offers_tool)
        self.splice: Splice | None = None  # from the first request that has our tool
        self.has_begun = False  # whether the app has been given a stream
        self._first_report: Report | None = None
        self._bills: list[tuple[Amounts, Usage | None]] = []  # of the requests that are over
        self._watcher: Watcher | None = None  # set while the provider may be doing work that it will bill
        self._recording: tuple[Recorder, Json, float] | None = None
        self._was_reserved = self._is_ending = self.is_over = False
        self._lock = Lock()

    @property
    def reply(self) -> Reply:
        """As much of it as has been heard."""
        return self._watcher.reply if self._watcher else Reply()

    @property
    def report(self) -> Report | None:
        """That of the first request, with the expansions since."""
        first, last = self._first_report, self.outgoing.report
        if not (first and last):
            return first or last
        prices = [amounts["usd"] for amounts, _ in self._bills[1:]]
        expansions = [replace(one, usd=usd) for one, usd in zip_longest(self.outgoing.undoing.expansions, prices)]
        return replace(first, expansions=expansions, warnings=[*dict.fromkeys(first.warnings + last.warnings)])

    def open(self) -> None:
        with self._lock:
            if self._is_ending:
                return
            _open.add(self)
            budget, of_model = self._budget, self._budget.for_model(self.outgoing.model)
            if self.outgoing.route.is_fitted and (recorder := self._gate.recorder or recorder_at(budget.record)):
                self._recording = recorder, checked_copy(self._body), time.time()
            is_tight = self._account.is_nearly_spent("tokens", "usd")
            fit = partial(self.outgoing.fit, may_go_uncut=not is_tight, asks_uncut=self._asks_uncut)
            try:
                self._prepare(lambda: fit(tightened(of_model) if is_tight else budget))
            except SpendLimitReached as refusal:
                if refusal.in_flight or (is_tight and not self.outgoing.has_tool):
                    raise
                self.outgoing.may_offer = False  # its tokens must not be what a limit refuses
                self._prepare(lambda: self.outgoing.fit(tightened(of_model)))

    def start_watching(self, content_type: str = "") -> Watcher:
        """From now on the call is charged, unless the server refuses it. A stream's type needs a new watcher."""
        if self.outgoing.has_tool or self._first_report:
            self.splice = self.splice or splice_for(self._wire.name, EXPAND, self._body)
            self.splice.begin(is_last=not self.outgoing.has_tool)
        else:
            self.splice = None
        self._watcher = Watcher(self._wire, content_type, self.outgoing.hides_usage, self.splice)
        return self._watcher

    def not_billed(self) -> None:
        """The server refused the request, or never got it."""
        self._watcher = None

    def retry(self, status: int | None, error: object) -> bool:
        """Whether the server's error is one that the request has now been changed to avoid."""
        self.not_billed()
        with self._lock:
            return not self._is_ending and self._prepare(lambda: self.outgoing.mend(status, error))

    def expand(self) -> bool:
        """Settle the reply that called our tool, and make ready the next request. False if the call has been ended."""
        with self._lock:
            if self._is_ending:
                return False
            assert self.splice
            outgoing, budget = self.outgoing, self.outgoing.budget
            self._settle()
            self.not_billed()
            self._account, self._first_report = self._new_account(), self._first_report or outgoing.report
            self.splice.discard()
            outgoing.undoing.answer(self.splice.asked, self.splice.said)
            try:
                self._prepare(lambda: outgoing.fit(budget))
            except SpendLimitReached:
                outgoing.undoing.give_up()
                self._prepare(lambda: outgoing.fit(tightened(budget.for_model(outgoing.model))))
            return not self._is_ending

    def end(self) -> None:
        self._is_ending = True
        with self._lock:
            if self.is_over:
                return
            self.is_over, watcher = True, self._watcher
            reply = self._settle()
            if self._recording:
                recorder, request, began = self._recording
                is_whole = reply and (reply.is_final or (watcher and watcher.is_whole))
                said = self._as_given(reply) if reply and is_whole else None
                recorder.write(request, self._wire.name, began, said, self.outgoing.is_uncut, self.outgoing.is_shadow)
            _open.discard(self)
        if (report := self.report) and self._gate.on_report and self._was_reserved:
            reported = [(billed, amounts["usd"]) for amounts, billed in self._bills if billed]
            if reported:
                prices = [usd for _, usd in reported if usd is not None]
                billed = sum((billed for billed, _ in reported[1:]), reported[0][0])
                report = replace(report, billed=billed, billed_usd=sum(prices) if prices else None)
            try:
                self._gate.on_report(report)
            except Exception:
                log.exception("on_report failed; the call goes on")

    def _settle(self) -> Reply | None:
        """Each request is priced by itself, since tiers and long-context rates apply to a request and not to a sum."""
        reply = self._watcher.ended() if self._watcher else None
        bill = self._bill(reply) if reply else ({}, None)
        self._account.settle(bill[0])
        self._bills += [bill] if reply else []
        return reply

    def _as_given(self, reply: Reply) -> Json:
        said = reply.said()
        if not self.splice:
            return said
        calls = [call for call in said["calls"] if call["name"] != EXPAND]
        return said | {"text": self.splice.said or said["text"], "calls": calls}

    def _new_account(self) -> Account:
        return Account(self._budget, self._user, self._gate.on_alert, self._gate.always_counts)

    def _prepare(self, fit: Callable[[], bool]) -> bool:
        try:
            if not fit():
                return False
        finally:  # the helper is owed even if the call is refused
            if any(spent := self.outgoing.take_helper_spend()):
                self._new_account().settle(dict(zip(("tokens", "usd"), spent, strict=True)))
        worst, tariff = self._worst(), self._tariff(self.outgoing.known_as, tier_of(self._body))
        deadline = time.monotonic() + self._gate.patience_s
        while not self._is_ending:
            try:
                self._account.reserve({"tokens": worst.tokens, "usd": tariff.usd(worst)}, self.outgoing.model)
                self._was_reserved = True
                break
            except SpendLimitReached as refusal:
                if not refusal.in_flight or time.monotonic() >= deadline:
                    raise
                time.sleep(_POLL_S)
        return True

    def _worst(self) -> Usage:
        sent = self.outgoing
        most = math.ceil(sent.input_tokens * (1 if sent.family.exact else 1 + sent.family.margin))
        output = sent.output_limit or self._budget.spend.default_output_tokens
        return Usage(most, output * self._wire.choices(self._body), cache_write_tokens=most)

    def _tariff(self, model: str, tier: dict[str, str]) -> Tariff:
        sent = self.outgoing
        budget = sent.budget.for_larger_models() if sent.has_moved else sent.budget
        return Tariff(model, budget.for_model(sent.model).prices, sent.server, tier)

    def _bill(self, reply: Reply) -> tuple[Amounts, Usage | None]:
        """What is to be settled, and what the provider reported, if it did."""
        sent, usage = self.outgoing, self._wire.usage(reply.usage)
        sides = self._wire.side_usage(reply)
        is_reported = reply.is_final and bool(usage.input_tokens or sides)
        sent.learn(reply, usage if is_reported else None)
        if not is_reported:
            # The usage of a background response comes with a later request, which we cannot tie to this one.
            so_far = usage if usage.input_tokens else Usage(sent.input_tokens)
            seen = replace(so_far, output_tokens=max(usage.output_tokens, reply.output_estimate))
            usage = self._worst() if self._body.get("background") else seen
        tariff = self._tariff(sent.known_as, tier_of(self._body) | reply.tier)
        usd, total = tariff.usd(usage), sum((side for _, side in sides), usage)
        for model, side in sides if usd is not None else ():
            usd = (usd or 0) + tariff.usd_of_other(model, sent.server, side)
        amounts: Amounts = {"calls": int(not self._bills), "tokens": total.tokens, "usd": usd}
        if (report := sent.report) and not report.shadow:
            saved = (0 if self._bills else report.tokens_before) - report.tokens_after  # an expansion only costs
            # At the mean price of this call's input, since the original would have been cached as well.
            price = (tariff.usd(replace(usage, output_tokens=0)) or 0) / max(1, usage.input_tokens)
            amounts |= {"tokens_saved": saved - report.helper_tokens, "usd_saved": saved * price - report.helper_usd}
        return amounts, total if is_reported else None


@atexit.register
def end_all() -> None:
    """At shutdown: settle the calls that are still open, and write all that is owed."""
    for call in list(_open):
        call.end()
    debts.hand_over()
