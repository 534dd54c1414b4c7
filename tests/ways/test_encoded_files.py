"""Requests and traces in the encodings that people save them in, through the commands."""

import json
import subprocess
import sys

import pytest
from builders import chat, user
from test_bench import bench
from test_cli import run

import ctxbudget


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


def test_the_detector_is_not_imported_until_it_is_needed():
    program = "import sys, ctxbudget; print('chardet' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"
