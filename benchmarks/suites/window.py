"""What `keep` buys: the facts kept against the tokens sent, and what the question's kind adds to that."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest.mock import patch

from rich.progress import track
from rich.table import Table

import ctxbudget
from ctxbudget.compressors import cache, question
from ctxbudget.compressors.wording.kinds import KINDS

from ..cases import Case, share_kept
from .evidence import held_out

KEEPS = (0.8, 0.9, 0.95, 0.99)
_FIXED = (600, 1600, 3200)
_MANY_FACTS = 2.5  # on average in a suite


class Point(NamedTuple):
    """Means of the suites' means."""

    cases: float  # the share that kept every fact
    facts: float
    tokens: float
    expected: float  # the share that the reports expected


Rows = dict[str, dict[str, Point]]  # by setting, then by group of suites


def _outcome(case: Case, budget: ctxbudget.Budget, folds: Path | None) -> Point:
    with held_out(folds, case):
        fitted = ctxbudget.fit(case.request, budget)
    facts, expected = share_kept(case, fitted.request), fitted.report.expected_kept
    return Point(facts == 1, facts, fitted.report.tokens_after, facts if expected is None else expected)


def _mean(points: Sequence[Point]) -> Point:
    return Point(*map(fmean, zip(*points, strict=True)))


def _row(cases: Sequence[Case], budget: ctxbudget.Budget, folds: Path | None) -> dict[str, Point]:
    groups = defaultdict(list)
    for suite in (list(suite) for _, suite in groupby(cases, lambda case: case.suite)):
        group = "many facts" if fmean(len(case.evidence) for case in suite) >= _MANY_FACTS else "few facts"
        groups[group].append(_mean([_outcome(case, budget, folds) for case in suite]))
    return {group: _mean(points) for group, points in groups.items()}


def measure(cases: Sequence[Case], folds: Path | None) -> Rows:
    budgets = {f"fixed at {tokens}": ctxbudget.Budget().replace(window={"tokens": tokens}) for tokens in _FIXED}
    budgets |= {f"keep={keep}": ctxbudget.Budget(keep=keep) for keep in KEEPS}
    rows = {label: _row(cases, budget, folds) for label, budget in track(budgets.items(), "settings", transient=True)}
    with patch.object(question, "kinds_of", lambda _: {kind: float(kind == "fact") for kind in KINDS}):
        cache.forget()  # what is cached depends on the kinds
        for keep in track(KEEPS[1:3], "without kinds", transient=True):
            rows[f"keep={keep}, every question a fact"] = _row(cases, ctxbudget.Budget(keep=keep), folds)
    cache.forget()
    return rows


def table(rows: Rows) -> Table:
    shown = Table("window", "suites", "cases kept, %", "facts kept, %", "expected, %", "tokens")
    for label, groups in rows.items():
        for group, point in groups.items():
            shares = (f"{100 * share:.1f}" for share in (point.cases, point.facts, point.expected))
            shown.add_row(label, group, *shares, f"{point.tokens:,.0f}")
    return shown


def plot(rows: Rows, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4), 110, layout="constrained")
    curve, calibration = figure.subplots(1, 2)
    dialled, fixed = [rows[f"keep={keep}"] for keep in KEEPS], [rows[f"fixed at {tokens}"] for tokens in _FIXED]
    percents = [100 * keep for keep in KEEPS]
    for colour, group in zip(("C0", "C1"), sorted(dialled[0]), strict=False):
        for series, style, name in ((dialled, "o-", "by keep"), (fixed, "s--", "fixed window")):
            tokens, facts = [row[group].tokens for row in series], [100 * row[group].facts for row in series]
            curve.plot(tokens, facts, style, color=colour, label=f"{group}, {name}")
        calibration.plot(percents, [100 * row[group].facts for row in dialled], "o:", color=colour, label=group)
    means = [100 * fmean(point.facts for point in row.values()) for row in dialled]
    calibration.plot(percents, means, "ko-", label="both")
    calibration.axline((90, 90), slope=1, color="grey", linewidth=0.7)
    curve.set(xlabel="tokens sent, mean", ylabel="facts kept, %")
    calibration.set(xlabel="keep, %", ylabel="facts kept, %")
    for axes in (curve, calibration):
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize=9)
    figure.savefig(path)
