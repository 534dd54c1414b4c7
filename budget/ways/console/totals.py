"""Spend and savings over a range of days. All but the users' figures are the ledger's own counters."""

import csv
import io
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from ctxbudget.journal.store import log_of
from ctxbudget.spend.account import BY_MODEL, scale

from .deployments import Deployment

Figures = Counter[str]  # by metric, in the ledger's units

METRICS = ("calls", "tokens", "usd", "tokens_saved", "usd_saved", "expanded", "degraded", "ranker_failed")
MAX_DAYS = 3660


@dataclass(frozen=True)
class Totals:
    days: list[str]
    rows: dict[tuple[str, str, str], Figures]  # by day, deployment and model

    def by(self, place: int) -> dict[str, Figures]:
        sums: dict[str, Figures] = defaultdict(Counter)
        for key, figures in self.rows.items():
            sums[key[place]].update(figures)
        return dict(sorted(sums.items(), key=lambda item: (-item[1]["usd"], -item[1]["tokens"])))

    @property
    def all(self) -> Figures:
        total: Figures = Counter()
        for figures in self.rows.values():
            total.update(figures)
        return total


def days_from(first: date, last: date) -> list[str]:
    return [str(first + timedelta(number)) for number in range((last - first).days + 1)]


def totals(shown: Sequence[Deployment], days: list[str], has_all: bool) -> Totals:
    """With `has_all`, also those of deployments that are known only to the ledger, as after an upgrade."""
    rows: dict[tuple[str, str, str], Figures] = defaultdict(Counter)
    for store in {deployment.store for deployment in shown}:
        names = {deployment.name for deployment in shown if deployment.store is store}
        for day in days:
            rest = store.totals(day)
            for name, amount in (store.period(day + BY_MODEL) if rest else {}).items():
                deployment, model, metric = json.loads(name)
                rest[deployment, metric] = rest.get((deployment, metric), 0) - amount
                if has_all or deployment in names:
                    rows[day, deployment, model][metric] += amount
            # What is left names no model: searches, spend from before the log, or a counter that was reset.
            for (deployment, metric), amount in rest.items():
                if amount and metric in METRICS and (has_all or deployment in names):
                    rows[day, deployment, ""][metric] += amount
    return Totals(days, dict(rows))


def users(shown: Sequence[Deployment], days: list[str], most: int) -> list[tuple[str, str, Figures]]:
    """The deployment, the user and the figures of those who cost the most."""
    found = [
        (deployment.name, user, Counter(sums._asdict()))
        for deployment in shown
        for user, sums in log_of(deployment.store).users(days, deployment.name, most)
    ]
    return sorted(found, key=lambda row: (-row[2]["usd"], -row[2]["tokens"]))[:most]


def as_csv(head: Sequence[str], rows: Iterator[tuple[Sequence[str], Figures]], metrics: Sequence[str]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow([*head, *metrics])
    for names, figures in rows:
        amounts = (f"{figures[m] / scale(m):.9f}" if scale(m) > 1 else figures[m] for m in metrics)
        writer.writerow([*map(_as_text, names), *amounts])
    return text.getvalue().encode("utf-8-sig", errors="replace")  # without the mark, Excel garbles Chinese


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that begins as a formula does."""
    return f"'{cell}" if cell.lstrip()[:1] in tuple("=+-@＝＋－＠") or cell[:1] in ("\t", "\r", "\n") else cell
