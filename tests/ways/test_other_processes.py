"""What only another process can show."""

import json
import os
import subprocess
import sys

from builders import QUESTION, fit, sample, search
from loopback import completion
from test_cli import run
from test_search import Backend, searcher
from test_settings import TOML

import ctxbudget
from ctxbudget import Budget
from ctxbudget.compressors import cache


def test_counting_opens_no_connection(tmp_path):
    program = """
import socket
def refuse(*args): raise SystemExit("tried the network")
socket.socket.connect = socket.getaddrinfo = refuse
import ctxbudget
print(ctxbudget.count({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}))
"""
    env = os.environ | {"TIKTOKEN_CACHE_DIR": str(tmp_path), "HF_HOME": str(tmp_path)}
    assert (
        subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True).stdout
        == "8\n"
    )


def test_another_process_gives_the_same_bytes():
    program = "import ctxbudget, json, sys; print(json.dumps([ctxbudget.fit(r).request for r in json.load(sys.stdin)]))"
    requests = [sample("en"), sample("zh")]
    run = subprocess.run(
        [sys.executable, "-c", program],
        input=json.dumps(requests),
        env=os.environ | {"PYTHONHASHSEED": "7"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert run.stdout.strip() == json.dumps([fit(request).request for request in requests])


def test_a_helper_plans_only_what_the_rules_are_unsure_of_and_is_not_trusted(server):
    cache.forget()
    guard = searcher(Backend(), helper={"base_url": server.url, "model": "m"})
    server.reply = lambda *_: (
        200,
        completion(
            {
                "content": json.dumps(
                    {"search": True, "reason": "r", "queries": ["Skerrow last boat", "last boat Skerrow"]}
                )
            }
        ),
    )
    assert guard.search(QUESTION).plan.queries == (QUESTION,) and not server.bodies
    assert guard.search("When does it leave?", ["Is there a boat from Skerrow?"]).plan.queries == ("Skerrow last boat",)
    server.reply = lambda *_: (200, completion({"content": "no idea"}))
    assert guard.search("When is its last boat?", ["Where is Skerrow?"]).plan.queries == (
        "When is Skerrow's last boat?",
    )


def test_presets_models_tools_and_the_environment_override_in_turn(tmp_path, monkeypatch):
    (tmp_path / "b.toml").write_text(
        TOML
        + 'preset = "detailed"\nmax_turns = 3\nmodels."gpt-4*".max_input_tokens = 300\ntools."web_*".max_results = 1',
        encoding="utf-8",
    )
    monkeypatch.setenv("CTXBUDGET__FREE__WINDOW__SCALE", "1.5")
    monkeypatch.setenv("CTXBUDGET__DEFAULT__RANKER", "lexical")
    budget = Budget.from_file(tmp_path / "b.toml", "free")
    assert (
        budget.keep,
        budget.max_turns,
        budget.window.scale,
        budget.ranker,
        budget.history.summary_tokens,
    ) == (0.99, 3, 1.5, "lexical", 50)
    fitted = ctxbudget.fit(search(), budget)
    assert fitted.report.ceiling == 300 and 'shown="1 of 10"' in fitted.request["messages"][-1]["content"]
    shown = run(
        "config",
        "--config",
        tmp_path / "b.toml",
        "--deployment",
        "free",
        "--model",
        "gpt-4o",
        CTXBUDGET__FREE__SPEND__STORE="redis://:hush@127.0.0.1/0",
    ).stdout
    assert json.loads(shown)["max_input_tokens"] == 300 and "hush" not in shown
