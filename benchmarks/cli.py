"""The `ctxbudget-bench` command."""

import json
import sys
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import ctxbudget

from .answering import Server, Spend
from .audit import advice, cost, merging, replay
from .cases import Case, load, regression_set
from .compare import comparing
from .suites import evidence, methods, reader, savings, search, speed, window

_ABOUT = "Measure ctxbudget beside other ways of saving tokens."
_OUT = Path("bench-out")

app = typer.Typer(help=_ABOUT, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
console = Console(markup=False, width=None if sys.stdout.isatty() else 200)

Cases = Annotated[
    Path | None, typer.Argument(help="A .jsonl(.xz) file of cases, or a folder of them. Default: the bundled set.")
]
Methods = Annotated[
    list[str] | None, typer.Option("--method", help=f"Repeatable. Default: all of {', '.join(methods.METHODS)}.")
]
PerSuite = Annotated[int | None, typer.Option(min=1, help="Cases in each suite.")]
SlowLimit = Annotated[int, typer.Option(min=1, help="The same, for methods that run a transformer.")]
Scales = Annotated[list[float] | None, typer.Option(help="Repeatable: a multiple of each budget. Default: 1, 2, 4.")]
Folds = Annotated[Path | None, typer.Option(help="Held-out weights from refit.py, for cases that ours were fitted on.")]
Traces = Annotated[
    Path | None, typer.Argument(help="A recording, an OpenAI batch, requests or message lists. Default: a sample.")
]
Config = Annotated[Path | None, typer.Option(help="A TOML file of deployments.")]
Deployments = Annotated[list[str] | None, typer.Option(help="Repeatable. Default: all in that file.")]
Ceilings = Annotated[list[int] | None, typer.Option(help="Repeatable: a ceiling to try.")]
Keeps = Annotated[list[float] | None, typer.Option(help="Repeatable: a value of keep to try.")]
Models = Annotated[list[str] | None, typer.Option(help="Repeatable: a model in place of the trace's.")]
Lines = Annotated[list[int] | None, typer.Option(help="Repeatable: show only this line side by side.")]
Out = Annotated[Path, typer.Option(help="The folder for the JSON file and the HTML page.")]


@app.command("evidence")
def run_evidence(
    cases: Cases = None,
    method: Methods = None,
    scale: Scales = None,
    limit: PerSuite = None,
    slow_limit: SlowLimit = 10,
    folds: Folds = None,
    out: Annotated[Path, typer.Option(help="For the outcomes and the plot. Those already there are shown too.")] = _OUT,
) -> None:
    """Evidence kept against tokens sent."""
    loaded = _cases(cases, limit)
    for name, fit in _methods(method):
        chosen = _first(loaded, slow_limit) if methods.METHODS[name].slow else loaded
        evidence.save(out, name, evidence.measure(name, fit, chosen, scale or [1, 2, 4], folds))
    results = evidence.saved(out)
    console.print(evidence.table(results))
    try:
        if results:
            evidence.plot(results, out / "evidence.png")
            console.print(f"Wrote {out / 'evidence.png'}")
    except ImportError:
        console.print("No plot: pip install 'ctxbudget[bench]'")


@app.command("window")
def run_window(
    cases: Cases = None,
    limit: PerSuite = None,
    folds: Folds = None,
    plot: Annotated[Path | None, typer.Option(help="A picture file for the curves. It needs the bench extra.")] = None,
) -> None:
    """The facts kept and the tokens sent at each `keep`, beside fixed windows and without the question's kind."""
    rows = window.measure(_cases(cases, limit), folds)
    console.print(window.table(rows))
    if plot:
        window.plot(rows, plot)


@app.command("answers")
def run_answers(
    cases: Cases = None,
    limit: PerSuite = 40,
    url: Annotated[str, typer.Option(help="An OpenAI-compatible base URL. Default: a local extractive model.")] = "",
    model: Annotated[str, typer.Option(help="The model at that URL.")] = "",
    folds: Folds = None,
) -> None:
    """Answer accuracy of a real reader, on the full and on the fitted request."""
    usable = _first([case for case in _cases(cases, None) if reader.answerable(case, english_only=not url)], limit)
    if not usable:
        raise ctxbudget.BudgetError("no case has one short answer as its evidence")
    try:
        read = reader.endpoint(url, model) if url else reader.extractive()
    except ImportError:
        raise ctxbudget.BudgetError("the local reader needs an extra: pip install 'ctxbudget[accurate]'") from None

    def read_held_out(case: Case, budget: ctxbudget.Budget | None) -> str:
        with evidence.held_out(folds, case):
            return read(case, budget)

    for name, share in reader.accuracy(read_held_out, usable).items():
        console.print(f"{name}: {share:.1%} of {len(usable)} answers are right")


@app.command("speed")
def run_speed(
    cases: Cases = None,
    method: Methods = None,
    limit: Annotated[int, typer.Option(min=1, help="Cases to time.")] = 100,
    slow_limit: SlowLimit = 5,
) -> None:
    """Time for an unseen request, a long chat and a cold start."""
    loaded = _cases(cases, None)
    imported, first, peak = speed.cold_start(loaded[0])
    console.print(f"import {imported:.2f} s, first fit {first:.2f} s, peak memory {peak:.0f} MB")
    table = Table("method", "median ms", f"× counting with {speed.counter()[0]}")
    for name, fit in _methods(method or [name for name in methods.METHODS if name != "window"]):
        seconds, ratio = speed.unseen(name, fit, loaded, slow_limit if methods.METHODS[name].slow else limit)
        table.add_row(methods.METHODS[name].label, f"{1000 * seconds:,.1f}", f"{ratio:,.1f}")
    console.print(table)
    if "fast" in (method or ["fast"]) and not isinstance(fast := methods.load("fast"), str):
        for line in speed.stress(fast, loaded):
            console.print(line)


@app.command("cost")
def run_cost(
    traces: Traces = None,
    config: Config = None,
    deployment: Deployments = None,
    max_input_tokens: Ceilings = None,
    keep: Keeps = None,
    model: Models = None,
    line: Lines = None,
    out: Out = _OUT,
) -> None:
    """What your own traffic would cost, against the original with and without a prompt cache."""
    scenarios = cost.scenarios(_deployments(config, deployment), max_input_tokens or [], model or [], keep or [])
    outcome, page = replay.replay(traces, scenarios, line or [], None, config)
    replay.show(outcome, console)
    console.print(replay.write(outcome, page, out, "cost"))


@app.command("audit")
def run_audit(
    traces: Traces = None,
    config: Config = None,
    deployment: Deployments = None,
    max_input_tokens: Ceilings = None,
    keep: Keeps = None,
    model: Models = None,
    target: Annotated[float | None, typer.Option(help="Find the cheapest keep that holds this share.")] = None,
    line: Lines = None,
    out: Out = _OUT,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    apply: Annotated[bool, typer.Option("--apply", help="Write the advice of --target into --config.")] = False,
) -> None:
    """How much of what your recorded answers used would still reach the model, and at what price."""
    if target is not None and not 0 < target < 1:
        raise ctxbudget.BudgetError(f"--target is a share above 0 and below 1, such as 0.95, not {target:g}")
    if apply and not (traces and config and target):
        raise ctxbudget.BudgetError("--apply needs a recording of your own, --config and --target")
    keeps = keep or (advice.KEEPS if target else ())
    scenarios = cost.scenarios(_deployments(config, deployment), max_input_tokens or [], model or [], keeps)
    outcome, page = replay.replay(traces, scenarios, line or [], target, config)
    if as_json:
        print(json.dumps(outcome, indent=1))
    else:
        replay.show(outcome, console)
    print(replay.write(outcome, page, out, "audit"), file=sys.stderr if as_json else sys.stdout)
    if apply and config:
        print(merging.apply(config, outcome["advice"]), file=sys.stderr if as_json else sys.stdout)


@app.command("compare")
def run_compare(
    traces: Annotated[Path, typer.Argument(help="A recording, an OpenAI batch, requests or message lists.")],
    url: Annotated[str, typer.Option(help="The base URL of your model's server, such as https://api.openai.com/v1.")],
    max_usd: Annotated[float | None, typer.Option(min=0, help="The cap. Without one, only the cost is stated.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=0, help="A cap in tokens, for a model with no price.")] = None,
    sample: Annotated[int, typer.Option(min=1, help="How many conversations to take a call from.")] = 100,
    model: Annotated[str, typer.Option(help="A model in place of the trace's.")] = "",
    key_env: Annotated[str, typer.Option(help="The variable that holds the server's key.")] = "OPENAI_API_KEY",
    judge_model: Annotated[str, typer.Option(help="Default: the model that answers.")] = "",
    judge_url: Annotated[str, typer.Option(help="An OpenAI-compatible base URL. Default: --url.")] = "",
    judge_key_env: Annotated[str, typer.Option(help="Default: --key-env.")] = "",
    config: Config = None,
    deployment: Annotated[str, typer.Option(help="The deployment in that file.")] = "default",
    keep: Annotated[float | None, typer.Option(help="In place of the deployment's.")] = None,
    max_input_tokens: Annotated[int | None, typer.Option(help="A ceiling in place of the deployment's.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the result, and for resuming.")] = _OUT,
) -> None:
    """Whether your own model answers as well when its requests are cut, as judged blind by a model."""
    given = {
        name: value for name, value in {"keep": keep, "max_input_tokens": max_input_tokens}.items() if value is not None
    }
    budget = ctxbudget.Budget.from_file(config, deployment)
    budget = budget.replace(**given, models={pattern: entry | given for pattern, entry in budget.models.items()})
    if judge_url and not judge_model:
        raise ctxbudget.BudgetError("--judge-url needs --judge-model")
    judge = comparing.Judge(
        Server(judge_url or url, judge_key_env or key_env), judge_model, is_elsewhere=bool(judge_url)
    )
    comparing.run(traces, budget, Server(url, key_env), judge, model, sample, Spend(max_usd, max_tokens), out, console)


def _deployments(config: Path | None, names: list[str] | None) -> dict[str, ctxbudget.Budget]:
    named = {name: ctxbudget.Budget.from_file(config, name) for name in names or ()}
    return named or ctxbudget.Budget.all_from_file(config)


@app.command("savings")
def run_savings(
    cases: Annotated[Path, typer.Argument(help="Cases that each hold one question and one search.")],
    limit: Annotated[int, typer.Option(min=12, help="Cases; each chat takes 12.")] = 120,
) -> None:
    """The bill for chats and tool loops built from cases, with and without regard for the cache."""
    loaded = [case for case in _cases(cases, limit) if case.roles[-3:] == ["user", "assistant", "tool"]]
    if len(loaded) < 12:
        raise ctxbudget.BudgetError(f"{cases}: a chat needs 12 cases that end with a question, a call and its result")
    for cache_aware in (True, False):
        console.print(f"cache_aware={cache_aware}: {savings.measure(loaded, cache_aware)}")


@app.command("proxy")
def run_proxy(
    requests: Annotated[int, typer.Option(min=1, help="For each figure.")] = 300,
    peers: Annotated[bool, typer.Option(help="Also run `litellm`, if it is on the PATH.")] = True,
) -> None:
    """Latency and throughput of `ctxbudget serve`, beside LiteLLM's proxy."""
    try:
        from .suites.proxy import measure
    except ImportError:
        raise ctxbudget.BudgetError("this needs extras: pip install 'ctxbudget[bench,proxy]'") from None
    table, notes = measure(["ctxbudget", "litellm"] if peers else ["ctxbudget"], requests)
    console.print(table, *notes, sep="\n")


@app.command("console")
def run_console(
    calls: Annotated[int, typer.Option(min=1, help="To put in the log.")] = 1_000_000,
    mixed: Annotated[int, typer.Option(min=0, help="Calls to send through two replicas of the proxy.")] = 10_000,
    store: Annotated[str, typer.Option(help="The URL of an empty Redis. Default: a temporary SQLite file.")] = "",
) -> None:
    """The console's speed and the log's size with many calls, the cost of logging, and whether the totals agree."""
    try:
        from .suites import logged, tally
    except ImportError:
        raise ctxbudget.BudgetError("this needs extras: pip install 'ctxbudget[bench,proxy]'") from None
    for line in chain(tally.measure(mixed, store) if mixed else (), logged.measure(calls, store)):
        console.print(line)


@app.command("search")
def run_search(
    cases: Cases = None,
    followups: Annotated[Path | None, typer.Option(help="JSON Lines of earlier, answer, question and rewrite.")] = None,
) -> None:
    """How well the Searcher's rules gate questions and complete follow-ups."""
    questions = [case for case in _cases(cases, None) if case.roles.count("user") == 1]
    for line in [*search.gate(questions), *(search.completion(followups) if followups else ())]:
        console.print(line)


def _cases(path: Path | None, limit: int | None) -> list[Case]:
    loaded = load(path, limit) if path else _first(regression_set(), limit)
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
    except (ctxbudget.BudgetError, OSError) as error:
        sys.exit(f"ctxbudget-bench: {error}")
