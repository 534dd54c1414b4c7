"""A SQLite file that threads, forks and the processes of a host can share, and that upgrades itself."""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import StoreUnavailable

Schema = Sequence[Sequence[str]]  # the statements that lead to each version

WAIT_S = 10

_files: list["File"] = []
_forking = threading.Lock()


def _before_fork() -> None:
    """SQLite's locks go wrong in a child that inherits an open connection, so none is open across a fork."""
    _forking.acquire()
    for file in _files:
        file.lock.acquire()
        file.close()


def _after_fork() -> None:
    for file in _files:
        file.lock.release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)


class File:
    def __init__(self, path: Path, schema: Schema, is_private: bool = False) -> None:
        """Only its owner can read a private file, and what is deleted from it is overwritten."""
        self._path, self._schema, self._is_private = path, schema, is_private
        self._db: sqlite3.Connection | None = None
        self.lock = threading.Lock()
        with _forking:
            _files.append(self)

    @contextmanager
    def transaction(self, mode: str, wait_s: float = WAIT_S) -> Iterator[sqlite3.Connection]:
        """Another process's lock is waited for outside ours, so that threads wait side by side and not in turn."""
        deadline, pause = time.monotonic() + wait_s, 0.001
        try:
            while True:
                with self.lock:
                    if db := self._begun(mode, deadline):
                        with db:
                            yield db
                        return
                time.sleep(pause := min(1.5 * pause, 0.03))
        except (sqlite3.Error, OSError) as error:
            advice = "spend.store or CTXBUDGET_HOME names another place"
            raise StoreUnavailable(f"cannot use the spend store {self._path}: {error}; {advice}") from None

    def checkpoint(self) -> None:
        with self.lock, suppress(sqlite3.Error):
            if self._db:
                self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _begun(self, mode: str, deadline: float) -> sqlite3.Connection | None:
        """None while the file is locked and there is time left."""
        try:
            self._db = self._db or self._connect()
            self._db.execute(f"BEGIN {mode}")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 255 != sqlite3.SQLITE_BUSY or time.monotonic() >= deadline:
                raise
            return None
        return self._db

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self._is_private and not self._path.exists():
            self._path.touch(0o600)
        db = sqlite3.connect(self._path, 0, isolation_level=None, check_same_thread=False)
        try:
            db.execute("PRAGMA journal_mode = WAL")  # a commit then outlives its process without waiting for the disk
            db.execute("PRAGMA synchronous = NORMAL")
            db.execute(f"PRAGMA secure_delete = {int(self._is_private)}")
            if _version(db) < len(self._schema):
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    for version, statements in list(enumerate(self._schema, 1))[_version(db) :]:
                        for statement in (*statements, f"PRAGMA user_version = {version}"):
                            db.execute(statement)
            if _version(db) > len(self._schema):
                raise sqlite3.DatabaseError(f"it is version {_version(db)}, from a newer ctxbudget")
        except sqlite3.Error:
            db.close()
            raise
        return db


def _version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
