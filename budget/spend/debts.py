"""Spend that its store could not take. It is written when the store returns, by this process or by the next."""

import atexit
import hashlib
import json
import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ctxbudget.compressors.cache import Lock

from ..errors import StoreUnavailable
from .store import VERSION, Counter, Store, home

log = logging.getLogger("ctxbudget")

_RETRY_S = 0.5


class Debt(NamedTuple):
    hold: str
    additions: Mapping[Counter, int]
    on_paid: Callable[[Mapping[Counter, int], Mapping[Counter, int]], None] | None = None  # with the new totals


class _Book:
    """What is owed to one store, oldest first."""

    def __init__(self) -> None:
        self.debts: list[Debt] = []
        self.paying = threading.Lock()
        self.has_thread = False


_books: dict[Store, _Book] = {}
_lock = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_books.clear)  # the parent pays


def settle(store: Store, debt: Debt, is_down: bool = False) -> None:
    """Never raises, and does not wait for a store that is known to be down."""
    if not is_down and not _book(store).debts:
        try:
            return _write(store, debt)
        except StoreUnavailable as error:
            log.error("%s. The spend is kept until it is back", error)
    _owe(store, [debt])


def pay(store: Store, wait: bool = False) -> None:
    """Write what is owed, up to the first failure. Without `wait`, not if another thread is at it."""
    book = _book(store)
    if book.debts and book.paying.acquire(wait):
        try:
            while book.debts:
                _write(store, book.debts[0])
                del book.debts[0]
        except StoreUnavailable:
            pass
        finally:
            book.paying.release()


@atexit.register
def hand_over() -> None:
    """At shutdown. What still cannot be written goes to a file."""
    for store, book in list(_books.items()):
        pay(store, wait=True)
        with book.paying, _lock:
            debts, book.debts = book.debts, []
        if rows := [[debt.hold, [[*counter, n] for counter, n in debt.additions.items()]] for debt in debts]:
            path = _folder(store) / f"{uuid.uuid4().hex}.part"
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                path.write_text(json.dumps({"version": VERSION, "debts": rows}))
                log.error("the spend store is down; the next start writes %s", path.rename(path.with_suffix(".json")))
            except OSError as error:
                log.error("the spend of %d calls is lost: cannot write %s: %s", len(rows), path, error.strerror)


def take_over(store: Store) -> None:
    """The debts that earlier processes left. Of several that start at once, the one that deletes a file has it."""
    for path in _folder(store).glob("*.json"):
        with suppress(OSError, ValueError):
            if (left := json.loads(path.read_bytes()))["version"] <= VERSION:
                debts = [Debt(hold, {Counter(when, name): n for when, name, n in rows}) for hold, rows in left["debts"]]
                path.unlink()
                _owe(store, debts)
    pay(store)


def _folder(store: Store) -> Path:
    return home() / "owed" / hashlib.sha256(store.place.encode(errors="replace")).hexdigest()[:16]


def _book(store: Store) -> _Book:
    return _books.get(store) or _books.setdefault(store, _Book())


def _write(store: Store, debt: Debt) -> None:
    totals = store.settle(debt.hold, debt.additions)
    if debt.on_paid:
        debt.on_paid(debt.additions, dict(zip(debt.additions, totals, strict=True)))


def _owe(store: Store, debts: list[Debt]) -> None:
    with _lock:
        (book := _book(store)).debts += debts
        if not book.has_thread:
            book.has_thread = True
            with suppress(RuntimeError):  # at shutdown, when `hand_over` follows
                threading.Thread(target=_keep_trying, args=(store, book), daemon=True).start()


def _keep_trying(store: Store, book: _Book) -> None:
    while True:
        time.sleep(_RETRY_S)
        pay(store)
        with _lock:
            if not book.debts:
                book.has_thread = False
                return
