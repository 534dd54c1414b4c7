"""The code and the settings in the docs."""

import json
import re

import pytest
from builders import PAGES, sample
from conftest import ROOT

import ctxbudget
from ctxbudget.proxy import config
from ctxbudget.settings import _keys

PAGES_OF_DOCS = [*ROOT.glob("README*.md"), *(ROOT / "docs").glob("*.md")]


def blocks(page, language):
    text = re.sub(r"(?s)## Frameworks.*?\n## ", "", page.read_text(encoding="utf-8"))  # those have tests of their own
    return re.findall(rf"(?s)```{language}\n(.*?)```", text)


@pytest.mark.parametrize("page", [page for page in PAGES_OF_DOCS if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_runs(page, server, monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    names = {"messages": sample("en")["messages"], "web_search": lambda query: json.dumps(PAGES)}
    for block in blocks(page, "python"):
        exec(block, names)
    assert server.bodies or "skerrow" in capsys.readouterr().out or names["budget"].max_turns == 4


def test_the_toml_loads(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    for block in [block for page in PAGES_OF_DOCS for block in blocks(page, "toml")]:
        (tmp_path / "b.toml").write_text(block, encoding="utf-8")
        assert "free" in config.load(tmp_path / "b.toml", "http://127.0.0.1:1", "127.0.0.1").budgets


def test_every_setting_is_documented_and_every_link_leads_somewhere():
    text = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    assert [key for key in _keys(ctxbudget.Budget) if f"`{key}" not in text and not key.startswith("per_user.")] == []
    for page in PAGES_OF_DOCS:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
