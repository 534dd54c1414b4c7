"""What a store must do. Amounts are whole numbers, so that sums are exact."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

OF_NO_USER = '", null, "'  # in the name of such a counter
REVISABLE_S = 62 * 86_400  # past this, a later write would go to a month that no limit reads


def home() -> Path:
    return Path(os.path.expanduser(os.environ.get("CTXBUDGET_HOME") or "~/.ctxbudget"))


class Counter(NamedTuple):
    period: str  # "2026-12-25" or "2026-12"
    name: str


class Earmark(NamedTuple):
    counter: Counter
    amount: int
    limit: int


class Estimate(NamedTuple):
    """What a call is charged if its process never settles it."""

    owner: str
    amounts: Mapping[Counter, int]


class Refusal(NamedTuple):
    claim: int  # its place in the list
    spent: int
    in_flight: bool  # it would fit but for other reservations


class Store(Protocol):
    """Each method is atomic, and raises StoreUnavailable when it fails."""

    place: str
    owners: Path  # the folder in which each process that uses it on this host holds a lock

    def __hash__(self) -> int: ...

    def reserve(
        self, hold: str, claims: Sequence[Earmark], lifetime_s: float, estimate: Estimate | None = None
    ) -> Refusal | None:
        """Hold all the claims, in place of whatever `hold` held, or none of them."""

    def settle(
        self, hold: str, amounts: Mapping[Counter, int], once: bool = False, revisable_as: str = ""
    ) -> list[int]:
        """Release `hold`, add the amounts in place of any that it was charged for now, and return the new totals.

        After a failure it is safe to call again. With `once`, it is safe after a success too, from any process.
        With `revisable_as`, the amounts are charged for now, until a hold of that name is settled.
        """

    def forfeit(self, owners: Sequence[str]) -> None:
        """Release the holds of these owners and all that have expired, and charge their estimates for now."""

    def charged_for_now(self, hold: str) -> dict[Counter, int]: ...

    def spent(self, counters: Sequence[Counter]) -> list[int]: ...

    def period(self, period: str) -> dict[str, int]:
        """Every counter of the period, by name."""

    def totals(self, period: str) -> dict[tuple[str, str], int]:
        """Those of its counters that name no user, by deployment and metric."""

    def reset(self, counters: Sequence[Counter]) -> None: ...

    def note(self, marks: Sequence[str], lifetime_s: int) -> None:
        """Remember the marks for that long. The proxy notes in this way which key owns which stored response."""

    def noted(self, marks: Sequence[str]) -> list[bool]: ...


def refusal(claims: Sequence[Earmark], spent: Sequence[int], held: Sequence[int]) -> Refusal | None:
    """A limit that is truly reached comes before one that is only crowded."""
    over = [i for i, claim in enumerate(claims) if spent[i] + held[i] + claim.amount > claim.limit]
    refusals = (Refusal(i, spent[i], spent[i] + claims[i].amount <= claims[i].limit) for i in over)
    return min(refusals, key=lambda refused: refused.in_flight, default=None)


def as_rows(amounts: Mapping[Counter, int]) -> list[tuple[str, str, str]]:
    """For JSON. The amounts are strings, since Redis reads any number as a float."""
    return [(*counter, str(amount)) for counter, amount in amounts.items()]


def from_rows(rows: Iterable[Any]) -> dict[Counter, int]:
    return {Counter(period, name): int(amount) for period, name, amount in rows}


def by_deployment(counters: Iterable[tuple[str, int | str]]) -> dict[tuple[str, str], int]:
    named = ((json.loads(name), int(amount)) for name, amount in counters)
    return {(deployment, metric): amount for (deployment, user, metric), amount in named if user is None}
