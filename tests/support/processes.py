"""Start a real server on a free loopback port, and stop it again."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

TOOLS = Path(__file__).parents[2] / ".tools"


def program(*names):
    path = os.pathsep.join([str(Path(sys.executable).parent), str(TOOLS / "bin"), os.environ["PATH"]])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"needs {names[0]} on the PATH; tests/install-tools.sh installs the servers, but no browser"
        )
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running(command, port, health=None, **options):
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        deadline = time.monotonic() + 120
        while not _is_up(port, health):
            assert process.poll() is None and time.monotonic() < deadline, f"{command[0]} did not start"
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        try:
            process.wait(20)
        finally:
            process.kill()


@contextmanager
def redis_server(folder, *options, port=None):
    port = port or free_port()
    command = [program("redis-server", "valkey-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running([*command, "--dir", folder, *options], port, stdout=subprocess.DEVNULL) as process:
        process.port, process.url = port, f"redis://127.0.0.1:{port}/0"
        yield process


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _is_up(port, health):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
        return not health or httpx2.get(f"http://127.0.0.1:{port}{health}").status_code == 200
    except (OSError, httpx2.HTTPError):
        return False
