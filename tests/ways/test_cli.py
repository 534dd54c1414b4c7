import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from builders import fit, sample

import ctxbudget


def run(*arguments, stdin=None, **env):
    command = [Path(sys.executable).with_name("ctxbudget"), *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", env=os.environ | env)


def test_fit_writes_the_request_to_stdout_and_the_report_to_stderr(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(sample("zh"), ensure_ascii=False), encoding="utf-16")
    result = run("fit", tmp_path / "r.json", "--max-input-tokens", 400)
    fitted = fit(sample("zh"), max_input_tokens=400)
    assert json.loads(result.stdout) == fitted.request and result.stderr.strip() == str(fitted.report)


def test_count_reads_standard_input_and_bare_message_lists():
    result = run("count", "-", "--model", "gpt-4o", stdin=json.dumps(sample("en")["messages"]))
    assert int(result.stdout) == ctxbudget.count(sample("en"))


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["missing.json"], None, "missing.json: No such file"),
        (["-"], "{", "not valid JSON"),
        (["-"], '{"messages": [{"role": 1}]}', "messages[0].role must be a string"),
        (["-", "--max-input-tokens", 5, "--ranker", "lexical"], json.dumps(sample("en")), "the ceiling is 5"),
        (["-", "--ranker", "best"], "{}", "ranker"),
    ],
    ids=["file", "json", "request", "ceiling", "setting"],
)
def test_an_error_is_one_line(arguments, stdin, message):
    result = run("fit", *arguments, stdin=stdin)
    assert result.returncode == 1 and not result.stdout
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_the_demo_keeps_the_answers_in_both_languages():
    result = run("demo")
    assert result.returncode == 0
    assert all(
        words in result.stdout for words in ("18:45", "2016年9月28日", "2009年12月18日", "Before", "After", "Why")
    )
    first, second = result.stdout.partition("Undoing a cut")[2].split("The model replies: expand(")
    assert "Anchor Inn" not in first and "one reply: It leaves at 18:45. If you miss it, try the Anchor Inn" in second


def test_without_the_hub_the_demo_falls_back_and_warm_fails(tmp_path):
    offline = {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    demo = run("demo", **offline)
    assert demo.returncode == 0 and "ranker lexical" in demo.stdout and demo.stderr.count("cannot load") == 1
    assert run("warm", **offline).returncode == 1
