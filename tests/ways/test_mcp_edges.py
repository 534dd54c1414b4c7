"""The MCP gateway with a server that is slow, stuck or odd, and with each shape of result."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest
from builders import EVIDENCE, LONG_PAGE, QUESTION
from processes import program, until

from ctxbudget.integrations.mcp_links import _mended

# It answers each call with the next of the results in its file, and says what arguments it got.
SERVER = """
import json, os, sys, time
results = json.load(open(sys.argv[1]))
tools = [{"name": "fetch", "inputSchema": {"type": "object", "properties": {"url": {}}}}]
for line in sys.stdin:
    asked = json.loads(line)
    result = {"tools": tools} if asked["method"] == "tools/list" else results.pop(0)
    if result == "stall":
        print(json.dumps({"jsonrpc": "2.0", "method": "pid", "params": {"pid": os.getpid()}}), flush=True)
        time.sleep(60)
    time.sleep(0.1)
    result["got"] = sorted(asked["params"].get("arguments", ()))
    print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""
CALL = "tools/call", {"name": "fetch", "arguments": {"url": "https://ferries.example", "question": QUESTION}}
TEXT = {"content": [{"type": "text", "text": LONG_PAGE}]}


@contextlib.contextmanager
def gateway(folder, results):
    (folder / "results.json").write_text(json.dumps(results))
    command = [
        program("ctxbudget"),
        "mcp",
        "--keep",
        "0.8",
        "--",
        sys.executable,
        "-c",
        SERVER,
        folder / "results.json",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def send(process, method, params):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n")


def test_every_shape_of_result_is_shortened_even_before_the_tools_were_listed(tmp_path):
    steps = [
        (CALL, TEXT),
        (CALL, {"content": [{"type": "resource", "resource": {"uri": "https://ferries.example", "text": LONG_PAGE}}]}),
        (CALL, {"content": [{"type": "text", "text": "Fetched."}], "structuredContent": {"text": LONG_PAGE}}),
        (CALL, {"task": {"taskId": "t"}}),
        (("tasks/result", {"taskId": "t"}), TEXT),
        (("tasks/get", {"taskId": "t"}), {"taskId": "t", "status": "completed", "result": TEXT}),
    ]
    with gateway(tmp_path, [result for _, result in steps]) as process:
        for asked, result in steps:
            send(process, *asked)
            line = process.stdout.readline().decode()
            assert json.loads(line)["result"]["got"] == ["url"] * (asked is CALL)
            assert "task" in result or (EVIDENCE in line and len(line) < 0.6 * len(LONG_PAGE))


def test_a_reply_on_its_way_is_finished_and_half_an_emoji_passes(tmp_path):
    with gateway(tmp_path, [{"content": [{"type": "text", "text": f"{LONG_PAGE} \ud83d"}]}]) as process:
        send(process, *CALL)
        process.stdin.close()
        assert EVIDENCE in json.loads(process.stdout.readline())["result"]["content"][0]["text"]
        assert process.wait(20) == 0
    assert json.loads(_mended(rb'"\ud83d \ud83d\ude00 \\ud83d"')) == "\ufffd 😀 \\ud83d"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_gateway_and_its_busy_server(tmp_path, number):
    def is_gone():
        with contextlib.suppress(ProcessLookupError):
            return os.kill(server, 0)
        return True

    with gateway(tmp_path, ["stall"]) as process:
        send(process, *CALL)
        server = json.loads(process.stdout.readline())["params"]["pid"]
        process.send_signal(number)
        assert process.wait(20) == 128 + number
    until(is_gone)
