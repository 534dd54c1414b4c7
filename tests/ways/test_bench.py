import json
import sys
from dataclasses import asdict

import pytest
from builders import sample, search
from formats import as_anthropic, as_responses
from typer.testing import CliRunner

from ctxbudget import Budget
from ctxbudget.benchmarks import cases
from ctxbudget.benchmarks.audit import cost
from ctxbudget.benchmarks.cli import app


def bench(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_evidence_compares_methods_and_skips_one_whose_package_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    names = [f"--method={name}" for name in ("fast", "top-n", "bm25-chunks", "langchain", "reranked-chunks")]
    output = bench("evidence", *names, "--scale", 1, "--out", tmp_path)
    kept = {
        name: sum(row["kept"] for row in json.loads((tmp_path / f"{name}.json").read_text()))
        for name in ("fast", "top-n", "bm25-chunks")
    }
    assert kept["fast"] > kept["bm25-chunks"] > kept["top-n"]
    assert "Skipped reranked-chunks" in output and (tmp_path / "evidence.png").stat().st_size > 10_000


def test_cases_load_from_a_file(tmp_path):
    case = cases.regression_set()[0]
    (tmp_path / f"{case.suite}.jsonl").write_text(json.dumps(asdict(case)) + "\n\n", encoding="utf-8-sig")
    assert cases.load(tmp_path) == [case]


def test_the_window_ablation_runs():
    assert "keep=0.99" in bench("window", "--limit", 1)


def test_cost_runs_on_its_sample(tmp_path):
    bench("cost", "--max-input-tokens", 800, "--max-input-tokens", 8000, "--model", "gpt-4o", "--out", tmp_path)
    for scenario in json.loads((tmp_path / "cost.json").read_text())["scenarios"]:
        assert scenario["usd_after"] < scenario["usd_before"] < scenario["uncached_usd_before"]
        assert sum(after for _, after in scenario["tokens_by_part"].values()) == scenario["tokens_after"]
        assert sum(scenario["tokens_saved_by"].values()) == pytest.approx(
            scenario["tokens_before"] - scenario["tokens_after"], rel=0.02
        )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_cost_reads_every_kind_of_line_and_names_a_bad_one(tmp_path, encoding):
    recorded = {"version": 1, "time": 1798156800.0, "api": "anthropic", "request": as_anthropic(sample("zh"))}
    batch = {"custom_id": "a", "method": "POST", "url": "/v1/responses", "body": as_responses(search())}
    lines = [
        json.dumps(row, ensure_ascii=False)
        for row in (recorded, batch, search()["messages"], {"model": "m", "messages": [5]})
    ]
    (tmp_path / "t.jsonl").write_text("\n".join([*lines, "", "{broken"]), encoding=encoding, newline="\r\n")
    bench("cost", tmp_path / "t.jsonl", "--out", tmp_path)
    result = json.loads((tmp_path / "cost.json").read_text())
    assert result["scenarios"][0]["calls"] == 4 and [bad["line"] for bad in result["skipped"]] == [4, 6]


def test_the_speed_proxy_and_search_benchmarks_run():
    assert "× counting" in bench("speed", "--method", "lexical", "--limit", 2)
    assert "A light call takes" in bench("proxy", "--requests", 3, "--no-peers")
    assert "searched: 100.0% of 21" in bench("search")


def test_a_replay_has_no_helper_even_for_one_model():
    budget = Budget(models={"gpt-4o": {"helper": {"model": "small", "base_url": "http://127.0.0.1:1/v1"}}})
    assert budget.for_model("gpt-4o").helper
    [scenario] = cost.scenarios({"default": budget}, [], [])
    assert scenario.budget.for_model("gpt-4o").helper is None
