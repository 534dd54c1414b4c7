"""The console with a full log: the time for each screen, the store's size, and what logging adds to a call."""

import os
import random
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from aiohttp.test_utils import unused_port

from ctxbudget import Budget, fit, journal
from ctxbudget.calls import Answer, Call, Gate, Hear, Steps, life
from ctxbudget.clients.driving import result_of
from ctxbudget.console.keys import VARIABLE
from ctxbudget.journal.writer import prune
from ctxbudget.samples import sample
from ctxbudget.spend.account import Account, store_of
from ctxbudget.spend.redis_store import RedisStore
from ctxbudget.wire import Json, Route, wire_named

from .proxy import running

_DAYS, _DEPLOYMENTS, _USERS, _BATCH = 29, 10, 20_000, 10_000
_MODELS = ("gpt-4o", "gpt-5", "claude-sonnet-4-5")
_TIMED_CALLS, _ROUNDS = 500, 5
_KEY = "an-admin-key-for-the-benchmark"


def measure(calls: int, store: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {"CTXBUDGET_HOME": name, VARIABLE: _KEY}
        budget = Budget().replace(spend={"store": store or str(folder / "spend.db")}, log={"max_calls": calls})
        _fill(budget, calls)
        full = _megabytes(budget)
        _fill(budget, calls // 4)
        yield f"{calls:,} calls take {full:,.0f} MB, and after {calls // 4:,} more it is {_megabytes(budget):,.0f} MB."
        yield from _screens(budget, folder)
        yield _cost_of_logging("by default", budget, is_counted=False)
        yield _cost_of_logging("with a ledger, as in the proxy", budget, is_counted=True)
        yield _cost_of_logging("with text", budget.replace(log={"text_days": 1}), is_counted=True)


def _fill(budget: Budget, calls: int) -> None:
    """Through the log's own writer. The entries are those of one real cut, under many names and times."""
    dice, now, report = random.Random(calls), time.time(), fit(sample("en"), Budget(max_input_tokens=700)).report
    budgets = [budget.replace(deployment=f"app-{n}", per_user={"usd_per_day": 5000}) for n in range(_DEPLOYMENTS)]
    (pattern := journal.Entry("", "", "")).describe(report)
    counted = Counter[tuple[int, int, str]]()
    for number in range(calls):
        began, place, model = now - _DAYS * 86_400 * (1 - number / calls), number % _DEPLOYMENTS, dice.choice(_MODELS)
        names: Json = {"deployment": f"app-{place}", "user": f"user-{dice.randrange(_USERS)}", "model": model}
        known: Json = {"id": journal.new_id(began), "day": time.strftime("%Y-%m-%d", time.gmtime(began)), "api": "chat"}
        paid: Json = {"tokens": 800, "usd": 0.002, "usd_saved": 0.001}
        journal.add(budgets[place], journal.Entry(**vars(pattern) | names | known | paid))
        counted[int(began // 86_400), place, model] += 1
        if number % _BATCH == 0:
            journal.flush()
    for (day, place, model), times in counted.items():
        account = Account(budgets[place], "user-1", now=day * 86_400)
        account.model = model
        account.settle({"calls": times, "tokens": 800 * times, "usd": 0.002 * times, "usd_saved": 0.001 * times})
    journal.flush()
    prune(store_of(budget), budget.log.max_calls)


def _megabytes(budget: Budget) -> float:
    if isinstance(store_of(budget), RedisStore):
        from redis import Redis

        return float(Redis.from_url(str(budget.spend.store)).info("memory")["used_memory"]) / 1e6
    ledger = Path(str(budget.spend.store))
    return sum(file.stat().st_size for file in ledger.parent.glob(f"{ledger.name}*")) / 1e6


def _screens(budget: Budget, folder: Path) -> Iterator[str]:
    call_id, port = _call(budget.replace(log={"text_days": 1}), sample("en"), Gate()), unused_port()
    journal.flush()
    screens = {
        "overview": "",
        "overview of a year": f"?from={time.strftime('%Y-%m-%d', time.gmtime(time.time() - 365 * 86_400))}",
        "calls": "/calls",
        "calls of one user": "/calls?user=user-77&deployment=app-3",
        "a search that finds nothing": "/calls?q=nowhere",
        "one call": f"/calls/{call_id}",
        "what if": f"/what-if?id={call_id}&keep=0.8",
        "CSV by day": "/export.csv",
        "CSV by user": "/export.csv?by=user",
    }
    program = str(Path(sys.executable).with_name("ctxbudget"))
    with running([program, "console", "--store", str(budget.spend.store), "--port", str(port)], port, folder):
        for name, path in screens.items():
            seconds = [_seconds_for(f"http://127.0.0.1:{port}/console{path}") for _ in range(_ROUNDS)]
            yield f"{name}: {1000 * median(seconds):,.0f} ms, and {1000 * max(seconds):,.0f} ms at worst"


def _seconds_for(url: str) -> float:
    start = time.perf_counter()
    with urllib.request.urlopen(urllib.request.Request(url, headers={"authorization": f"Bearer {_KEY}"})) as reply:
        reply.read()
    return time.perf_counter() - start


def _cost_of_logging(name: str, budget: Budget, is_counted: bool) -> str:
    """The processor's time includes that of the log's thread, which the caller does not wait for."""
    logged = budget if is_counted else budget.replace(spend={"store": None})
    request, added = sample("en"), []
    for _ in range(_ROUNDS):
        (wait, work), (bare_wait, bare_work) = (
            _timed(one, request) for one in (logged, logged.replace(log={"days": 0}))
        )
        added.append((wait - bare_wait, work - bare_work))
    wait, work = map(median, zip(*added, strict=True))
    return f"Logging {name} adds {wait:.2f} ms to a call of {bare_wait:.1f} ms, and {work:.2f} ms of processor time."


def _timed(budget: Budget, request: Json) -> tuple[float, float]:
    """Milliseconds for each call: the median wait, and the mean time of the processor."""
    waits, gate, began = [], Gate(), time.process_time()
    for _ in range(_TIMED_CALLS):
        start = time.perf_counter()
        _call(budget, request, gate)
        waits.append(time.perf_counter() - start)
    journal.flush()
    return 1000 * median(waits), 1000 * (time.process_time() - began) / _TIMED_CALLS


def _call(budget: Budget, request: Json, gate: Gate) -> str:
    call = Call(gate, request, Route(wire_named("chat")), budget, "")
    result_of(life(call, _answer))
    return call.id


def _answer(request: Json, hear: Hear) -> Steps[Answer]:
    yield from ()
    reply = {"choices": [{"message": {"content": "OK"}}], "usage": {"prompt_tokens": 900, "completion_tokens": 1}}
    return Answer(hear(reply) or reply)
