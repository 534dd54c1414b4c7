"""Spend that its store could not take. It is filed at once, and written when the store returns, by any process."""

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
from dataclasses import dataclass
from pathlib import Path

from ctxbudget.compressors.cache import Lock

from ..errors import StoreUnavailable
from .store import Counter, Store, as_rows, from_rows, home

log = logging.getLogger("ctxbudget")

VERSION = 2  # of the files. In version 1 a debt has no third field
_RETRY_S = 0.5


@dataclass
class Debt:
    hold: str
    additions: Mapping[Counter, int]
    on_paid: Callable[[Mapping[Counter, int], Mapping[Counter, int]], None] | None = None  # with the new totals
    revisable_as: str = ""
    file: Path | None = None  # it is deleted only once all its debts are paid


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
    if not is_down and not are_owed(store):
        try:
            return _write(store, debt, once=False)
        except StoreUnavailable as error:
            log.error("%s. The spend is kept until it is back", error)
    _file(store, debt)
    _owe(store, [debt])


def are_owed(store: Store) -> bool:
    return bool(_book(store).debts)


def pay(store: Store, wait: bool = False) -> None:
    """Write what is owed, up to the first failure. Without `wait`, not if another thread is at it."""
    book = _book(store)
    if book.debts and book.paying.acquire(wait):
        try:
            while book.debts:
                _write(store, debt := book.debts[0], once=True)
                if debt.file and not any(other.file == debt.file for other in book.debts[1:2]):
                    with suppress(OSError):
                        debt.file.unlink()
                del book.debts[0]
        except StoreUnavailable:
            for debt in [debt for debt in book.debts if not debt.file][:100]:  # the disk may have room again
                _file(store, debt)
        finally:
            book.paying.release()


@atexit.register
def hand_over() -> None:
    """A last try, at shutdown."""
    for store, book in list(_books.items()):
        pay(store, wait=True)
        if unfiled := sum(not (debt.file or _file(store, debt)) for debt in list(book.debts)):
            log.error("cannot write to %s, so %d calls will be charged by their estimates", _folder(store), unfiled)
        elif book.debts:
            log.error("the spend store is down; the next start writes what is in %s", _folder(store))


def take_over(store: Store) -> None:
    """The debts that other processes have filed. Several may pay the same one, and it counts once."""
    known = {debt.file for debt in list(_book(store).debts)}
    for path in set(_folder(store).glob("*.json")) - known:
        with suppress(OSError, ValueError):
            if (left := json.loads(path.read_bytes()))["version"] <= VERSION:
                _owe(
                    store, [Debt(hold, from_rows(rows), None, "".join(key), path) for hold, rows, *key in left["debts"]]
                )
    pay(store)


def _folder(store: Store) -> Path:
    return home() / "owed" / hashlib.sha256(store.place.encode(errors="replace")).hexdigest()[:16]


def _file(store: Store, debt: Debt) -> Path | None:
    path = _folder(store) / f"{uuid.uuid4().hex}.part"
    rows = [[debt.hold, as_rows(debt.additions), debt.revisable_as]]
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": VERSION, "debts": rows}))
        debt.file = path.rename(path.with_suffix(".json"))
    except OSError:
        with suppress(OSError):
            path.unlink()
    return debt.file


def _book(store: Store) -> _Book:
    return _books.get(store) or _books.setdefault(store, _Book())


def _write(store: Store, debt: Debt, once: bool) -> None:
    totals = store.settle(debt.hold, debt.additions, once, debt.revisable_as)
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
