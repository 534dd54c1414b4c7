"""One call's money: reserve what it may cost, and settle exactly once, however it ends."""

import atexit
import logging
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from ctxbudget.compressors.cache import Lock

from .. import journal
from ..errors import SpendLimitReached
from ..journal.entry import MAX_NAME
from ..kit import EXPAND
from ..report import Report
from ..settings import Budget
from ..spend import NEARLY_SPENT, Account, Alert, Amounts, debts
from ..wire import Json, Route, checked_copy
from ..wire.reply import Reply
from ..wire.splicing import Splice, splice_for
from . import background, billing, logged
from .billing import Bill
from .learning import Lessons
from .outgoing import Outgoing
from .recording import Recorder, recorder_at
from .watching import Watcher

log = logging.getLogger("ctxbudget")

_POLL_S = 0.05
_FIRST_STEP, _LAST_STEP_AT = 0.9, 0.98  # the `keep` of a call near a limit, and the share from which it gets the least

_open: set["Call"] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)  # they are the parent's to settle


@dataclass(frozen=True)
class Gate:
    """What the calls of one wrapped client, or one proxy, share."""

    on_report: Callable[[Report], object] | None = None
    on_alert: Callable[[Alert], object] | None = None
    recorder: Recorder | None = None
    always_counts: bool = False  # otherwise a call with no limit and no store does not wait for the ledger
    patience_s: float = 0.0  # how long to wait when only calls in flight are in the way
    lessons: Lessons = field(default_factory=Lessons)
    turn: Callable[[], AbstractContextManager[object]] = nullcontext  # held while the request is fitted
    clock: Callable[[], float] = time.time


class Call:
    """The state of one call, whose methods `life` calls in their order.

    Those that take its lock may block. `end` may come at any time, from any thread, and more than once.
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
        self._began = gate.clock()
        self.id, self.error = journal.new_id(self._began), ""  # the second is the kind of failure that ends it, if any
        self._account = self._new_account()
        wants_usage = bool(gate.on_report or self._account.is_stored or budget.log.days)
        self.outgoing = Outgoing(body, route, server, gate.lessons, wants_usage, gate.turn, offers_tool)
        self.splice: Splice | None = None  # from the first request that has our tool
        self.has_begun = False  # whether the app has been given a stream
        self._first_report: Report | None = None
        self._first_request: Json | None = None
        self._helper_spend = 0, 0.0
        self._bills: list[Bill] = []  # of the requests that are over
        self._watcher: Watcher | None = None  # set while the provider may be doing work that it will bill
        self._recording: tuple[Recorder, Json] | None = None
        self._was_reserved = self._is_ending = self._was_cut = self.is_over = False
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
            return replace(only, id=self.id) if (only := first or last) else None
        expansions = [
            replace(one, usd=_sum([bill for bill in self._bills if bill.hop == hop], "usd"))
            for hop, one in enumerate(self.outgoing.undoing.expansions, 1)
        ]
        return replace(
            first, id=self.id, expansions=expansions, warnings=[*dict.fromkeys(first.warnings + last.warnings)]
        )

    def open(self) -> None:
        with self._lock:
            if self._is_ending:
                return
            _open.add(self)
            budget, least = self._budget, self._budget.spend.least_keep
            if self.outgoing.route.is_fitted and (recorder := self._gate.recorder or recorder_at(budget.record)):
                self._recording = recorder, checked_copy(self._body)
            self.outgoing.is_off = journal.is_off(budget)
            spent = self._share_spent()
            steps = [None, max(_FIRST_STEP, least), least][(spent >= NEARLY_SPENT) + (spent >= _LAST_STEP_AT) :]
            for self.outgoing.most_keep in steps:
                try:
                    self._prepare(partial(self.outgoing.fit, budget, self.outgoing.most_keep is None, self._asks_uncut))
                    return
                except SpendLimitReached as refusal:
                    if refusal.in_flight or (self.outgoing.most_keep == least and not self.outgoing.has_tool):
                        raise
            self.outgoing.may_offer = False  # its tokens must not be what a limit refuses
            self._prepare(partial(self.outgoing.fit, budget))

    def _share_spent(self) -> float:
        try:
            return self._account.share_spent("tokens", "usd")
        except SpendLimitReached:
            if not self._body.get(self._wire.continuation_key):
                raise
            return 1.0  # an answer that was let in is finished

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

    def repeat(self, refit: Callable[[], bool] = lambda: True) -> bool:
        """Settle an attempt that was billed in vain, and reserve for the next. False if the call has been ended."""
        with self._lock:
            if self._is_ending:
                return False
            self._settle()
            watcher, self._watcher, self._account = self._watcher, None, self._new_account()
            self._prepare(refit)
            if watcher and not watcher.is_whole:
                self._watcher = watcher  # it has heard nothing yet, and the SDK will tell it of the next attempt
            return not self._is_ending

    @property
    def was_cut(self) -> bool:
        """Whether the server has answered only a part of the request, and a shorter one could be sent."""
        may_change = not (self._was_cut or self.outgoing.is_shadow) and self.reply.is_final
        return may_change and self.outgoing.was_cut(self._wire.billed(self.reply))

    def shorten(self) -> bool:
        self._was_cut = True
        return self.repeat(partial(self.outgoing.fit, self._budget))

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
            self._first_request = self._first_request or outgoing.request
            self.splice.discard()
            outgoing.undoing.answer(self.splice.asked, self.splice.said)
            try:
                self._prepare(lambda: outgoing.fit(budget))
            except SpendLimitReached:
                outgoing.undoing.give_up()
                outgoing.most_keep = budget.spend.least_keep
                self._prepare(lambda: outgoing.fit(budget))
            return not self._is_ending

    def end(self) -> None:
        self._is_ending = True
        with self._lock:
            if self.is_over:
                return
            self.is_over, watcher = True, self._watcher
            reply = self._settle()
            said = self._as_given(reply) if reply and (self._recording or self._budget.log.text_days) else {}
            if self._recording:
                recorder, request = self._recording
                is_whole = reply and (reply.is_final or (watcher and watcher.is_whole))
                about = {"uncut": self.outgoing.is_uncut, "shadow": self.outgoing.is_shadow}
                recorder.write(
                    request, self._wire.name, self._began, self._budget.deployment, said if is_whole else None, **about
                )
            report = self._last_report()
            if self._budget.log.days:
                self._log(report, said)
            _open.discard(self)
        if report and self._gate.on_report and self._was_reserved:
            try:
                self._gate.on_report(report)
            except Exception:
                log.exception("on_report failed; the call goes on")

    def _last_report(self) -> Report | None:
        if (report := self.report) and (reported := [bill.reported for bill in self._bills if bill.reported]):
            usd = _sum([bill for bill in self._bills if bill.reported], "usd")
            report = replace(report, billed=sum(reported[1:], reported[0]), billed_usd=usd)
        is_priced = _sum(self._bills, "usd") is not None
        return replace(report, net_usd_saved=_sum(self._bills, "usd_saved") or 0.0) if report and is_priced else report

    def _settle(self) -> Reply | None:
        """Each request is priced by itself, since tiers and long-context rates apply to a request and not to a sum."""
        reply = self._watcher.ended() if self._watcher else None
        if not reply:
            self._account.settle({})
            return None
        self._bills.append(bill := billing.bill(self.outgoing, reply, self._bills))
        is_open = self._body.get("background") and reply.id and not bill.reported
        self._charge(self._account, bill.amounts, background.name_of(reply) if is_open else "")
        return reply

    def _charge(self, account: Account, amounts: Amounts, revisable_as: str = "") -> None:
        account.model = self.outgoing.model
        if account.is_stored:
            account.settle(amounts, revisable_as)
        elif self._budget.log.days:
            journal.add_spend(self._budget, account.additions(amounts))

    def _log(self, report: Report | None, said: Json) -> None:
        budget, sent, bills = self._budget, self.outgoing, self._bills
        entry = journal.Entry(self.id, budget.deployment[:MAX_NAME], self._account.periods["day"], api=self._wire.name)
        entry.user, entry.model, entry.error = (self._user or "")[:MAX_NAME], sent.model[:MAX_NAME], self.error
        entry.mode = "off" if sent.is_off else "shadow" if sent.is_shadow else "cut"
        entry.tokens = int(_sum(bills, "tokens") or 0) + self._helper_spend[0]
        entry.usd = None if (usd := _sum(bills, "usd")) is None else usd + self._helper_spend[1]
        entry.is_estimate = not all(bill.reported for bill in bills)
        if report and sent.reading:
            entry.describe(report)
            entry.usd_saved, entry.keep = report.net_usd_saved, sent.reading.target.kit.budget.keep
        text = None
        if budget.log.text_days and report and (record := sent.undoing.first_record):
            first, found = self._first_request or sent.request, sent.undoing.found
            text = partial(logged.text_of, self._wire, sent.given, first, record, report.expansions, found, said)
        journal.add(budget, entry, text)

    def _as_given(self, reply: Reply) -> Json:
        said = reply.said()
        if not self.splice:
            return said
        calls = [call for call in said["calls"] if call["name"] != EXPAND]
        return said | {"text": self.splice.said or said["text"], "calls": calls}

    def _new_account(self) -> Account:
        return Account(self._budget, self._user, self._gate.on_alert, self._gate.always_counts, self._gate.clock())

    def _prepare(self, fit: Callable[[], bool]) -> bool:
        try:
            if not fit():
                return False
        finally:  # the helper is owed even if the call is refused
            if any(spent := self.outgoing.take_helper_spend()):
                self._charge(self._new_account(), dict(zip(("tokens", "usd"), spent, strict=True)))
                self._helper_spend = self._helper_spend[0] + spent[0], self._helper_spend[1] + spent[1]
        self._account.model = self.outgoing.model
        is_stored = self._account.is_stored
        most = billing.most(self.outgoing) if is_stored and not self.outgoing.is_admitted else {}
        estimate = billing.estimate(self.outgoing) if is_stored else None
        deadline = time.monotonic() + self._gate.patience_s
        while not self._is_ending:
            try:
                self._account.reserve(most, self.outgoing.model, estimate)
                self._was_reserved = True
                break
            except SpendLimitReached as refusal:
                if not refusal.in_flight or time.monotonic() >= deadline:
                    raise
                time.sleep(_POLL_S)
        return True


def _sum(bills: list[Bill], metric: str) -> float | None:
    known = [amount for bill in bills if (amount := bill.amounts.get(metric)) is not None]
    return sum(known) if known else None


@atexit.register
def end_all() -> None:
    """At shutdown: settle the calls that are still open, and write all that is owed."""
    for call in list(_open):
        call.end()
    journal.flush()
    debts.hand_over()
