import json
import sys
from dataclasses import asdict

from builders import fit
from typer.testing import CliRunner

from ctxbudget.benchmarks import cases, reader
from ctxbudget.benchmarks.cli import app


def bench(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_evidence_compares_methods_and_skips_a_missing_peer(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "llmlingua", None)
    names = [f"--method={name}" for name in ("fast", "top-n", "bm25-chunks", "langchain", "llmlingua")]
    output = bench("evidence", *names, "--scale", 1, "--out", tmp_path)
    kept = {
        name: sum(row["kept"] for row in json.loads((tmp_path / f"{name}.json").read_text()))
        for name in ("fast", "top-n", "bm25-chunks")
    }
    assert kept["fast"] > kept["bm25-chunks"] > kept["top-n"]
    assert "Skipped llmlingua" in output and (tmp_path / "evidence.png").stat().st_size > 10_000


def test_cases_load_from_a_file(tmp_path):
    case = cases.regression_set()[0]
    (tmp_path / f"{case.suite}.jsonl").write_text(json.dumps(asdict(case)) + "\n\n", encoding="utf-8-sig")
    assert cases.load(tmp_path) == [case]


def test_the_window_ablation_runs():
    assert "volume and spread" in bench("window", "--limit", 1)


def test_a_real_reader_answers_from_the_fitted_request():
    read, case = reader.extractive(), cases.regression_set()[0]
    assert reader.accuracy(read, lambda case: fit(case.request, max_input_tokens=200).request, [case])["fitted"] == 1
