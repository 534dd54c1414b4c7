"""What a program can see of ctxbudget, as one fact a line. Only public entry points are used.

released/surface.txt holds the facts of the releases so far. At a release, `python tests/surface.py` adds the new ones.
"""

import inspect
import json
import os
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import openai
import pytest
from builders import PAGES, QUESTION, fit, sample, search, user
from formats import as_anthropic, as_responses
from loopback import Server
from processes import free_port, program, running

import ctxbudget

RELEASED = Path(__file__).parent / "released"
CONFIG = RELEASED / "budgets-v1.toml"
APIS = ("chat", "responses", "anthropic")
HELLO = {"model": "gpt-4o", "messages": [user("Hi")], "max_tokens": 1}


def run(name, *arguments, **env):
    command = [program(name), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", env=os.environ | env)
    assert result.returncode == 0, result.stderr
    return result


def client_of(server, budget=None, **options):
    return ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), budget, **options)


def keys(value, path=""):
    """The path of every key in a JSON value."""
    if isinstance(value, list):
        return {found for item in value for found in keys(item, f"{path}[]")}
    if not isinstance(value, dict):
        return set()
    return {found for key, item in value.items() for found in (f"{path}.{key}", *keys(item, f"{path}.{key}"))}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "ctxbudget"


def signature(name, function):
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'sync'}"
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters):
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {parameter.kind.description} arguments"
            continue
        where = "" if parameter.kind is parameter.KEYWORD_ONLY else f" at {place}"
        yield f"{name} takes {parameter.name}, {parameter.kind.description}{where}"
        if parameter.default is parameter.empty:
            yield f"{name} requires {parameter.name}"


def members(name, kind):
    # A Budget's arguments are the settings, a Ranker is never made, and some errors take what any exception does.
    if kind not in (ctxbudget.Budget, ctxbudget.Ranker) and inspect.isfunction(kind.__init__):
        yield from signature(f"{name}()", kind)
    for member in {member for base in filter(is_ours, kind.__mro__) for member in vars(base)}:
        if not member.startswith("_") and inspect.isroutine(method := getattr(kind, member, None)) and is_ours(method):
            yield from signature(f"{name}.{member}()", method)
            if isinstance(inspect.getattr_static(kind, member), staticmethod | classmethod):
                yield f"{name}.{member}() needs no instance"
    if issubclass(kind, Exception):
        public = [base for base in kind.__mro__[1:-2] if not is_ours(base) or base.__name__ in ctxbudget.__all__]
        yield from (f"{name} derives from {base.__name__}" for base in public)


def api(folder):
    for module in (ctxbudget, ctxbudget.search):
        for short in module.__all__:
            name, thing = f"{module.__name__}.{short}", getattr(module, short)
            yield f"{name} is exported"
            if inspect.isclass(thing):
                yield from members(name, thing)
            elif callable(thing):
                yield from signature(f"{name}()", thing)


def results(folder):
    """Read from real values, so that it does not matter what their classes are called."""
    reports, alerts = [], []
    with Server() as server:
        budget = ctxbudget.Budget(tokens_per_day=14, spend={"store": str(folder / "spend.db")})
        client = client_of(server, budget, on_report=reports.append, on_alert=alerts.append)
        client.chat.completions.create(**HELLO)
        with pytest.raises(ctxbudget.SpendLimitReached) as reached:
            client.chat.completions.create(**HELLO)
    with pytest.raises(ctxbudget.CannotFit) as too_large:
        fit(search(), max_input_tokens=5)
    fitted = fit(sample("en"), max_input_tokens=600)
    found = ctxbudget.search.Searcher(lambda query: PAGES).search(QUESTION)
    values = {
        "Fitted": fitted,
        "Report": fitted.report,
        "Report.parts[]": fitted.report.parts["results"],
        "Report.decisions[]": fitted.report.decisions[0],
        "Report.sources[]": fitted.report.sources[0],
        "Report.billed": reports[0].billed,
        "Alert": alerts[0],
        "SearchResult": found,
        "SearchResult.data[]": found.data[0],
        "Plan": found.plan,
        "Cited": ctxbudget.search.cite("At 18:45 [1].", found),
        "CannotFit": too_large.value,
        "SpendLimitReached": reached.value,
    }
    for name, value in values.items():
        fields = [field for field in dir(value) if not field.startswith("_") and not callable(getattr(value, field))]
        yield from (f"{name}.{field}" for field in fields)
    yield from keys(fitted.report.to_dict(), "Report.to_dict()") | keys(reports[0].to_dict(), "Report.to_dict()")
    yield from keys(json.loads(fitted.report.to_json()), "Report.to_json()")
    for name in APIS:
        yield from keys(ctxbudget.expand_tool(name), f"expand_tool({name})")
        yield from keys(ctxbudget.search.Searcher.tool(name), f"Searcher.tool({name})")


def help_rows(*command):
    """The rows of each box of a command's help, by its title."""
    text = re.sub(r"\x1b\[[\d;]*m", "", run(*command, "--help", COLUMNS="500", TERMINAL_WIDTH="500").stdout)
    boxes = re.findall(r"(?s)╭─ (\w+)[^\n]*\n(.*?)\n╰", text)
    return {title: [row.strip("│ *") for row in rows.splitlines()] for title, rows in boxes}


def commands(folder):
    for name in ("ctxbudget", "ctxbudget-bench"):
        for row in help_rows(name)["Commands"]:
            command = f"{name} {row.split()[0]}"
            boxes = help_rows(*command.split())
            yield f"{command} is a command"
            rows = [([f"argument {place}"], row) for place, row in enumerate(boxes.get("Arguments", []))]
            rows += [(re.match(r"(?:-[\w-]+,?\s+)+", row)[0].replace(",", "").split(), row) for row in boxes["Options"]]
            for flags, row in rows:
                yield from (f"{command} takes {flag}" for flag in flags)
                yield from (f"{command} reads {variable}" for variable in re.findall(r"env var: (\w+)", row))
                if "[required]" in row:
                    yield f"{command} requires {flags[0]}"


def outputs(folder):
    request, home = folder / "request.json", {"CTXBUDGET_HOME": str(folder)}
    request.write_text(json.dumps(sample("en")))
    fitted = run("ctxbudget", "fit", request, "--max-input-tokens", 600, "--json-report")
    yield from keys(json.loads(fitted.stderr.splitlines()[-1]), "fit --json-report ")
    everything = ("--config", CONFIG, "--deployment", "everything")
    yield from keys(json.loads(run("ctxbudget", "config", *everything).stdout), "config ")
    usage = run("ctxbudget", "usage", "--json", *everything, CTXBUDGET__EVERYTHING__SPEND__STORE="null", **home)
    yield from keys(json.loads(usage.stdout), "usage --json ")
    (folder / "t.jsonl").write_text(f"{json.dumps(sample('en'))}\nbroken\n")
    run("ctxbudget-bench", "cost", folder / "t.jsonl", "--out", folder)
    cost = keys(json.loads((folder / "cost.json").read_text()), "cost.json ")
    yield from (key for key in cost if ".tokens_saved_by." not in key)  # those depend on what was cut
    run("ctxbudget-bench", "evidence", "--method", "lexical", "--limit", 1, "--scale", 1, "--out", folder)
    yield from keys(json.loads((folder / "lexical.json").read_text()), "evidence METHOD.json ")


@contextmanager
def serving(folder, upstream):
    """The released configuration, with its addresses pointed at `upstream`."""
    text = CONFIG.read_text(encoding="utf-8").replace("http://127.0.0.1:2", upstream.root)
    (folder / "b.toml").write_text(text, encoding="utf-8")
    port = free_port()
    command = [program("ctxbudget"), "serve", "--config", folder / "b.toml", "--port", port]
    env = {
        "OPENAI_UPSTREAM_KEY": "for-openai",
        "ANTHROPIC_UPSTREAM_KEY": "for-anthropic",
        "CTXBUDGET_HOME": str(folder),
        "CTXBUDGET__EVERYTHING__SPEND__STORE": str(folder / "everything.db"),
    }
    with (
        running(command, port, "/healthz", env=os.environ | env),
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):
        yield client


def proxy(folder):
    calls = [
        ("GET /healthz", None, None),
        ("POST /v1/chat/completions", "test", search()),
        ("POST /v1/responses", "test", as_responses(search())),
        ("POST /v1/messages", "test", as_anthropic(search())),
        ("POST /v1/embeddings", "test", {"input": "Hi"}),
        ("POST /fit", "test", HELLO),
        ("POST /fit?report=1&api=chat", "test", search()),
        ("POST /fit?api=unknown", "test", HELLO),
        ("POST /v1/chat/completions", "client-small", HELLO),  # for an alert
        ("POST /v1/chat/completions", "client-spent", HELLO),
        ("POST /v1/messages", "client-spent", as_anthropic(search())),
        ("POST /v1/chat/completions", "unknown", HELLO),
        ("POST /v1/chat/completions", "test", {**HELLO, "messages": [user("word " * 1000)]}),
        ("POST /v1/responses", "test", {"input": "x" * 600_000}),
        ("GET /elsewhere", "test", None),
        ("GET /metrics", None, None),
    ]
    with Server() as upstream, serving(folder, upstream) as client:
        for route, key, body in calls:
            reply = client.request(*route.split(), json=body, headers={"authorization": f"Bearer {key}"} if key else {})
            name = f"{route} {reply.status_code}"
            yield name
            headers = [header for header in reply.headers if header.startswith("x-") or header == "retry-after"]
            yield from (f"{name} has the header {header}" for header in headers)
            if reply.is_error and (code := reply.json()["error"].get("code")):
                yield f"{name} has the code {code}"
            if reply.is_error or route.startswith(("GET /healthz", "POST /fit")):
                yield from (key for key in keys(reply.json(), f"{name} ") if ".request." not in key)
        for path, headers in zip(upstream.paths, upstream.headers, strict=True):
            yield f"the upstream gets {path} with {headers['x-api-key'] or headers['authorization']}"
        with (folder / "b.toml").open("a") as file:
            file.write("\n")
        deadline = time.monotonic() + 20
        while "reloads_total{" not in (page := client.get("/metrics").text) and time.monotonic() < deadline:
            time.sleep(0.1)
    for name, labels in re.findall(r"(?m)^(ctxbudget_\w+)(?<!_created)(?:\{(.*)\})? ", page):
        yield f"metric {name}"
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"metric {name} has {label}" + f"={value}" * (label in ("api", "kind", "limit", "outcome"))


SECTIONS = {section.__name__: section for section in (api, results, commands, outputs, proxy)}


def released(section):
    lines = (RELEASED / "surface.txt").read_text(encoding="utf-8").splitlines()
    return {line.removeprefix(f"{section}: ") for line in lines if line.startswith(f"{section}: ")}


if __name__ == "__main__":
    lines = []
    for name, section in SECTIONS.items():
        with tempfile.TemporaryDirectory() as folder:
            promised = {fact for fact in released(name) if " requires " not in fact}
            lines += [f"{name}: {fact}\n" for fact in sorted(promised | set(section(Path(folder))))]
    (RELEASED / "surface.txt").write_text("".join(lines), encoding="utf-8")
