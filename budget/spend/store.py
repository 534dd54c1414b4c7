"""What a store must do. Amounts are whole numbers, so that sums are exact."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

VERSION = 1  # of what is stored


def home() -> Path:
    return Path(os.path.expanduser(os.environ.get("CTXBUDGET_HOME") or "~/.ctxbudget"))


class Counter(NamedTuple):
    period: str  # "2026-12-25" or "2026-12"
    name: str


class Earmark(NamedTuple):
    counter: Counter
    amount: int
    limit: int


class Refusal(NamedTuple):
    claim: int  # its place in the list
    spent: int
    in_flight: bool  # it would fit but for other reservations


class Store(Protocol):
    """Each method is atomic, and raises StoreUnavailable when it fails."""

    place: str

    def reserve(self, hold: str, claims: Sequence[Earmark], lifetime_s: float) -> Refusal | None:
        """Hold all the claims, in place of whatever `hold` held, or none of them."""

    def settle(self, hold: str, amounts: Mapping[Counter, int]) -> list[int]:
        """Release `hold`, add the amounts, and return their counters' new totals.

        After a failure it is safe to call again: the amounts are added once.
        """

    def spent(self, counters: Sequence[Counter]) -> list[int]: ...

    def period(self, period: str) -> dict[str, int]:
        """Every counter of the period, by name."""

    def reset(self, counters: Sequence[Counter]) -> None: ...

    def note(self, marks: Sequence[str], lifetime_s: int) -> None:
        """Remember the marks for that long. The proxy notes in this way which key owns which stored response."""

    def noted(self, marks: Sequence[str]) -> list[bool]: ...


def refusal(claims: Sequence[Earmark], spent: Sequence[int], held: Sequence[int]) -> Refusal | None:
    """A limit that is truly reached comes before one that is only crowded."""
    over = [i for i, claim in enumerate(claims) if spent[i] + held[i] + claim.amount > claim.limit]
    refusals = (Refusal(i, spent[i], spent[i] + claims[i].amount <= claims[i].limit) for i in over)
    return min(refusals, key=lambda refused: refused.in_flight, default=None)
