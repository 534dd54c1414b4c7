"""How often the evidence survives, and in how many tokens."""

import copy
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

from rich.progress import track
from rich.table import Table

import ctxbudget
from ctxbudget.compressors.ranking import weights

from ..cases import Case, facts_in, is_valid
from .methods import METHODS, Fit


@dataclass(frozen=True)
class Trial:
    case: str
    suite: str
    scale: float  # of the case's own budget
    tokens: int
    present: bool  # the request is valid and holds the evidence
    kept: bool  # and it is within the budget
    error: str = ""
    facts: float = 0.0  # the share that a valid request within the budget holds


@dataclass(frozen=True)
class Scores:
    """Means of the suites' means. `margin` is half the 95% interval of `present`."""

    cases: int
    kept: float
    present: float
    margin: float
    tokens: float
    by_suite: dict[str, float]
    facts: float
    facts_by_suite: dict[str, float]


@contextmanager
def held_out(folds: Path | None, case: Case) -> Iterator[None]:
    """Rank with weights that were fitted without this case's source."""
    shipped = weights.PATH
    if folds and (fold := json.loads((folds / "folds.json").read_text()).get(case.id)) is not None:
        weights.PATH = folds / f"{fold}.npz"
    try:
        yield
    finally:
        weights.PATH = shipped


def measure(name: str, fit: Fit, cases: Sequence[Case], scales: Sequence[float], folds: Path | None) -> list[Trial]:
    outcomes = []
    limited = METHODS[name].takes_budget
    for case in track(cases, METHODS[name].label, transient=True):
        for scale in scales if limited else [1.0]:
            budget = int(case.budget * scale)
            try:
                with held_out(folds, case):
                    request = fit(copy.deepcopy(case.request), budget)
                tokens = ctxbudget.count(request)
            except Exception as error:
                outcomes.append(Trial(case.id, case.suite, scale, budget, False, False, repr(error)[:200]))
                continue
            held, is_within = facts_in(case, request), tokens <= budget or not limited
            facts = fmean(held or [True]) * is_valid(case, request)
            outcomes.append(
                Trial(case.id, case.suite, scale, tokens, facts == 1, facts == 1 and is_within, "", facts * is_within)
            )
    return outcomes


def summarise(outcomes: Sequence[Trial]) -> dict[float, Scores]:
    summaries = {}
    for scale in sorted({outcome.scale for outcome in outcomes}):
        suites: dict[str, list[Trial]] = {}
        for outcome in outcomes:
            if outcome.scale == scale:
                suites.setdefault(outcome.suite, []).append(outcome)
        kept = {suite: fmean(o.kept for o in own) for suite, own in suites.items()}
        facts = {suite: fmean(o.facts for o in own) for suite, own in suites.items()}
        # One success and one failure more, so that a suite with none of either still has a spread.
        rates = [((sum(o.present for o in own) + 1) / (len(own) + 2), len(own) + 2) for own in suites.values()]
        summaries[scale] = Scores(
            sum(map(len, suites.values())),
            fmean(kept.values()),
            fmean(fmean(o.present for o in own) for own in suites.values()),
            1.96 * math.sqrt(sum(rate * (1 - rate) / n for rate, n in rates)) / len(suites),
            fmean(fmean(o.tokens for o in own) for own in suites.values()),
            kept,
            fmean(facts.values()),
            facts,
        )
    return summaries


def save(folder: Path, name: str, outcomes: Sequence[Trial]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps([asdict(outcome) for outcome in outcomes]))


def saved(folder: Path) -> dict[str, list[Trial]]:
    paths = {name: folder / f"{name}.json" for name in METHODS}
    return {name: [Trial(**row) for row in json.loads(p.read_text())] for name, p in paths.items() if p.exists()}


def table(results: dict[str, list[Trial]]) -> Table:
    suites = sorted({outcome.suite for outcomes in results.values() for outcome in outcomes})
    caption = (
        "Percent. Kept: valid, with every fact, within the budget. Present: the same at any size. "
        "Facts: the share of them that is kept. Each suite shows kept / facts."
    )
    shown = Table("method", "budget", "cases", "kept", "present", "facts", "tokens", "errors", *suites, caption=caption)
    for name, outcomes in results.items():
        for scale, summary in summarise(outcomes).items():
            shown.add_row(
                METHODS[name].label,
                f"{scale:g}×" if METHODS[name].takes_budget else "none",
                str(summary.cases),
                f"{100 * summary.kept:.1f}",
                f"{100 * summary.present:.1f} ± {100 * summary.margin:.1f}",
                f"{100 * summary.facts:.1f}",
                f"{summary.tokens:,.0f}",
                str(sum(bool(outcome.error) for outcome in outcomes if outcome.scale == scale)),
                *(_both(summary, suite) if suite in summary.by_suite else "" for suite in suites),
            )
    return shown


def _both(summary: Scores, suite: str) -> str:
    return f"{100 * summary.by_suite[suite]:.0f} / {100 * summary.facts_by_suite[suite]:.0f}"


def plot(results: dict[str, list[Trial]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.8), 110, layout="constrained")
    axes = figure.subplots()
    for place, (name, outcomes) in enumerate(results.items()):
        points, ours = list(summarise(outcomes).values()), METHODS[name].label.startswith("ctxbudget")
        axes.errorbar(
            [point.tokens for point in points],
            [100 * point.present for point in points],
            [100 * point.margin for point in points],
            fmt="o-" if ours else "s--" if place < 10 else "^:",
            linewidth=2 if ours else 1,
            elinewidth=0.7,
            capsize=2,
            label=f"{METHODS[name].label} (n={points[0].cases})",
        )
    axes.set(xscale="log", ylim=(-2, 101), xlabel="tokens sent, mean", ylabel="evidence kept, % (95% interval)")
    axes.set_xticks(ticks := [250, 500, 1000, 2000, 4000, 8000], map(str, ticks))
    axes.tick_params(which="minor", labelbottom=False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    figure.savefig(path)
