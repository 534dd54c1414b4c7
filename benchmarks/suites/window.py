"""What `keep` buys: the facts kept against the tokens sent, and what the question's kind adds to that."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from rich.progress import track
from rich.table import Table

import ctxbudget
from ctxbudget.compressors import cache, question
from ctxbudget.compressors.wording.kinds import KINDS

from ..cases import Case, is_valid, survives
from .evidence import held_out

KEEPS = (0.8, 0.9, 0.95, 0.99)
_FIXED = (600, 1600, 3200)
_MANY_FACTS = 2.5  # on average in a suite


@dataclass(frozen=True)
class Point:
    """Means of the suites' means."""

    cases: float  # the share that kept every fact
    facts: float
    tokens: float
    expected: float  # the share that the reports expected


Rows = dict[str, dict[str, Point]]  # by setting, then by group of suites


def _outcome(case: Case, budget: ctxbudget.Budget) -> Point:
    fitted = ctxbudget.fit(case.request, budget)
    is_sound = is_valid(case, fitted.request)
    facts = fmean(is_sound and survives(replace(case, evidence=[fact]), fitted.request) for fact in case.evidence)
    expected = fitted.report.expected_kept
    return Point(facts == 1, facts, fitted.report.tokens_after, facts if expected is None else expected)


def _mean(points: Sequence[Point]) -> Point:
    return Point(*(fmean(getattr(point, name) for point in points) for name in Point.__dataclass_fields__))


def measure(cases: Sequence[Case], folds: Path | None) -> Rows:
    suites: dict[str, list[Case]] = {}
    for case in cases:
        suites.setdefault(case.suite, []).append(case)
    budgets = {f"fixed at {tokens}": ctxbudget.Budget().replace(window={"tokens": tokens}) for tokens in _FIXED}
    budgets |= {f"keep={keep}": ctxbudget.Budget(keep=keep) for keep in KEEPS}
    budgets |= {f"keep={keep}, every question a fact": ctxbudget.Budget(keep=keep) for keep in KEEPS[1:3]}
    rows: Rows = {}
    for label, budget in track(budgets.items(), "settings", transient=True):
        groups: dict[str, list[Point]] = {}
        with ExitStack() as stack:
            if label.endswith("a fact"):
                stack.enter_context(
                    patch.object(question, "kinds_of", lambda _: {k: float(k == "fact") for k in KINDS})
                )
                stack.callback(cache.forget)
                cache.forget()
            for own in suites.values():
                outcomes = []
                for case in own:
                    with held_out(folds, case):
                        outcomes.append(_outcome(case, budget))
                group = "many facts" if fmean(len(case.evidence) for case in own) >= _MANY_FACTS else "few facts"
                groups.setdefault(group, []).append(_mean(outcomes))
        rows[label] = {group: _mean(points) for group, points in groups.items()}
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
    dialled = [rows[f"keep={keep}"] for keep in KEEPS]
    for colour, group in zip(("C0", "C1"), sorted(dialled[0]), strict=False):
        for name, style in (("keep", "o-"), ("fixed", "s--")):
            points = [own[group] for label, own in rows.items() if label.startswith(name) and "," not in label]
            tokens, facts = [point.tokens for point in points], [100 * point.facts for point in points]
            curve.plot(
                tokens, facts, style, color=colour, label=f"{group}, {'by keep' if name == 'keep' else 'fixed window'}"
            )
        calibration.plot(
            [100 * keep for keep in KEEPS], [100 * own[group].facts for own in dialled], "o:", color=colour, label=group
        )
    means = [100 * fmean(point.facts for point in own.values()) for own in dialled]
    calibration.plot([100 * keep for keep in KEEPS], means, "ko-", label="both")
    calibration.axline((90, 90), slope=1, color="grey", linewidth=0.7)
    curve.set(xlabel="tokens sent, mean", ylabel="facts kept, %")
    calibration.set(xlabel="keep, %", ylabel="facts kept, %")
    for axes in (curve, calibration):
        axes.grid(alpha=0.25)
        axes.legend(frameon=False, fontsize=9)
    figure.savefig(path)
