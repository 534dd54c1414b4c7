"""The commands. Each is a thin shell around the library."""

import json
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import files, fitting
from ..errors import BudgetError, InvalidRequest
from ..settings import Budget
from . import demo as demonstration
from . import warm as warming

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

File = Annotated[str, typer.Argument(help="A request as JSON, or - for standard input.")]
Config = Annotated[Path | None, typer.Option(help="A TOML file of deployments.")]
Deployment = Annotated[str, typer.Option(help="The deployment in that file.")]
RankerName = Annotated[str | None, typer.Option("--ranker", help="The ranker, in place of the deployment's.")]
Model = Annotated[str | None, typer.Option(help="The model, in place of the request's.")]
Api = Annotated[str | None, typer.Option(help="The request's format, if it is not to be detected.")]


@app.callback()
def _about() -> None:
    """Send a search agent's LLM the fewest tokens that still answer the question."""


@app.command()
def fit(
    file: File,
    max_input_tokens: Annotated[int | None, typer.Option(help="The hard ceiling.")] = None,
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
    budget = _budget(config, deployment, ranker=ranker, **changes)
    fitted = fitting.fit(_request(file, model), budget, api=api)
    # A lone surrogate can only stand in a JSON string, where its backslash form is the right escape.
    sys.stdout.buffer.write(
        json.dumps(fitted.request, ensure_ascii=False, indent=2).encode(errors="backslashreplace") + b"\n"
    )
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


def _budget(config: Path | None, deployment: str, **changes: Any) -> Budget:
    if config is None and deployment != "default":
        raise BudgetError("--deployment needs --config")
    budget = Budget.from_file(config, deployment) if config else Budget()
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
