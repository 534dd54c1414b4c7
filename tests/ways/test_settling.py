"""Every call is settled exactly once, whatever befalls it or its store."""

import asyncio
import contextlib
import gc
import itertools
import random
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import redis
from builders import chat, user
from loopback import chunks, completion
from processes import free_port, redis_server, until
from test_proxy import post, serving

import ctxbudget
from ctxbudget.calls import call as calls
from ctxbudget.errors import StoreUnavailable
from ctxbudget.spend import debts
from ctxbudget.spend.account import Account, store_of
from ctxbudget.spend.recovery import recover
from ctxbudget.spend.store import Counter, Earmark

HELLO = chat(user("Hi"), max_tokens=5)
LIMIT = 10**7


def budget_at(store, **spend):
    return ctxbudget.Budget(ranker="lexical", tokens_per_day=LIMIT, spend={"store": store, **spend})


def ledger(budget, metric="tokens"):
    recover(store_of(budget))
    return store_of(budget).spent([Account(budget, None).counter(None, metric, "day")])[0]


def assert_nothing_is_held(budget):
    counter = Account(budget, None).counter(None, "tokens", "day")
    assert store_of(budget).reserve("all", [Earmark(counter, LIMIT - ledger(budget), LIMIT)], 60) is None


def make_unreliable(store, dice, monkeypatch):
    """A command may fail before it is carried out. On Redis, its answer may be lost too."""
    owner, name = (store._client, "eval") if hasattr(store, "_client") else (store._ledger, "_begun")
    real, error = getattr(owner, name), redis.TimeoutError if name == "eval" else sqlite3.OperationalError

    def unreliable(*arguments):
        if (roll := dice.random()) < 0.1:
            raise error("before")
        result = real(*arguments)
        if roll < 0.25 and name == "eval":
            raise error("after")
        return result

    monkeypatch.setattr(owner, name, unreliable)


@pytest.mark.parametrize("seed", [1, 2])
def test_under_random_faults_the_ledger_equals_the_upstreams_total(server, store_url, monkeypatch, seed):
    dice, billed, numbers = random.Random(seed), {}, itertools.count()

    def reply(_, body):
        usage = {"prompt_tokens": 1000 + int(body["user"]), "completion_tokens": 3}
        if int(body["user"]) % 7 == 0:
            return 503, {"error": {"message": "overloaded"}}
        billed[int(body["user"])] = sum(usage.values())
        # Each piece has the whole usage, so that a stream that is left can be settled exactly too.
        return 200, [piece | {"usage": usage} for piece in chunks()] if body.get("stream") else completion(usage=usage)

    server.reply, budget = reply, budget_at(store_url, when_store_is_down=dice.choice(["allow", "refuse"]))

    async def one(create):
        way, number = dice.choice(["whole", "stream", "left"]), next(numbers)
        cancels, moment = dice.choice([0, 1, 2]), dice.choice(["fitting", "replied", "settling"])

        def cancel(now):
            for turn in range(cancels * (now == moment)):
                asyncio.get_running_loop().call_later(turn * dice.random() / 1000, task.cancel)

        async def call():
            cancel("fitting")
            result = await create(**HELLO, user=str(number), stream=way != "whole")
            if way != "whole":
                cancel("replied")
                async with result:
                    async for piece in result:
                        if piece.choices[0].finish_reason:
                            cancel("settling")
                        elif way == "left":
                            break

        task = asyncio.create_task(call())
        with contextlib.suppress(asyncio.CancelledError, openai.APIError, StoreUnavailable):
            await task

    async def run():
        async with openai.AsyncOpenAI(base_url=server.url, api_key="k", max_retries=0) as plain:
            create = ctxbudget.wrap(plain, budget).chat.completions.create
            for _ in range(6):
                await asyncio.gather(*(one(create) for _ in range(25)))

    with monkeypatch.context() as faults:
        make_unreliable(store_of(budget), random.Random(seed), faults)
        asyncio.run(run())
        until(lambda: not calls._open)
    debts.pay(store_of(budget), wait=True)
    assert len(billed) > 40 and (ledger(budget), ledger(budget, "calls")) == (sum(billed.values()), len(billed))
    assert_nothing_is_held(budget)


@pytest.mark.parametrize("cancels", [1, 2, 3])
def test_a_call_that_is_cancelled_while_the_provider_works_is_charged_once(server, tmp_path, cancels):
    release, budget = threading.Event(), budget_at(str(tmp_path / "s.db"))
    server.reply = lambda *_: (release.wait(30), (200, completion()))[1]

    async def run():
        create = ctxbudget.wrap(openai.AsyncOpenAI(base_url=server.url, api_key="k"), budget).chat.completions.create
        task = asyncio.create_task(create(**HELLO))
        await asyncio.to_thread(until, lambda: server.raw)
        for _ in range(cancels):
            task.cancel()
            await asyncio.sleep(0)
        await asyncio.wait([task])

    asyncio.run(run())
    release.set()
    until(lambda: not calls._open)
    assert (ledger(budget, "calls"), ledger(budget)) == (1, ctxbudget.count(HELLO))
    assert_nothing_is_held(budget)


def test_a_settlement_that_redis_carries_out_late_counts_once(tmp_path):
    with redis_server(tmp_path) as process:
        budget = budget_at(process.url)
        (account := Account(budget, None)).reserve({"tokens": 50})
        process.send_signal(signal.SIGSTOP)
        account.settle({"tokens": 12})
        process.send_signal(signal.SIGCONT)
        debts.pay(store_of(budget), wait=True)
        assert ledger(budget) == 12
        assert_nothing_is_held(budget)


def test_what_is_owed_at_exit_is_written_by_the_next_process(tmp_path, home):
    port = free_port()
    program = f"""
import ctxbudget
from ctxbudget.spend import Account
Account(ctxbudget.Budget(spend={{"store": "redis://127.0.0.1:{port}/0"}}), None).settle({{"tokens": 12}})
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
    with redis_server(tmp_path, port=port) as process:
        assert ledger(budget_at(process.url)) == 12 and not list(home.rglob("*.json"))


def test_200_threads_share_a_store(store_url):
    store, counter, start = store_of(budget_at(store_url)), Counter("2026-01", "a"), threading.Barrier(200)

    def call(number):
        start.wait()
        assert store.reserve(str(number), [Earmark(counter, 1, 1000)], 60) is None
        debts.settle(store, debts.Debt(str(number), {counter: 1}))

    with ThreadPoolExecutor(200) as pool:
        list(pool.map(call, range(200)))
    debts.pay(store, wait=True)
    assert store.spent([counter]) == [200]


def test_any_node_of_a_redis_cluster_will_do(tmp_path):
    buses = free_port(), free_port()
    options = [("--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-config-file", bus) for bus in buses]
    with redis_server(tmp_path, *options[0]) as one, redis_server(tmp_path, *options[1]) as two:
        nodes = [redis.Redis(port=process.port) for process in (one, two)]
        for node, slots in zip(nodes, ((0, 8191), (8192, 16383)), strict=True):
            node.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
        nodes[1].execute_command("CLUSTER", "MEET", "127.0.0.1", one.port, buses[0])
        until(lambda: all("cluster_state:ok" in str(node.execute_command("CLUSTER", "INFO")) for node in nodes))
        for process in (one, two):
            (account := Account(budget_at(process.url), None)).reserve({"tokens": 50})
            account.settle({"tokens": 12})
        assert ledger(budget_at(one.url)) == 24


def test_streams_that_are_open_when_the_proxy_is_stopped_are_charged(server, tmp_path):
    release, budget = threading.Event(), budget_at(str(tmp_path / "spend.sqlite3"))
    server.reply = lambda *_: (200, (piece for piece in chunks() if piece == chunks()[0] or release.wait(60)))
    toml = f"[deployments.default]\nranker = 'lexical'\ntokens_per_day = {LIMIT}\n[proxy]\nshutdown_s = 0.2"
    with serving(tmp_path, server, toml) as proxy, ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            pool.submit(post, proxy, HELLO | {"stream": True})
        until(lambda: len(server.raw) == 8)
        proxy.terminate()
        proxy.wait(30)
    release.set()
    assert ledger(budget, "calls") == 8
    assert_nothing_is_held(budget)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_stream_that_is_dropped_is_settled_quietly_and_outside_the_collector(server):
    threads = []
    client = openai.OpenAI(base_url=server.url, api_key="k")
    create = ctxbudget.wrap(
        client, on_report=lambda _: threads.append(threading.current_thread())
    ).chat.completions.create
    for _ in range(6):
        next(create(**HELLO, stream=True))
        gc.collect()
    until(lambda: len(threads) == 6)
    assert threading.current_thread() not in threads


def test_a_response_that_was_read_in_part_cannot_be_read_again(server):
    client = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"))
    with client.chat.completions.with_streaming_response.create(**HELLO, stream=True) as response:
        next(response.iter_lines())
        with pytest.raises(openai.OpenAIError, match="already been streamed"):
            response.read()
