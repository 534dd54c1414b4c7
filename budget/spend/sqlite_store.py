"""The default store: one file, safe across the processes of a host."""

import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .sqlite_file import WAIT_S, File
from .store import (
    OF_NO_USER,
    REVISABLE_S,
    Counter,
    Earmark,
    Estimate,
    Refusal,
    as_rows,
    by_deployment,
    from_rows,
    refusal,
)

_LEDGER = (
    (
        "CREATE TABLE counters (period TEXT, name TEXT, spent INTEGER NOT NULL, PRIMARY KEY (period, name))"
        " WITHOUT ROWID",
        "CREATE TABLE holds (hold TEXT, period TEXT, name TEXT, amount INTEGER NOT NULL, expires REAL NOT NULL)",
    ),
    (
        "CREATE TABLE estimates (hold TEXT PRIMARY KEY, owner TEXT, amounts TEXT, expires REAL) WITHOUT ROWID",
        # The amounts that a hold is charged for now, or NULL once it has been settled for good.
        "CREATE TABLE charged (hold TEXT PRIMARY KEY, amounts TEXT, expires REAL) WITHOUT ROWID",
    ),
)
_MARKS = (
    (
        "CREATE TABLE marks (mark TEXT PRIMARY KEY, expires REAL NOT NULL) WITHOUT ROWID",
        "CREATE INDEX by_expiry ON marks (expires)",
    ),
)
_SETTLE_WAIT_S = 0.5  # a reply is waiting, and the amounts can be written later


class SqliteStore:
    """The marks have a file of their own beside the ledger, which is made when the first is noted."""

    def __init__(self, path: Path) -> None:
        self.place, self.owners = str(path), path.with_name(f"{path.name}.owners")
        self._ledger, self._marks = File(path, _LEDGER), File(path.with_name(f"{path.name}.marks"), _MARKS)

    def reserve(
        self, hold: str, claims: Sequence[Earmark], lifetime_s: float, estimate: Estimate | None = None
    ) -> Refusal | None:
        with self._ledger.transaction("IMMEDIATE", WAIT_S if claims else _SETTLE_WAIT_S) as db:
            now = time.time()
            _release(db, hold)
            db.execute("DELETE FROM holds WHERE expires < ?", (now,))
            query = "SELECT coalesce(sum(amount), 0) FROM holds WHERE period = ? AND name = ?"
            held = [db.execute(query, claim.counter).fetchone()[0] for claim in claims]
            refused = refusal(claims, _spent(db, [claim.counter for claim in claims]), held)
            rows = [(hold, *claim.counter, claim.amount, now + lifetime_s) for claim in claims if not refused]
            db.executemany("INSERT INTO holds VALUES (?, ?, ?, ?, ?)", rows)
            if estimate and not refused:
                row = hold, estimate.owner, json.dumps(as_rows(estimate.amounts)), now + lifetime_s
                db.execute("INSERT INTO estimates VALUES (?, ?, ?, ?)", row)
            return refused

    def settle(
        self, hold: str, amounts: Mapping[Counter, int], once: bool = False, revisable_as: str = ""
    ) -> list[int]:
        with self._ledger.transaction("IMMEDIATE", _SETTLE_WAIT_S) as db:
            _release(db, hold)
            charged = db.execute("SELECT amounts FROM charged WHERE hold = ?", (hold,)).fetchone()
            if charged and charged[0]:
                _add(db, {counter: -amount for counter, amount in from_rows(json.loads(charged[0])).items()})
            if not charged or charged[0]:
                _add(db, amounts)
                if revisable_as:
                    _note_charge(db, revisable_as, json.dumps(as_rows(amounts)))
            if once or charged:
                _note_charge(db, hold, None)
            return _spent(db, list(amounts))

    def forfeit(self, owners: Sequence[str]) -> None:
        with self._ledger.transaction("IMMEDIATE", _SETTLE_WAIT_S) as db:
            db.execute("DELETE FROM charged WHERE expires < ?", (now := time.time(),))
            for hold, owner, amounts, expires in db.execute("SELECT * FROM estimates").fetchall():
                if owner in owners or expires < now:
                    _release(db, hold)
                    if not db.execute("SELECT 1 FROM charged WHERE hold = ?", (hold,)).fetchone():
                        _add(db, from_rows(json.loads(amounts)))
                        _note_charge(db, hold, amounts)

    def charged_for_now(self, hold: str) -> dict[Counter, int]:
        with self._ledger.transaction("DEFERRED") as db:
            charged = db.execute("SELECT amounts FROM charged WHERE hold = ?", (hold,)).fetchone()
            return from_rows(json.loads(charged[0])) if charged and charged[0] else {}

    def spent(self, counters: Sequence[Counter]) -> list[int]:
        with self._ledger.transaction("DEFERRED") as db:
            return _spent(db, counters)

    def period(self, period: str) -> dict[str, int]:
        with self._ledger.transaction("DEFERRED", _SETTLE_WAIT_S) as db:
            return dict(db.execute("SELECT name, spent FROM counters WHERE period = ?", (period,)))

    def totals(self, period: str) -> dict[tuple[str, str], int]:
        query = "SELECT name, spent FROM counters WHERE period = ? AND instr(name, ?)"
        with self._ledger.transaction("DEFERRED") as db:
            return by_deployment(db.execute(query, (period, OF_NO_USER)))

    def reset(self, counters: Sequence[Counter]) -> None:
        with self._ledger.transaction("IMMEDIATE") as db:
            db.executemany("DELETE FROM counters WHERE period = ? AND name = ?", counters)

    def note(self, marks: Sequence[str], lifetime_s: int) -> None:
        with self._marks.transaction("IMMEDIATE") as db:
            db.execute("DELETE FROM marks WHERE expires < ?", (now := time.time(),))
            db.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?)", [(mark, now + lifetime_s) for mark in marks])

    def noted(self, marks: Sequence[str]) -> list[bool]:
        query = "SELECT 1 FROM marks WHERE mark = ? AND expires >= ?"
        with self._marks.transaction("DEFERRED") as db:
            return [bool(db.execute(query, (mark, time.time())).fetchone()) for mark in marks]


def _release(db: sqlite3.Connection, hold: str) -> None:
    db.execute("DELETE FROM holds WHERE hold = ?", (hold,))
    db.execute("DELETE FROM estimates WHERE hold = ?", (hold,))


def _add(db: sqlite3.Connection, amounts: Mapping[Counter, int]) -> None:
    add = "INSERT INTO counters VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET spent = spent + excluded.spent"
    db.executemany(add, [(*counter, amount) for counter, amount in amounts.items()])


def _note_charge(db: sqlite3.Connection, hold: str, amounts: str | None) -> None:
    db.execute("INSERT OR REPLACE INTO charged VALUES (?, ?, ?)", (hold, amounts, time.time() + REVISABLE_S))


def _spent(db: sqlite3.Connection, counters: Sequence[Counter]) -> list[int]:
    query = "SELECT coalesce(sum(spent), 0) FROM counters WHERE period = ? AND name = ?"
    return [db.execute(query, counter).fetchone()[0] for counter in counters]
