"""What a store of the log must do. It has shelves of rows, in the order of their ids, and totals for each end user."""

from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from ..spend.store import Store

Shelf = Literal["calls", "texts", "budgets"]
SHELVES: tuple[Shelf, ...] = ("calls", "texts", "budgets")
USER_DAYS = 400  # for which the totals of an end user are kept


class Row(NamedTuple):
    id: str
    words: str
    expires: float
    data: bytes


class Whose(NamedTuple):
    day: str
    deployment: str
    user: str


class Totals(NamedTuple):
    """Dollars are in billionths."""

    calls: int = 0
    tokens: int = 0
    usd: int = 0
    usd_saved: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*(a + b for a, b in zip(self, other, strict=True)))


class LogStore(Protocol):
    """Each method raises StoreUnavailable when it fails. A row that has expired is never returned."""

    usual_calls: int  # how many it keeps, unless a budget says otherwise

    def put(self, batch: str, rows: Mapping[Shelf, Sequence[Row]], totals: Mapping[Whose, Totals]) -> None:
        """After a failure it is safe to call again with the same name for the batch."""

    def get(self, shelf: Shelf, ids: Sequence[str]) -> list[bytes | None]: ...

    def scan(self, shelf: Shelf, below: str, lowest: str, needles: Sequence[str], most: int) -> tuple[list[str], str]:
        """The ids of rows whose words hold all the needles, newest first, and the id to go on below, or "" at the end.

        It looks at only so many rows, so that no write has to wait for long.
        """

    def prune(self, shelf: Shelf, most: int) -> bool:
        """Delete some of the rows that have expired or are beyond the newest `most`. Returns whether more are left."""

    def users(self, days: Sequence[str], deployment: str, most: int) -> list[tuple[str, Totals]]:
        """Those who cost the most."""


@cache
def log_of(store: Store) -> LogStore:
    from ..spend.redis_store import RedisStore

    if isinstance(store, RedisStore):
        from .redis_log import RedisLog

        return RedisLog(store)
    from .sqlite_log import SqliteLog

    return SqliteLog(Path(f"{store.place}.log"))
