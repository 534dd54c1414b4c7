"""Requests and traces in the encodings that people save them in, through the commands."""

import json
import lzma
import subprocess
import sys
import tracemalloc

import pytest
from builders import chat, user
from test_bench import bench
from test_cli import run

import ctxbudget
from ctxbudget.benchmarks.audit import traces


def test_a_request_file_is_read_or_refused(tmp_path):
    request = chat(user("免费"))
    (tmp_path / "gbk.json").write_text(json.dumps(request, ensure_ascii=False), encoding="gbk")
    (tmp_path / "latin.json").write_text(json.dumps(chat(user("Müller")), ensure_ascii=False), encoding="cp1252")
    assert int(run("count", tmp_path / "gbk.json").stdout) == ctxbudget.count(request)
    assert "latin.json: not UTF-8" in run("count", tmp_path / "latin.json").stderr


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32", "gbk"])
def test_a_trace_is_read_line_by_line(tmp_path, encoding):
    request = chat(user("上海"))  # in UTF-16, 上 holds the byte of a line feed
    (tmp_path / "t.jsonl").write_text(f"{json.dumps(request, ensure_ascii=False)}\n" * 50, encoding=encoding)
    bench("cost", tmp_path / "t.jsonl", "--out", tmp_path)
    (scenario,) = json.loads((tmp_path / "cost.json").read_text())["scenarios"]
    assert scenario["tokens_before"] == 50 * ctxbudget.count(request)


def test_an_unreadable_line_of_a_trace_is_skipped_alone(tmp_path):
    line = json.dumps(chat(user("Müller")), ensure_ascii=False) + "\n"
    (tmp_path / "t.jsonl").write_bytes(line.encode() + line.encode("cp1252") + line.encode())
    bench("cost", tmp_path / "t.jsonl", "--out", tmp_path)
    (skipped,) = json.loads((tmp_path / "cost.json").read_text())["skipped"]
    assert skipped["line"] == 2 and "not UTF-8" in skipped["reason"]


def trace(*texts, indent=None):
    return "".join(json.dumps(chat(user(text)), ensure_ascii=False, indent=indent) + "\n" for text in texts)


def read_back(path):
    """The text of each request, and the numbers of the lines that were skipped."""
    skipped = []
    calls = list(traces.read(path, lambda number, _: skipped.append(number)))
    return [call.request["messages"][-1]["content"] for call in calls], skipped


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "gbk"])
@pytest.mark.parametrize("indent", [None, 2])
def test_the_encoding_may_show_late_and_first_in_a_misleading_word(tmp_path, encoding, indent):
    texts = [*["Hello"] * 2000, "茅台", "上海的天气怎么样"]  # in GBK, 茅台 is valid UTF-8 too
    data = trace(*texts, indent=indent).encode(encoding)
    (tmp_path / "t.jsonl").write_bytes(data)
    (tmp_path / "t.jsonl.xz").write_bytes(lzma.compress(data))
    assert read_back(tmp_path / "t.jsonl") == read_back(tmp_path / "t.jsonl.xz") == (texts, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "gbk"])
def test_a_trace_that_ends_inside_a_character_loses_only_that_line(tmp_path, encoding):
    (tmp_path / "t.jsonl").write_bytes((trace("上海的天气") + '{"input": "上海').encode(encoding)[:-1])
    assert read_back(tmp_path / "t.jsonl") == (["上海的天气"], [2])


def test_a_trace_that_only_passes_for_gbk_is_refused(tmp_path):
    (tmp_path / "t.jsonl").write_text(trace("Hello", "Größe"), encoding="cp1252")
    with pytest.raises(ctxbudget.BudgetError, match=r"t\.jsonl: its encoding is ambiguous"):
        read_back(tmp_path / "t.jsonl")


def test_a_long_trace_is_not_held_in_memory(tmp_path):
    (tmp_path / "t.jsonl").write_text(trace("上海的天气怎么样" * 100) * 5000, encoding="utf-8")
    next(traces.read(tmp_path / "t.jsonl", pytest.fail))  # loads the detector
    tracemalloc.start()
    count = sum(1 for _ in traces.read(tmp_path / "t.jsonl", pytest.fail))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 5000 and peak < (tmp_path / "t.jsonl").stat().st_size / 10


def test_the_detector_is_not_imported_until_it_is_needed():
    program = "import sys, ctxbudget; print('chardet' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
