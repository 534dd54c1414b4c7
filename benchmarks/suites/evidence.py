"""How often the evidence survives, and in how many tokens."""

import copy
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import groupby
from pathlib import Path
from statistics import fmean

from rich.progress import track
from rich.table import Table

import ctxbudget
from ctxbudget.compressors.ranking import weights

from ..cases import Case, share_kept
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
    errors: int
    kept: float
    present: float
    margin: float
    tokens: float
    facts: float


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
    trials, method = [], METHODS[name]
    for case in track(cases, method.label, transient=True):
        for scale in scales if method.takes_budget else [1.0]:
            budget = int(case.budget * scale)
            try:
                with held_out(folds, case):
                    request = fit(copy.deepcopy(case.request), budget)
                tokens = ctxbudget.count(request)
            except Exception as error:
                trials.append(Trial(case.id, case.suite, scale, budget, False, False, repr(error)[:200]))
                continue
            share, is_within = share_kept(case, request), tokens <= budget or not method.takes_budget
            facts = share * is_within
            trials.append(Trial(case.id, case.suite, scale, tokens, share == 1, facts == 1, facts=facts))
    return trials


def summarise(trials: Sequence[Trial]) -> dict[float, Scores]:
    scales = sorted({trial.scale for trial in trials})
    return {scale: _scores([trial for trial in trials if trial.scale == scale]) for scale in scales}


def _scores(trials: Sequence[Trial]) -> Scores:
    suites = [list(suite) for _, suite in groupby(trials, lambda trial: trial.suite)]

    def mean(field: str) -> float:
        return fmean(fmean(getattr(trial, field) for trial in suite) for suite in suites)

    # One success and one failure more, so that a suite with none of either still has a spread.
    rates = [((sum(trial.present for trial in suite) + 1) / (len(suite) + 2), len(suite) + 2) for suite in suites]
    margin = 1.96 * math.sqrt(sum(rate * (1 - rate) / n for rate, n in rates)) / len(suites)
    errors = sum(bool(trial.error) for trial in trials)
    return Scores(len(trials), errors, mean("kept"), mean("present"), margin, mean("tokens"), mean("facts"))


def save(folder: Path, name: str, trials: Sequence[Trial]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps([asdict(trial) for trial in trials]))


def saved(folder: Path) -> dict[str, list[Trial]]:
    paths = {name: folder / f"{name}.json" for name in METHODS}
    return {name: [Trial(**row) for row in json.loads(p.read_text())] for name, p in paths.items() if p.exists()}


def table(results: dict[str, list[Trial]]) -> Table:
    suites = sorted({trial.suite for trials in results.values() for trial in trials})
    caption = (
        "Percent. Kept: valid, with every fact, within the budget. Present: the same at any size. "
        "Facts: the share of them that is kept. Each suite shows kept / facts."
    )
    shown = Table("method", "budget", "cases", "kept", "present", "facts", "tokens", "errors", *suites, caption=caption)
    for name, trials in results.items():
        for scale, scores in summarise(trials).items():
            parts = ([t for t in trials if (t.scale, t.suite) == (scale, suite)] for suite in suites)
            shown.add_row(
                METHODS[name].label,
                f"{scale:g}×" if METHODS[name].takes_budget else "none",
                str(scores.cases),
                f"{100 * scores.kept:.1f}",
                f"{100 * scores.present:.1f} ± {100 * scores.margin:.1f}",
                f"{100 * scores.facts:.1f}",
                f"{scores.tokens:,.0f}",
                str(scores.errors),
                *(_kept_and_facts(_scores(part)) if part else "" for part in parts),
            )
    return shown


def _kept_and_facts(scores: Scores) -> str:
    return f"{100 * scores.kept:.0f} / {100 * scores.facts:.0f}"


def plot(results: dict[str, list[Trial]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((9, 4.8), 110, layout="constrained")
    axes = figure.subplots()
    for name, trials in results.items():
        points, ours = list(summarise(trials).values()), METHODS[name].label.startswith("ctxbudget")
        axes.errorbar(
            [point.tokens for point in points],
            [100 * point.present for point in points],
            [100 * point.margin for point in points],
            fmt="o-" if ours else "s--",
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
