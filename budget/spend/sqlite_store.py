"""The default store: one file, safe across the processes of a host."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..errors import StoreUnavailable
from .store import VERSION, Claim, Counter, Refusal, refusal

_SCHEMA = (
    "CREATE TABLE counters (period TEXT, name TEXT, spent INTEGER NOT NULL, PRIMARY KEY (period, name)) WITHOUT ROWID",
    "CREATE TABLE holds (hold TEXT, period TEXT, name TEXT, amount INTEGER NOT NULL, expires REAL NOT NULL)",
    f"PRAGMA user_version = {VERSION}",
)
_WAIT_S = 10


_lock = threading.Lock()
_connections: dict[Path, sqlite3.Connection] = {}


def _close_all() -> None:
    """SQLite's locks go wrong in a child that inherits an open connection, so none is open across a fork."""
    _lock.acquire()
    while _connections:
        _connections.popitem()[1].close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_all, after_in_parent=_lock.release, after_in_child=_lock.release)


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path

    def reserve(self, hold: str, claims: Sequence[Claim], lifetime_s: float) -> Refusal | None:
        with self._transaction("IMMEDIATE") as db:
            now = time.time()
            db.execute("DELETE FROM holds WHERE hold = ? OR expires < ?", (hold, now))
            query = "SELECT coalesce(sum(amount), 0) FROM holds WHERE period = ? AND name = ?"
            held = [db.execute(query, claim.counter).fetchone()[0] for claim in claims]
            refused = refusal(claims, _spent(db, [claim.counter for claim in claims]), held)
            rows = [(hold, *claim.counter, claim.amount, now + lifetime_s) for claim in claims if not refused]
            db.executemany("INSERT INTO holds VALUES (?, ?, ?, ?, ?)", rows)
            return refused

    def settle(self, hold: str, amounts: Mapping[Counter, int]) -> list[int]:
        add = "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET spent = spent + excluded.spent"
        with self._transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM holds WHERE hold = ?", (hold,))
            db.executemany(add, [(*counter, amount) for counter, amount in amounts.items()])
            return _spent(db, list(amounts))

    def spent(self, counters: Sequence[Counter]) -> list[int]:
        with self._transaction("DEFERRED") as db:
            return _spent(db, counters)

    def period(self, period: str) -> dict[str, int]:
        with self._transaction("DEFERRED") as db:
            return dict(db.execute("SELECT name, spent FROM counters WHERE period = ?", (period,)))

    def reset(self, counters: Sequence[Counter]) -> None:
        with self._transaction("IMMEDIATE") as db:
            db.executemany("DELETE FROM counters WHERE period = ? AND name = ?", counters)

    @contextmanager
    def _transaction(self, mode: str) -> Iterator[sqlite3.Connection]:
        try:
            with _lock, self._connection() as db:
                db.execute(f"BEGIN {mode}")
                yield db
        except (sqlite3.Error, OSError) as error:
            advice = "spend.store or CTXBUDGET_HOME names another place"
            raise StoreUnavailable(f"cannot use the spend store {self._path}: {error}; {advice}") from None

    def _connection(self) -> sqlite3.Connection:
        if self._path not in _connections:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            db = sqlite3.connect(self._path, _WAIT_S, isolation_level=None, check_same_thread=False)
            _write_ahead(db)
            with db:
                db.execute("BEGIN IMMEDIATE")
                (version,) = db.execute("PRAGMA user_version").fetchone()
                for statement in () if version else _SCHEMA:
                    db.execute(statement)
            if version > VERSION:
                raise sqlite3.DatabaseError(f"it is version {version}, from a newer ctxbudget")
            _connections[self._path] = db
        return _connections[self._path]


def _write_ahead(db: sqlite3.Connection) -> None:
    """A commit then survives the death of its process without waiting for the disk."""
    deadline = time.monotonic() + _WAIT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA synchronous = NORMAL")
            return
        except sqlite3.OperationalError as error:  # this pragma does not wait for a lock by itself
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _spent(db: sqlite3.Connection, counters: Sequence[Counter]) -> list[int]:
    query = "SELECT coalesce(sum(spent), 0) FROM counters WHERE period = ? AND name = ?"
    return [db.execute(query, counter).fetchone()[0] for counter in counters]
