"""The code and the settings in the docs."""

import json
import re
import sys
import textwrap

import openai
import pytest
from builders import EVIDENCE, PAGES, QUESTION, sample, search
from conftest import ROOT
from formats import as_anthropic, as_gemini
from loopback import completion
from test_bench import bench
from typer.testing import CliRunner

import ctxbudget
from ctxbudget.benchmarks.audit import traces
from ctxbudget.cli.commands import app
from ctxbudget.proxy import config
from ctxbudget.settings import _keys

PAGES_OF_DOCS = [*ROOT.glob("README*.md"), *(ROOT / "docs").glob("*.md")]


def blocks(page, language):
    text = re.sub(r"(?s)## Frameworks.*?\n## ", "", page.read_text(encoding="utf-8"))  # those have tests of their own
    return re.findall(rf"(?ms)^```{language}\n(.*?)```", text)


@pytest.fixture(autouse=True)
def on_loopback(server, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name, url in {"OPENAI": server.url, "ANTHROPIC": server.root, "GOOGLE_GEMINI": server.root}.items():
        monkeypatch.setenv(f"{name}_BASE_URL", url)
        monkeypatch.setenv(f"{name.removeprefix('GOOGLE_')}_API_KEY", "k")
    yield
    if litellm := sys.modules.get("litellm"):
        litellm.logging_callback_manager._reset_all_callbacks()


# For each page with Python in it: how many requests its examples send, and words that they print.
OUTCOMES = {
    "README.md": (1, ""),
    "README.zh.md": (1, ""),
    "clients.md": (3, "tokens"),
    "deployment.md": (1, ""),
    "how-it-works.md": (0, "alderferries.example/skerrow"),
    "integrations.md": (2, "The last boat leaves at 18:45."),
    "results.md": (0, EVIDENCE),
    "search.md": (0, "[[1]](https://alderferries.example/skerrow)"),
    "settings.md": (0, ""),
    "undoing.md": (1, "[]"),
}


@pytest.mark.parametrize("page", [page for page in PAGES_OF_DOCS if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_runs(page, server, capsys):
    names = {"messages": sample("en")["messages"], "web_search": lambda query: json.dumps(PAGES)}
    for block in blocks(page, "python"):
        exec(block, names)
    requests, printed = OUTCOMES[page.name]
    assert len(server.bodies) == requests and printed in capsys.readouterr().out
    for body in server.bodies[:1]:
        assert EVIDENCE in json.dumps(body) and ctxbudget.count(body) < 0.7 * ctxbudget.count(sample("en"))
    if page.name == "settings.md":
        assert (names["budget"].max_turns, names["budget"].history.summary_tokens) == (4, 400)


def code_of(name):
    """The three steps, and the cells of the table of ways in."""
    text = (ROOT / name).read_text(encoding="utf-8")
    steps = [textwrap.dedent(step).strip() for step in re.findall(r"(?s)   ```\w+\n(.*?)```", text)]
    cells = re.findall(r"(?m)^\| [^|]+ \|(?: `[\w-]+`)? \| `(.*)` \|$", text)
    return steps, [cell.replace("`<br>`", "\n") for cell in cells]


def test_both_readmes_give_the_same_code_and_figures():
    def figures(name):
        table = (ROOT / name).read_text(encoding="utf-8").partition("|-|-|-|")[2].partition("\n\n")[0]
        return sorted(re.findall(r"\d[\d,.]*\d", table))

    assert code_of("README.md") == code_of("README.zh.md") and figures("README.md") == figures("README.zh.md")


def test_the_three_steps_work_on_the_sample(server, tmp_path):
    record, audit, go_live = code_of("README.md")[0]
    exec(record, names := {"ctxbudget": ctxbudget, "OpenAI": openai.OpenAI})
    for traced in (call for call in traces.sample() if not call.reply["calls"]):
        server.reply = lambda *_, said=traced.reply["text"]: (200, completion({"content": said}))
        names["client"].chat.completions.create(**traced.request)
    output = bench(*audit.split()[1:], "--keep", 0.9, "--keep", 0.99)
    (tmp_path / "budgets.toml").write_text(re.search(r"(?s)\[deployments.*?\n\n", output)[0])
    exec(go_live, names)
    names["client"].chat.completions.create(**search())
    assert EVIDENCE in json.dumps(server.bodies[-1]) and ctxbudget.count(server.bodies[-1]) < 0.6 * ctxbudget.count(
        search()
    )


def test_each_way_in_shrinks_a_search_and_keeps_the_evidence(server, monkeypatch):
    import litellm
    from anthropic import Anthropic
    from google import genai
    from langchain.agents import create_agent
    from langchain_core.documents import Document
    from llama_index.core import SummaryIndex
    from llama_index.core.llms import MockLLM
    from llama_index.core.schema import TextNode

    from ctxbudget.integrations import mcp
    from ctxbudget.proxy import server as proxy

    def sent(_):
        return server.bodies[-1]

    uses = [
        lambda names: sent(names["client"].messages.create(**as_anthropic(search()))),
        lambda names: sent(
            names["client"].models.generate_content(model="gemini", contents=as_gemini(search())["contents"])
        ),
        lambda names: names["request"],
        lambda names: names["text"],
        lambda names: sent(litellm.completion(**search())),
        lambda names: sent(names["agent"].invoke({"messages": search()["messages"]})),
        lambda names: names["documents"],
        lambda names: str(names["engine"].query(QUESTION)),
    ]
    texts = [page["content"] for page in PAGES]
    given = {
        "ctxbudget": ctxbudget,
        "Anthropic": Anthropic,
        "genai": genai,
        "litellm": litellm,
        "create_agent": create_agent,
    }
    given |= {"request": search(), "question": QUESTION, "results": PAGES, "model": "openai:gpt-4o", "llm": MockLLM()}
    given |= {"documents": list(map(Document, texts)), "index": SummaryIndex([TextNode(text=text) for text in texts])}
    *snippets, gateway, serve = code_of("README.md")[1]
    for snippet, use in zip(snippets, uses, strict=True):
        exec(snippet, names := dict(given))
        result = str(use(names))
        assert EVIDENCE in result and sum(text in result for text in texts) <= 3, snippet
    started = []  # these two have tests of their own, as real processes
    for module, command in ((mcp, gateway), (proxy, serve)):
        monkeypatch.setattr(module, "serve", lambda *arguments: started.append(arguments))
        assert CliRunner().invoke(app, command.split()[1:]).exit_code == 0
    assert (started[0][0], started[1][1]) == (["mcp-server-fetch"], "https://api.openai.com/v1")


def test_the_toml_loads(tmp_path):
    for block in [block for page in PAGES_OF_DOCS for block in blocks(page, "toml")]:
        (tmp_path / "b.toml").write_text(block, encoding="utf-8")
        assert "free" in config.load(tmp_path / "b.toml", "http://127.0.0.1:1", "127.0.0.1").budgets


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    text = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [key for key in _keys(ctxbudget.Budget) if f"`{key}" not in text and not key.startswith("per_user.")] == []
    fields = (ROOT / "docs" / "how-it-works.md").read_text(encoding="utf-8")
    assert [key for key in ctxbudget.fit(search()).report.to_dict() if f"`{key}`" not in fields] == []
    for page in PAGES_OF_DOCS:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
