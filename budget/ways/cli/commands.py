"""The commands. Each is a thin shell around the library."""

import json
import logging
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from ctxbudget import files, fitting
from ctxbudget.errors import BudgetError, InvalidRequest
from ctxbudget.settings import Budget

from . import demo as demonstration
from . import usage as spending
from . import warm as warming

_ABOUT = "Send a search agent's LLM the fewest tokens that still answer the question."

app = typer.Typer(help=_ABOUT, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

File = Annotated[str, typer.Argument(help="A request as JSON, or - for standard input.")]
Store = Annotated[str | None, typer.Option(help="A ledger's path or a Redis URL, in place of spend.store.")]
Config = Annotated[Path | None, typer.Option(envvar="CTXBUDGET_CONFIG", help="A TOML file of deployments.")]
Deployment = Annotated[str, typer.Option(help="The deployment in that file.")]
RankerName = Annotated[str | None, typer.Option("--ranker", help="The ranker, in place of the deployment's.")]
Keep = Annotated[float | None, typer.Option(help="The share of the needed facts to keep, from 0 to 1.")]
Model = Annotated[str | None, typer.Option(help="The model, in place of the request's.")]
Api = Annotated[str | None, typer.Option(help="The request's format, if it is not to be detected.")]


@app.command()
def fit(
    file: File,
    max_input_tokens: Annotated[int | None, typer.Option(help="The hard ceiling.")] = None,
    keep: Keep = None,
    max_results: Annotated[int | None, typer.Option(help="Results kept for each tool call.")] = None,
    max_turns: Annotated[int | None, typer.Option(help="Earlier turns kept as messages.")] = None,
    ranker: RankerName = None,
    config: Config = None,
    deployment: Deployment = "default",
    model: Model = None,
    api: Api = None,
    json_report: Annotated[bool, typer.Option("--json-report", help="Write the report as JSON.")] = False,
) -> None:
    """Write the fitted request to standard output, and the report to standard error."""
    changes = {"max_input_tokens": max_input_tokens, "max_results": max_results, "max_turns": max_turns}
    budget = _budget(config, deployment, ranker=ranker, keep=keep, **changes)
    fitted = fitting.fit(_request(file, model), budget, api=api)
    # A lone surrogate can only stand in a JSON string, where its backslash form is the right escape.
    body = json.dumps(fitted.request, ensure_ascii=False, indent=2).encode(errors="backslashreplace")
    sys.stdout.buffer.write(body + b"\n")
    print(fitted.report.to_json() if json_report else fitted.report, file=sys.stderr)


@app.command()
def count(
    file: File, config: Config = None, deployment: Deployment = "default", model: Model = None, api: Api = None
) -> None:
    """Print the input tokens that the provider would bill."""
    print(fitting.count(_request(file, model), _budget(config, deployment), api=api))


@app.command()
def demo(ranker: RankerName = None) -> None:
    """Fit an English and a Chinese sample, and show before, after and why. Needs no API key."""
    demonstration.show(_budget(None, "default", ranker=ranker))


@app.command()
def warm(
    ranker: RankerName = None,
    config: Config = None,
    deployment: Deployment = "default",
    to: Annotated[Path | None, typer.Option(help="Also write a compact copy of the word vectors here.")] = None,
) -> None:
    """Download the models that a deployment needs, so that nothing is fetched later."""
    warming.fetch(_budget(config, deployment, ranker=ranker), to)


@app.command("config")
def show_config(config: Config = None, deployment: Deployment = "default", model: Model = None) -> None:
    """Print every setting of a deployment as JSON, after its file, its preset and the environment."""
    budget = _budget(config, deployment)
    settings = (budget.for_model(model) if model else budget).model_dump(mode="json")
    text = json.dumps(settings, ensure_ascii=False, indent=2)
    print(re.sub(r"(?<=://)[^/\s\"]*@|(?<=password=)[^&\"]*", "***@", text))  # a store's URL may hold its password


@app.command()
def usage(
    config: Config = None,
    store: Store = None,
    deployment: Annotated[str | None, typer.Option(help="Only this one. Default: all.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this end user.")] = None,
    reset: Annotated[
        str | None, typer.Option(help="Set a counter of --deployment to zero, such as usd_per_day.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show spend, savings and what is left, today and this month."""
    budgets = spending.known(config, store)
    if deployment or reset:
        name = deployment or "default"
        if config and name not in budgets:
            Budget.from_file(config, name)  # its error lists the file's deployments
        budgets = {name: budgets.get(name) or budgets["default"].replace(deployment=name)}
    if reset:
        spending.reset(next(iter(budgets.values())), user, reset)
    spending.show(budgets, user, everything=not (deployment or reset), as_json=as_json)


@app.command()
def serve(
    config: Config = None,
    upstream: Annotated[str | None, typer.Option(help="The provider's base URL, in place of proxy.upstream.")] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8787,
    workers: Annotated[int, typer.Option(min=1, help="Processes; one for each core.")] = 1,
) -> None:
    """Run the proxy. Agents then change only their base URL."""
    try:
        from ctxbudget.proxy import server
    except ImportError:
        raise BudgetError("the proxy needs an extra: pip install 'ctxbudget[proxy]'") from None
    server.serve(config, upstream, host, port, workers)


@app.command()
def console(
    config: Config = None,
    store: Store = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8788,
    demo: Annotated[bool, typer.Option("--demo", help="Show sample traffic. Needs no API key.")] = False,
) -> None:
    """See what was spent and saved and what the model saw, or switch a deployment off."""
    try:
        from ctxbudget.console import server
    except ImportError:
        raise BudgetError("the console needs an extra: pip install 'ctxbudget[console]'") from None
    server.serve(config, store, host, port, demo)


@app.command()
def mcp(
    target: Annotated[list[str], typer.Argument(help="After --, the command that starts the server; or its URL.")],
    config: Config = None,
    deployment: Deployment = "default",
    keep: Keep = None,
    ranker: RankerName = None,
    header: Annotated[list[str] | None, typer.Option(help='Repeatable: "Name: value", sent to a URL.')] = None,
) -> None:
    """Stand in front of an MCP search or fetch server, and shorten its results."""
    from ctxbudget.integrations import mcp as gateway

    if not all(":" in line for line in header or ()):
        raise BudgetError('--header takes a name, a colon and a value, such as "Authorization: Bearer KEY"')
    headers = {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in header or ())}
    gateway.serve(target, headers, _budget(config, deployment, keep=keep, ranker=ranker))


def _budget(config: Path | None, deployment: str, **changes: Any) -> Budget:
    budget = Budget.from_file(config, deployment)
    return budget.replace(**{key: value for key, value in changes.items() if value is not None})


def _request(file: str, model: str | None) -> Any:
    text = files.decode(sys.stdin.buffer.read(), "standard input") if file == "-" else files.read_text(file)
    try:
        request = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{file}: not valid JSON: {error}") from None
    if isinstance(request, list):
        request = {"messages": request}
    return {**request, "model": model} if model and isinstance(request, dict) else request


def main() -> None:
    logging.basicConfig(format="ctxbudget: %(message)s")
    try:
        app()
    except BudgetError as error:
        sys.exit(f"ctxbudget: {error}")
