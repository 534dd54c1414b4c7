"""Whether the console, the ledger, the log and a mock provider agree on mixed calls through two replicas."""

import asyncio
import csv
import json
import os
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import aiohttp
import tomlkit
from aiohttp import web
from aiohttp.test_utils import unused_port

from ctxbudget import Budget
from ctxbudget.console.keys import VARIABLE
from ctxbudget.spend.account import Account, store_of
from ctxbudget.wire import Json

from .proxy import command_for, new_body, running

_KEY, _CALLERS, _DEPLOYMENTS = "an-admin-key-for-the-benchmark", 8, ("support", "research")
_USD_A_MILLION = {"input": 2, "cache_read": 1, "output": 8}
_METRICS = ("calls", "tokens", "usd")


class Provider:
    """It refuses some requests, asks for more in some, and adds up its own bill, with dollars in billionths."""

    def __init__(self) -> None:
        self.bill, self.kinds, self._dice = Counter[str](), Counter[str](), random.Random(0)

    async def answer(self, request: web.Request) -> web.Response:
        body, dice = await request.json(), self._dice
        is_first = "asked-for-more" not in json.dumps(body)
        if is_first and dice.random() < 0.03:
            self.kinds["refused"] += 1
            return web.json_response({"error": {"message": "not now"}}, status=dice.choice([429, 500]))
        fresh, cached, output = dice.randrange(900, 2000), dice.choice([0, 0, 1024]), dice.randrange(1, 300)
        usd = sum(
            tokens * price for tokens, price in zip((fresh, cached, output), _USD_A_MILLION.values(), strict=True)
        )
        self.bill.update(calls=is_first, tokens=fresh + cached + output, usd=1000 * usd)
        if request.path.endswith("/messages"):
            self.kinds["in Anthropic's format"] += 1
            usage: Json = {"input_tokens": fresh, "cache_read_input_tokens": cached, "output_tokens": output}
            return web.json_response({"type": "message", "content": [{"type": "text", "text": "OK"}], "usage": usage})
        message: Json = {"role": "assistant", "content": "OK"}
        if body.get("tools") and is_first and dice.random() < 0.3:
            self.kinds["expanded"] += 1
            function = {"name": "expand", "arguments": '{"about": "asked-for-more dogs"}'}
            message |= {"content": None, "tool_calls": [{"index": 0, "id": "1", "function": function}]}
        usage = {"prompt_tokens": fresh + cached, "completion_tokens": output}
        usage["prompt_tokens_details"] = {"cached_tokens": cached}
        end = {"index": 0, "finish_reason": "stop" if message["content"] else "tool_calls"}
        if not body.get("stream"):
            return web.json_response({"choices": [end | {"message": message}], "usage": usage})
        self.kinds["streamed"] += is_first
        events = [{"choices": [end | {"delta": message}]}, {"choices": [], "usage": usage}]
        text = "".join(f"data: {event}\n\n" for event in [*map(json.dumps, events), "[DONE]"])
        return web.Response(text=text, content_type="text/event-stream")


def measure(calls: int, store: str) -> Iterator[str]:
    provider, upstream, ports = Provider(), unused_port(), [unused_port(), unused_port()]
    with tempfile.TemporaryDirectory() as name, ExitStack() as replicas:
        os.environ |= {VARIABLE: _KEY, "CTXBUDGET_BENCH_KEY": "on-loopback-only"}
        (config := Path(name) / "budgets.toml").write_text(_config(store or str(Path(name) / "spend.db")))
        for port in ports:
            folder = Path(tempfile.mkdtemp(dir=name))
            command = command_for("ctxbudget", f"http://127.0.0.1:{upstream}/v1", port, folder)
            replicas.enter_context(running([*command, "--config", str(config)], port, folder))
        sums = asyncio.run(_traffic(provider, upstream, ports, calls))
        sums["the ledger"] = _in_ledger(Budget.from_file(config))
    yield f"{calls:,} calls through two replicas: " + ", ".join(f"{n:,} {kind}" for kind, n in provider.kinds.items())
    for whose, figures in ({"the provider": provider.bill} | sums).items():
        yield f"{whose}: {figures['calls']:,} calls, {figures['tokens']:,} tokens, ${figures['usd'] / 1e9:.9f}"
    yield "They agree." if all(figures == provider.bill for figures in sums.values()) else "They differ."


def _config(store: str) -> str:
    prices = {f"{kind}_usd_per_million_tokens": price for kind, price in _USD_A_MILLION.items()}
    shared = {"prices": prices, "spend": {"store": store}}
    limited = {"max_input_tokens": 900, "per_user": {"usd_per_day": 1000}}
    deployments = {"default": shared, _DEPLOYMENTS[0]: shared | limited, _DEPLOYMENTS[1]: shared}
    proxy = {"upstream_key_env": "CTXBUDGET_BENCH_KEY", "keys": {f"the-key-of-{name}": name for name in _DEPLOYMENTS}}
    return tomlkit.dumps({"deployments": deployments, "proxy": proxy})


async def _traffic(provider: Provider, upstream: int, ports: list[int], calls: int) -> dict[str, Counter[str]]:
    dice, numbers = random.Random(1), iter(range(calls))

    async def caller() -> None:
        for number in numbers:
            kind, user = dice.choice(["untouched", "compressible", "anthropic"]), f"user-{dice.randrange(50)}"
            path, body = "chat/completions", json.loads(new_body(kind)) | {"user": user, "stream": dice.random() < 0.4}
            if kind == "anthropic":
                path, body = (
                    "messages",
                    {"model": "claude-sonnet-4-5", "max_tokens": 300, "metadata": {"user_id": user}},
                )
                body["messages"] = [{"role": "user", "content": f"What is {number} squared?"}]
            url, key = f"http://127.0.0.1:{dice.choice(ports)}/v1/{path}", f"the-key-of-{dice.choice(_DEPLOYMENTS)}"
            async with session.post(url, json=body, headers={"authorization": f"Bearer {key}"}) as reply:
                await reply.read()

    async def exported(port: int, by: str) -> Counter[str]:
        url, total = f"http://127.0.0.1:{port}/console/export.csv?by={by}", Counter[str]()
        async with session.get(url, headers={"authorization": f"Bearer {_KEY}"}) as reply:
            for row in csv.DictReader((await reply.text("utf-8-sig")).splitlines()):
                total.update({metric: int(row[metric].replace(".", "")) for metric in _METRICS})
        return total

    (app := web.Application()).router.add_post("/{path:.*}", provider.answer)
    await (runner := web.AppRunner(app, access_log=None)).setup()
    await web.TCPSite(runner, "127.0.0.1", upstream).start()
    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(caller() for _ in range(_CALLERS)))
        await asyncio.sleep(2)  # the log is written a moment after each call
        sums = {"the console, by day": await exported(ports[0], "day")}
        sums["the console, by user, from the log"] = await exported(ports[1], "user")
    await runner.cleanup()
    return sums


def _in_ledger(budget: Budget) -> Counter[str]:
    month = store_of(budget).totals(Account(budget, None).periods["month"])
    return Counter({metric: sum(month.get((name, metric), 0) for name in _DEPLOYMENTS) for metric in _METRICS})
