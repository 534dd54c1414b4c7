"""The `ctxbudget-bench` command."""

import sys
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import ctxbudget

from . import cases as case_files
from . import evidence as evidence_bench
from . import methods
from . import reader as readers
from . import speed as speed_bench
from . import window as window_bench
from .cases import Case, Request

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
console = Console(markup=False, width=None if sys.stdout.isatty() else 200)

Cases = Annotated[
    Path | None, typer.Argument(help="A .jsonl(.xz) file of cases, or a folder of them. Default: the bundled set.")
]
Methods = Annotated[
    list[str] | None, typer.Option("--method", help=f"Repeatable. Default: all of {', '.join(methods.METHODS)}.")
]
Folds = Annotated[Path | None, typer.Option(help="Held-out weights from refit.py, for cases that ours were fitted on.")]


@app.callback()
def _about() -> None:
    """Measure ctxbudget beside other ways of saving tokens."""


@app.command()
def evidence(
    cases: Cases = None,
    method: Methods = None,
    scale: Annotated[
        list[float] | None, typer.Option(help="Repeatable: a multiple of each case's budget. Default: 1, 2, 4.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Cases in each suite.")] = None,
    slow_limit: Annotated[int, typer.Option(min=1, help="The same, for methods that run a transformer.")] = 10,
    folds: Folds = None,
    out: Annotated[Path, typer.Option(help="For the outcomes and the plot. Those already there are shown too.")] = Path(
        "bench-out"
    ),
) -> None:
    """Evidence kept against tokens sent."""
    loaded = _cases(cases, limit)
    for name, fit in _methods(method):
        own = _first(loaded, slow_limit) if methods.METHODS[name].slow else loaded
        evidence_bench.save(out, name, evidence_bench.measure(name, fit, own, scale or [1, 2, 4], folds))
    results = evidence_bench.saved(out)
    console.print(evidence_bench.table(results))
    try:
        if results:
            evidence_bench.plot(results, out / "evidence.png")
            console.print(f"Wrote {out / 'evidence.png'}")
    except ImportError:
        console.print("No plot: pip install 'ctxbudget[bench]'")


@app.command()
def window(
    cases: Cases = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Cases in each suite.")] = None,
    folds: Folds = None,
) -> None:
    """What the question's complexity and the spread of the scores each add to a fixed window."""
    console.print(window_bench.ablation(_cases(cases, limit), folds))


@app.command()
def answers(
    cases: Cases = None,
    limit: Annotated[int, typer.Option(min=1, help="Cases in each suite.")] = 40,
    url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible base URL. Default: a local extractive model.")
    ] = None,
    model: Annotated[str, typer.Option(help="The model at that URL.")] = "",
    folds: Folds = None,
) -> None:
    """Answer accuracy of a real reader, on the full and on the fitted request."""
    usable = _first([case for case in _cases(cases, None) if readers.answerable(case, english_only=not url)], limit)
    if not usable:
        raise ctxbudget.BudgetError("no case has one short answer as its evidence")
    try:
        read = readers.endpoint(url, model) if url else readers.extractive()
    except ImportError:
        raise ctxbudget.BudgetError("the local reader needs an extra: pip install 'ctxbudget[accurate]'") from None

    def fit(case: Case) -> Request:
        with evidence_bench.held_out(folds, case):
            return ctxbudget.fit(case.request, ctxbudget.Budget(max_input_tokens=case.budget)).request

    for name, share in readers.accuracy(read, fit, usable).items():
        console.print(f"{name}: {share:.1%} of {len(usable)} answers are right")


@app.command()
def speed(
    cases: Cases = None,
    method: Methods = None,
    limit: Annotated[int, typer.Option(min=1, help="Cases to time.")] = 100,
    slow_limit: Annotated[int, typer.Option(min=1, help="The same, for methods that run a transformer.")] = 5,
) -> None:
    """Time for an unseen request, a long chat and a cold start."""
    loaded = _cases(cases, None)
    imported, first, peak = speed_bench.cold_start(loaded[0])
    console.print(f"import {imported:.2f} s, first fit {first:.2f} s, peak memory {peak:.0f} MB")
    table = Table("method", "median ms", f"× counting with {speed_bench.counter()[0]}")
    chats = {}
    for name, fit in _methods(method or [name for name in methods.METHODS if name != "window"]):
        seconds, ratio = speed_bench.unseen(name, fit, loaded, slow_limit if methods.METHODS[name].slow else limit)
        table.add_row(methods.METHODS[name].label, f"{1000 * seconds:,.1f}", f"{ratio:,.1f}")
        if name == "fast":
            chats = {turns: speed_bench.long_chat(fit, loaded[-turns:], turns) for turns in (20, 200)}
    console.print(table)
    for turns, seconds in chats.items():
        console.print(f"one more turn of a {turns}-turn chat: {1000 * seconds:.0f} ms")


def _cases(path: Path | None, limit: int | None) -> list[Case]:
    loaded = case_files.load(path, limit) if path else _first(case_files.regression_set(), limit)
    if not loaded:
        raise ctxbudget.BudgetError(f"{path}: no cases")
    return loaded


def _first(cases: Sequence[Case], most: int | None) -> list[Case]:
    return [case for _, suite in groupby(cases, lambda case: case.suite) for case in islice(suite, most)]


def _methods(names: Sequence[str] | None) -> Iterator[tuple[str, methods.Fit]]:
    if unknown := set(names or ()) - set(methods.METHODS):
        raise ctxbudget.BudgetError(f"no method {min(unknown)!r}; choose from {', '.join(methods.METHODS)}")
    for name in names or methods.METHODS:
        fit = methods.load(name)
        if isinstance(fit, str):
            console.print(f"Skipped {name}: {fit}")
        else:
            yield name, fit


def main() -> None:
    try:
        app()
    except ctxbudget.BudgetError as error:
        sys.exit(f"ctxbudget-bench: {error}")
