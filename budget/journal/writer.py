"""Write the log from a thread, so that it never delays or fails a call."""

import atexit
import json
import logging
import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ctxbudget.compressors.cache import Lock

from ..errors import BudgetError, internal_error
from ..report import Report
from ..settings import Budget
from ..spend.account import Account, scale, store_of
from ..spend.store import Counter, Store
from .entry import MAX_NAME, Entry, new_id, plain
from .store import SHELVES, USER_DAYS, Row, Shelf, Totals, Whose, log_of
from .switch import is_off

log = logging.getLogger("ctxbudget")

Text = Callable[[], dict[str, Any]]  # gives a call's text, masked. Its "question" and "reply" can be searched

MAX_TEXT_BYTES = 256_000  # of one call, compressed
CALLS_A_TEXT = 10  # a store keeps the text of a tenth as many calls
_MAX_WAITING, _MAX_WAITING_TEXTS = 20_000, 200
_GATHER_S, _RETRY_S, _PRUNE_S = 0.05, 5, 60
_PRUNE_CALLS = 10_000  # it prunes sooner after this many, so that a burst cannot take the store far past its bound
_SEARCHED_CHARS = 500
_OF_NO_USE = {"spend": {"store"}, "helper": True, "record": True, "ranker": True, "models": True}


class _Waiting(NamedTuple):
    budget: Budget
    entry: Entry
    text: Text | None


@dataclass
class _Batch:
    name: str = field(default_factory=new_id)
    calls: list[_Waiting] = field(default_factory=list)
    spend: dict[Counter, int] = field(default_factory=lambda: defaultdict(int))
    texts: int = 0


class _Writer:
    """For one store."""

    def __init__(self, store: Store) -> None:
        self._store, self.batch = store, _Batch()
        self._failed: _Batch | None = None
        self._writing, self._has_thread = threading.Lock(), False
        self._retry_at = self._prune_at = 0.0
        self._unpruned = 0
        self._described: set[str] = set()  # the deployments whose settings have been written since the last pruning

    def wake(self) -> None:
        """With the module's lock held. Python waits for the thread at exit, even in a worker of a pool."""
        if not self._has_thread and time.monotonic() >= self._retry_at:
            with suppress(RuntimeError):  # at shutdown, when `flush` follows
                threading.Thread(target=self._run, name="ctxbudget-log", daemon=False).start()
                self._has_thread = True

    def _run(self) -> None:
        while True:
            time.sleep(_GATHER_S)
            self.write()
            with _lock:
                if self._failed or not (self.batch.calls or self.batch.spend):
                    self._has_thread = False
                    return

    def write(self) -> None:
        with self._writing:
            try:
                if self._failed:
                    self._write(self._failed, is_again=True)
                with _lock:
                    self._failed, self.batch = self.batch, _Batch()
                self._write(self._failed, is_again=False)
                self._failed, self._retry_at = None, 0.0
            except BudgetError as error:
                if not self._retry_at:
                    log.warning("%s. Calls go on, and up to %d wait to be logged", error, _MAX_WAITING)
                self._retry_at = time.monotonic() + _RETRY_S
            except Exception as error:
                internal_error(error)
                self._failed = None

    def _write(self, batch: _Batch, is_again: bool) -> None:
        if batch.spend:
            self._store.settle(batch.name, batch.spend, once=is_again)
            batch.spend = {}
        if not batch.calls:
            return
        rows: dict[Shelf, list[Row]] = defaultdict(list)
        totals: dict[Whose, Totals] = defaultdict(Totals)
        for budget, entry, text in batch.calls:
            rows["calls"].append(Row(entry.id, entry.words, entry.time + budget.log.days * 86_400, entry.to_bytes()))
            rows["texts"] += filter(None, [text and _text_row(budget, entry, text)])
            if entry.tokens:
                usd, saved = (round((amount or 0) * scale("usd")) for amount in (entry.usd, entry.usd_saved))
                whose = Whose(entry.day, plain(entry.deployment), plain(entry.user))
                totals[whose] = totals[whose].plus(Totals(1, entry.tokens, usd, saved))
        budgets = {budget.deployment: budget for budget, _, _ in batch.calls}
        rows["budgets"] = [_budget_row(budget) for name, budget in budgets.items() if name not in self._described]
        log_of(self._store).put(batch.name, rows, totals)
        self._described |= budgets.keys()
        self._unpruned += len(batch.calls)
        if time.monotonic() >= self._prune_at or self._unpruned >= _PRUNE_CALLS:
            self._prune_at, self._described, self._unpruned = time.monotonic() + _PRUNE_S, set(), 0
            prune(self._store, min(filter(None, (budget.log.max_calls for budget in budgets.values())), default=None))


_writers: dict[Store, _Writer] = {}
_lock = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_writers.clear)  # the parent writes what was waiting


def add(budget: Budget, entry: Entry, text: Text | None = None) -> None:
    """If too much is waiting for the store, first the text is dropped, and then the entry."""
    with _lock:
        if len((batch := (writer := _writer(budget)).batch).calls) < _MAX_WAITING:
            batch.texts += bool(text)
            batch.calls.append(_Waiting(budget, entry, text if batch.texts <= _MAX_WAITING_TEXTS else None))
        writer.wake()


def add_spend(budget: Budget, additions: Mapping[Counter, int]) -> None:
    """For a budget with no limit and no store of its own, whose calls need not wait for the ledger."""
    with _lock:
        for counter, amount in additions.items():
            _writer(budget).batch.spend[counter] += amount
        _writer(budget).wake()


def note_cut(budget: Budget, way: str, report: Report) -> Report:
    """For a way in that shortens text and never sees a model. Returns the report with its id."""
    entry = Entry(new_id(), budget.deployment[:MAX_NAME], Account(budget, None).periods["day"], api=way)
    if budget.log.days:
        entry.describe(report)
        entry.mode, entry.keep = "off" if is_off(budget) else "shadow" if report.shadow else "cut", budget.keep
        add(budget, entry)
    return replace(report, id=entry.id)


@atexit.register
def flush() -> None:
    for writer in list(_writers.values()):
        writer.write()


def prune(store: Store, most_calls: int | None) -> None:
    logged = log_of(store)
    most = most_calls or logged.usual_calls
    for shelf in SHELVES:
        while logged.prune(shelf, max(1, most // CALLS_A_TEXT) if shelf == "texts" else most):
            pass


def _writer(budget: Budget) -> _Writer:
    store = store_of(budget)
    return _writers.get(store) or _writers.setdefault(store, _Writer(store))


def _text_row(budget: Budget, entry: Entry, text: Text) -> Row | None:
    try:
        said = text()
    except Exception as error:
        internal_error(error)
        return None
    words = plain(" ".join(str(said.get(key) or "")[:_SEARCHED_CHARS] for key in ("question", "reply"))).lower()
    if len(data := zlib.compress(json.dumps(said, default=str).encode(), 3)) > MAX_TEXT_BYTES:
        ends = {key: str(said.get(key) or "")[: 20 * _SEARCHED_CHARS] for key in ("question", "reply")}
        data = zlib.compress(json.dumps(ends).encode())
    return Row(entry.id, entry.words + words, entry.time + min(budget.log.text_days, budget.log.days) * 86_400, data)


def _budget_row(budget: Budget) -> Row:
    """So that a console knows the limits and settings of a budget that was made in code."""
    settings = budget.model_dump(mode="json", exclude=_OF_NO_USE, exclude_defaults=True)  # type: ignore[arg-type]
    settings |= {"ranker": budget.ranker} if isinstance(budget.ranker, str) else {}
    return Row(plain(budget.deployment), "", time.time() + USER_DAYS * 86_400, json.dumps(settings).encode())
