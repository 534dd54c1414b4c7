"""One call's dealings with the store: look, reserve, settle."""

import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from zoneinfo import ZoneInfo

from ..errors import BudgetError, SpendLimitReached, StoreUnavailable
from ..settings import Budget
from . import debts, recovery
from .store import Counter, Earmark, Estimate, Store, home

log = logging.getLogger("ctxbudget")

Amounts = dict[str, float | None]  # by metric; None for dollars where there is no price

ALERT_AT, NEARLY_SPENT = 0.8, 0.95
BY_MODEL = ":models"  # after a day, it names the period whose counters have a model in the place of a user
_SOON_S = 1.0


@dataclass(frozen=True)
class Alert:
    """Spend has just passed 80% of a limit."""

    deployment: str
    user: str | None
    limit: str  # the setting, such as "usd_per_day"
    spent: float
    allowed: float


@dataclass(frozen=True)
class Limit:
    user: str | None
    metric: str
    span: str  # "day" or "month"
    allowed: float

    @property
    def name(self) -> str:
        return f"{self.metric}_per_{self.span}"


def scale(metric: str) -> int:
    """Dollars are stored in billionths."""
    return 10**9 if metric.startswith("usd") else 1


def store_of(budget: Budget) -> Store:
    return _store_at(budget.spend.store or str(home() / "spend.sqlite3"))


def revise(budget: Budget, name: str, amounts: Amounts) -> None:
    """Put the real amounts in place of those that were charged for now under this name, in the same counters."""
    with suppress(StoreUnavailable):  # the charge stands, and the next look at the reply revises it
        debts.pay(store := store_of(budget))
        if charged := store.charged_for_now(name):
            metrics = {counter: json.loads(counter.name)[-1] for counter in charged}
            real = {c: round(amount * scale(m)) for c, m in metrics.items() if (amount := amounts.get(m)) is not None}
            store.settle(name, charged | real, once=True)


@cache
def _store_at(place: str) -> Store:
    if place.startswith(("redis:", "rediss:", "valkey:", "valkeys:", "unix:")):
        from .redis_store import RedisStore

        return RedisStore(place)
    if "://" in place and not place.startswith("sqlite:///"):
        raise BudgetError("spend.store must be a file's path, or a URL that begins with redis:// or rediss://")
    from .sqlite_store import SqliteStore

    return SqliteStore(Path(os.path.expanduser(place.removeprefix("sqlite:///"))).absolute())


class Account:
    """It is settled once. A call counts towards the day and month in which it began."""

    def __init__(
        self,
        budget: Budget,
        user: str | None,
        on_alert: Callable[[Alert], object] | None = None,
        always_stored: bool = False,
        now: float | None = None,
    ) -> None:
        self._budget, self._on_alert, self._hold = budget, on_alert, uuid.uuid4().hex
        self._may_hold = self._is_down = False
        self.model = ""  # for the totals by model
        zone = budget.spend.time_zone
        self._now = datetime.fromtimestamp(now or time.time(), UTC if zone == "UTC" else ZoneInfo(zone))
        self.periods = {"day": f"{self._now:%Y-%m-%d}", "month": f"{self._now:%Y-%m}"}
        # Calls that name no user share one allowance, so that leaving the name out gains nothing.
        has_user_limits = any(allowed is not None for _, allowed in budget.per_user)
        self._users = [None, (user or "")[:200]] if has_user_limits else [None]
        self.limits = list(self._limits())
        self.is_stored = bool(always_stored or self.limits or budget.spend.store)
        if self.is_stored:
            store_of(budget)  # a mistake in its name must show before anything is spent

    def _limits(self) -> Iterator[Limit]:
        for user in self._users:
            for name, _ in self._budget.per_user:
                if (allowed := getattr(self._budget if user is None else self._budget.per_user, name)) is not None:
                    metric, _, span = name.partition("_per_")
                    yield Limit(user, metric, span, allowed)

    def counter(self, user: str | None, metric: str, span: str) -> Counter:
        return Counter(self.periods[span], json.dumps([self._budget.deployment, user, metric]))

    def share_spent(self, *metrics: str) -> float:
        """Of the limit that is nearest. Raises SpendLimitReached if nothing at all is left."""
        limits = [limit for limit in self.limits if limit.metric in metrics]
        try:
            totals = self._store().spent([self._counter(limit) for limit in limits]) if limits else []
        except StoreUnavailable as error:
            self._store_is_down(error)
            return 0.0
        shares = [0.0]
        for limit, total in zip(limits, totals, strict=True):
            if total >= limit.allowed * scale(limit.metric):
                raise self._reached(limit, total, None, in_flight=False)
            shares.append(total / (limit.allowed * scale(limit.metric)))
        return max(shares)

    def reserve(self, amounts: Amounts, model: str = "", estimate: Amounts | None = None) -> None:
        """`estimate` is what the call is charged if this process dies before it has settled."""
        limits = [limit for limit in self.limits if limit.metric in amounts]
        claims = []
        for limit in limits:
            if (amount := amounts[limit.metric]) is None:
                raise BudgetError(
                    f"{limit.name} is set, but {model!r} has no known price; "
                    "set prices.input_usd_per_million_tokens and prices.output_usd_per_million_tokens"
                )
            unit = scale(limit.metric)
            wanted, allowed = min(round(amount * unit), 2**50), min(round(limit.allowed * unit), 2**62)
            claims.append(Earmark(self._counter(limit), wanted, allowed))
        if not claims and not (estimate and self.is_stored and not debts.are_owed(store_of(self._budget))):
            return None
        self._may_hold, store = True, store_of(self._budget)  # even after an error, as only the answer may be lost
        owned = Estimate(recovery.owner(store), self.additions(estimate)) if estimate else None
        try:
            recovery.recover(store)
            refused = store.reserve(self._hold, claims, self._budget.spend.reservation_s, owned)
            if refused and refused.in_flight and recovery.recover(store, _SOON_S):  # those calls may be dead
                refused = store.reserve(self._hold, claims, self._budget.spend.reservation_s, owned)
        except StoreUnavailable as error:
            self._is_down = True
            return self._store_is_down(error) if claims else None
        self._may_hold = not refused
        if refused:
            limit = limits[refused.claim]
            raise self._reached(limit, refused.spent, amounts[limit.metric], refused.in_flight)

    def settle(self, amounts: Amounts, revisable_as: str = "") -> None:
        """Release the reservation and add what was spent. This never raises: the caller has paid for its reply."""
        if self.is_stored and (self._may_hold or any(amounts.values())):
            debt = debts.Debt(self._hold, self.additions(amounts, bool(revisable_as)), self._settled, revisable_as)
            debts.settle(store_of(self._budget), debt, self._is_down)

    def additions(self, amounts: Amounts, with_zeros: bool = False) -> dict[Counter, int]:
        additions: dict[Counter, int] = {}
        for metric, amount in amounts.items():
            if amount or with_zeros:
                counters = [self.counter(user, metric, span) for user in self._users for span in self.periods]
                of_model = json.dumps([self._budget.deployment, self.model[:200], metric])
                counters += [Counter(self.periods["day"] + BY_MODEL, of_model)] * bool(self.model)
                additions |= dict.fromkeys(counters, min(round((amount or 0) * scale(metric)), 2**50))
        return additions

    def _store(self) -> Store:
        """With all that this process owes written to it, so that limits count that too."""
        recovery.recover(store := store_of(self._budget))
        debts.pay(store)
        return store

    def _settled(self, additions: Mapping[Counter, int], totals: Mapping[Counter, int]) -> None:
        for limit in self.limits:
            counter, unit = self._counter(limit), scale(limit.metric)
            mark = ALERT_AT * limit.allowed * unit
            if counter in totals and totals[counter] - additions[counter] < mark <= totals[counter]:
                self._alert(limit, totals[counter] / unit)

    def _counter(self, limit: Limit) -> Counter:
        return self.counter(limit.user, limit.metric, limit.span)

    def _store_is_down(self, error: StoreUnavailable) -> None:
        self._is_down = True
        if self._budget.spend.when_store_is_down == "refuse":
            raise error
        log.error("%s. The call goes on unchecked", error)

    def _alert(self, limit: Limit, spent: float) -> None:
        name, whose = self._budget.deployment, "" if limit.user is None else f", user {limit.user!r}"
        log.warning("deployment %r%s has used %.10g of its %s of %.10g", name, whose, spent, limit.name, limit.allowed)
        try:
            if self._on_alert:
                self._on_alert(Alert(name, limit.user, limit.name, spent, limit.allowed))
        except Exception:
            log.exception("on_alert failed; the call goes on")

    def _reached(self, limit: Limit, spent: int, wanted: float | None, in_flight: bool) -> SpendLimitReached:
        start = self._now.replace(hour=0, minute=0, second=0, microsecond=0)
        reset = start + timedelta(1) if limit.span == "day" else (start.replace(day=1) + timedelta(32)).replace(day=1)
        name = limit.name if limit.user is None else f"per_user.{limit.name}"
        message = f"deployment {self._budget.deployment!r} has used {spent / scale(limit.metric):.10g}"
        message += f" of its {name} of {limit.allowed:.10g}"
        message += "" if wanted is None else f", and this call may take {wanted:.6g}"
        if (wanted or 0) > limit.allowed:
            message += "; that is more than the whole limit, so shorten the request or lower its max_tokens"
        else:
            message += "; calls in flight hold the rest" if in_flight else f"; it resets at {reset:%Y-%m-%d %H:%M %Z}"
        wait_s = _SOON_S if in_flight else reset.timestamp() - self._now.timestamp()
        return SpendLimitReached(message, name, in_flight, wait_s)
