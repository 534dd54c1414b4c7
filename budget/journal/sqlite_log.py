"""The log in a SQLite file beside the ledger, so that a search never holds up a reservation."""

import time
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from pathlib import Path

from ..spend.sqlite_file import File
from .store import SHELVES, USER_DAYS, Row, Shelf, Totals, Whose

# A shelf's words stand apart from its data, so that a search reads little.
_SCHEMA = (
    (
        *(f"CREATE TABLE {shelf} (id TEXT PRIMARY KEY, words TEXT, expires REAL) WITHOUT ROWID" for shelf in SHELVES),
        *(f"CREATE INDEX {shelf}_by_expiry ON {shelf} (expires)" for shelf in SHELVES),
        *(f"CREATE TABLE {shelf}_data (id TEXT PRIMARY KEY, data BLOB)" for shelf in SHELVES),
        "CREATE TABLE users (day TEXT, deployment TEXT, user TEXT, calls INTEGER, tokens INTEGER, usd INTEGER,"
        " usd_saved INTEGER, PRIMARY KEY (deployment, day, user)) WITHOUT ROWID",
        "CREATE INDEX users_by_day ON users (day)",
    ),
)
_SCANNED, _PRUNED = 200_000, 5000  # rows at a time
_ADD = (
    "INSERT INTO users VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET calls = calls + excluded.calls,"
    " tokens = tokens + excluded.tokens, usd = usd + excluded.usd, usd_saved = usd_saved + excluded.usd_saved"
)


class SqliteLog:
    usual_calls = 1_000_000

    def __init__(self, path: Path) -> None:
        self._file = File(path, _SCHEMA, is_private=True)

    def put(self, batch: str, rows: Mapping[Shelf, Sequence[Row]], totals: Mapping[Whose, Totals]) -> None:
        with self._file.transaction("IMMEDIATE") as db:
            for shelf, listed in rows.items():
                db.executemany(f"INSERT OR REPLACE INTO {shelf} VALUES (?, ?, ?)", [row[:3] for row in listed])
                db.executemany(f"INSERT OR REPLACE INTO {shelf}_data VALUES (?, ?)", [row[::3] for row in listed])
            db.executemany(_ADD, [(*whose, *amounts) for whose, amounts in totals.items()])

    def get(self, shelf: Shelf, ids: Sequence[str]) -> list[bytes | None]:
        query = f"SELECT data FROM {shelf} JOIN {shelf}_data USING (id) WHERE id = ? AND expires > ?"
        with self._file.transaction("DEFERRED") as db:
            return [(db.execute(query, (one, time.time())).fetchone() or [None])[0] for one in ids]

    def scan(self, shelf: Shelf, below: str, lowest: str, needles: Sequence[str], most: int) -> tuple[list[str], str]:
        rows = f"SELECT id FROM {shelf} WHERE id < ? AND id >= ?"
        matching = f"{rows} AND +expires > ?{' AND instr(words, ?)' * len(needles)} ORDER BY id DESC LIMIT ?"
        with self._file.transaction("DEFERRED") as db:
            end = db.execute(f"{rows} ORDER BY id DESC LIMIT 1 OFFSET ?", (below, lowest, _SCANNED)).fetchone()
            found = [
                one for (one,) in db.execute(matching, (below, end[0] if end else lowest, time.time(), *needles, most))
            ]
        return found, found[-1] if len(found) == most else end[0] if end else ""

    def prune(self, shelf: Shelf, most: int) -> bool:
        with self._file.transaction("IMMEDIATE") as db:
            ids = db.execute(f"SELECT id FROM {shelf} WHERE expires < ? LIMIT ?", (time.time(), _PRUNED)).fetchall()
            ids = (
                ids
                or db.execute(f"SELECT id FROM {shelf} ORDER BY id DESC LIMIT ? OFFSET ?", (_PRUNED, most)).fetchall()
            )
            for table in (shelf, f"{shelf}_data"):
                db.executemany(f"DELETE FROM {table} WHERE id = ?", ids)
            db.execute("DELETE FROM users WHERE day < ?", (str(date.today() - timedelta(USER_DAYS)),))
        if ids and shelf == "texts":
            self._file.checkpoint()  # or the deleted text would stay in the write-ahead log
        return bool(ids)

    def users(self, days: Sequence[str], deployment: str, most: int) -> list[tuple[str, Totals]]:
        query = (
            "SELECT user, sum(calls), sum(tokens), sum(usd), sum(usd_saved) FROM users"
            " WHERE deployment = ? AND day BETWEEN ? AND ? GROUP BY user ORDER BY 4 DESC, 3 DESC LIMIT ?"
        )
        with self._file.transaction("DEFERRED") as db:
            return [(user, Totals(*sums)) for user, *sums in db.execute(query, (deployment, days[0], days[-1], most))]
