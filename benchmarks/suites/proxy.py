"""Latency and throughput that a proxy adds, against an upstream on loopback that answers at once."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from statistics import median, quantiles

import aiohttp
from aiohttp import web
from aiohttp.test_utils import unused_port
from rich.progress import track
from rich.table import Table

from ctxbudget.samples import sample

from .methods import QUIET

_CONCURRENCY = 8
_HEAVY_CALLS, _HEAVY_ROUNDS = 6, 120
_START_S = 180
_KEY = "sk-benchmark-on-loopback-only-0123456789"
_REPLY = {
    "id": "c",
    "object": "chat.completion",
    "created": 1,
    "model": "gpt-4o",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11},
}
_serial = count()


def new_body(kind: str) -> bytes:
    """Each is new, pages and all, so that no cache can serve it."""
    request, number = sample("en"), next(_serial)
    if kind == "untouched":
        request["messages"] = [request["messages"][0], {"role": "user", "content": f"What is {number} squared?"}]
    elif kind == "heavy":
        request["messages"] = [{"role": "user", "content": f"Check every order of shop {number}."}]
        for step in range(_HEAVY_ROUNDS):
            items = [{"sku": f"{number}-{step}-{line}", "price": 2.5 * line, "count": line} for line in range(20)]
            call = {"id": f"c{step}", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
            result = {"role": "tool", "tool_call_id": call["id"], "content": json.dumps({"items": items})}
            request["messages"] += [{"role": "assistant", "tool_calls": [call]}, result]
    else:
        reply = json.loads(request["messages"][-1]["content"])
        reply["results"] = [{**page, "content": f"{page['content']} Page {number}."} for page in reply["results"]]
        request["messages"][-1]["content"] = json.dumps(reply)
    return json.dumps(request).encode()


def command_for(name: str, upstream: str, port: int, folder: Path) -> list[str]:
    # Ours is the one that is running now. LiteLLM may need an environment of its own, which the PATH then names.
    beside_python = str(Path(sys.executable).parent)
    if name == "ctxbudget":
        places, arguments = [beside_python, os.environ["PATH"]], ["serve", "--upstream", upstream]
    else:
        target = {"model": "openai/gpt-4o", "api_base": f"{upstream}/v1", "api_key": _KEY}
        models, config = [{"model_name": "gpt-4o", "litellm_params": target}], folder / "litellm.yaml"
        config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": _KEY}}))
        places, arguments = [os.environ["PATH"], beside_python], ["--config", str(config), "--telemetry", "False"]
    if not (program := shutil.which(name, path=os.pathsep.join(places))):
        raise RuntimeError("it is not on the PATH")
    return [program, *arguments, "--host", "127.0.0.1", "--port", str(port)]


@contextmanager
def running(command: list[str], port: int, folder: Path) -> Iterator[None]:
    env = os.environ | QUIET | {"CTXBUDGET_HOME": str(folder)}
    env["CTXBUDGET__DEFAULT__MAX_INPUT_TOKENS"] = "8000"  # so that the heavy requests must be cut
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, env=env, cwd=folder, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + _START_S
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"it did not start: {(folder / 'log').read_text().strip()[-200:]}")
                time.sleep(0.1)
            yield
        finally:
            process.kill()


async def _load(port: int, kind: str, requests: int, concurrency: int) -> tuple[float, float, float]:
    """Median milliseconds, requests a second, and the share of the bytes that reached the upstream."""
    bodies, calls = [new_body(kind) for _ in range(requests)], []

    async def caller() -> None:
        while bodies:
            calls.append(await _post(session, port, bodies.pop()))

    async with aiohttp.ClientSession() as session:
        start = time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(concurrency)))
        rate = requests / (time.perf_counter() - start)
    return median(ms for ms, _ in calls), rate, median(share for _, share in calls)


async def _post(session: aiohttp.ClientSession, port: int, body: bytes) -> tuple[float, float]:
    """Milliseconds, and the share of the bytes that reached the upstream."""
    headers, start = {"content-type": "application/json", "authorization": f"Bearer {_KEY}"}, time.perf_counter()
    async with session.post(f"http://127.0.0.1:{port}/v1/chat/completions", data=body, headers=headers) as reply:
        if reply.status != 200:
            raise RuntimeError(f"it answered {reply.status}: {(await reply.text())[:200]}")
        share = (await reply.json())["created"] / len(body)
    return 1000 * (time.perf_counter() - start), share


async def _beside_heavy_calls(port: int, requests: int) -> str:
    async def heavy() -> None:
        while len(loaded) < max(2, requests):
            heavies.append((await _post(session, port, new_body("heavy")))[0])

    async with aiohttp.ClientSession() as session:
        idle = median([(await _post(session, port, new_body("untouched")))[0] for _ in range(requests)])
        loaded, heavies = list[float](), list[float]()
        load = asyncio.gather(*(heavy() for _ in range(_HEAVY_CALLS)))
        while len(loaded) < max(2, requests) and not load.done():
            await asyncio.sleep(0.005)
            loaded.append((await _post(session, port, new_body("untouched")))[0])
        await load
    p99 = quantiles(loaded, n=100, method="inclusive")[-1]
    return (
        f"A light call takes {idle:.1f} ms when idle. Beside {_HEAVY_CALLS} calls of {_HEAVY_ROUNDS} rounds, taking "
        f"{median(heavies):,.0f} ms each, its median is {median(loaded):.1f} ms and its p99 {p99:.1f} ms: "
        f"{p99 / idle:.1f} times its idle time."
    )


def measure(names: Sequence[str], requests: int) -> tuple[Table, list[str]]:
    table, notes = Table("proxy", "request", "added ms, median", "requests/s", "bytes forwarded"), []
    kinds, upstream_port = ("untouched", "compressible"), unused_port()
    with (
        tempfile.TemporaryDirectory() as name,
        running([sys.executable, "-m", __name__, str(upstream_port)], upstream_port, Path(name)),
    ):
        direct = {kind: asyncio.run(_load(upstream_port, kind, requests, 1))[0] for kind in kinds}
        for proxy in track(names, "proxies", transient=True):
            port, folder = unused_port(), Path(tempfile.mkdtemp(dir=name))
            try:
                with running(command_for(proxy, f"http://127.0.0.1:{upstream_port}", port, folder), port, folder):
                    for kind in kinds:
                        asyncio.run(_load(port, kind, 10, 1))
                        latency, _, share = asyncio.run(_load(port, kind, requests, 1))
                        rate = asyncio.run(_load(port, kind, requests, _CONCURRENCY))[1]
                        table.add_row(proxy, kind, f"{latency - direct[kind]:.1f}", f"{rate:.0f}", f"{share:.0%}")
                    if proxy == "ctxbudget":
                        notes.append(asyncio.run(_beside_heavy_calls(port, requests)))
            except (RuntimeError, aiohttp.ClientError) as error:
                notes.append(f"Skipped {proxy}: {error}")
    return table, notes


async def _answer(request: web.Request) -> web.Response:
    return web.json_response({**_REPLY, "created": len(await request.read())})  # a field that every proxy passes on


if __name__ == "__main__":
    upstream = web.Application(client_max_size=2**26)
    upstream.router.add_post("/{path:.*}", _answer)
    web.run_app(upstream, host="127.0.0.1", port=int(sys.argv[1]), access_log=None)
