"""No spend is lost when a process dies, a store stays down or fails over, or a disk fills."""

import contextlib
import json
import multiprocessing
import os
import random
import resource
import signal
import sqlite3
import subprocess
import sys
import time

import openai
import pytest
import redis
from builders import chat, user
from loopback import chunks, completion
from processes import free_port, redis_server, until
from test_settling import assert_nothing_is_held, budget_at, ledger

import ctxbudget
from ctxbudget.spend import debts, recovery
from ctxbudget.spend.account import Account, store_of
from ctxbudget.spend.store import Counter, Estimate

A = Counter("2026-01", "a")
HELLO = chat(user("Hi"), max_tokens=5)
COST = ctxbudget.count(HELLO) + 5  # both its estimate and its bill
USAGE = {"prompt_tokens": COST - 5, "completion_tokens": 5}
# Its workers are forked, so that each kill does not cost a start of Python.
WORKERS = """
import json, os, sys, ctxbudget, openai
url, budget, request = sys.argv[1], ctxbudget.Budget(**json.loads(sys.argv[2])), json.loads(sys.argv[3])
ctxbudget.fit(request, budget), openai.OpenAI(api_key="k").chat.completions
for _ in sys.stdin:
    if not (worker := os.fork()):
        create = ctxbudget.wrap(openai.OpenAI(base_url=url, api_key="k"), budget).chat.completions.create
        create(**request)
        print(os.getpid(), flush=True)
        while True:
            create(**request), list(create(**request, stream=True))
    os.waitpid(worker, 0)
    print(flush=True)
"""


def test_after_kills_at_random_points_the_ledger_has_all_that_the_provider_billed(server, store_url):
    dice, kills, budget = random.Random(7), 25, budget_at(store_url)

    def reply(_, body):
        time.sleep(0.01)
        return 200, [*chunks(), chunks()[0] | {"choices": [], "usage": USAGE}] if body.get("stream") else completion(
            usage=USAGE
        )

    server.reply = reply
    settings = {"ranker": "lexical", "tokens_per_day": budget.tokens_per_day, "spend": {"store": store_url}}
    command = [sys.executable, "-c", WORKERS, server.url, json.dumps(settings), json.dumps(HELLO)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as parent:
        for _ in range(kills):
            parent.stdin.write(b"\n")
            worker = int(parent.stdout.readline())
            time.sleep(dice.random() / 10)
            os.kill(worker, dice.choice([signal.SIGTERM, signal.SIGKILL]))
            parent.stdout.readline()
    recovery.recover(store_of(budget), every_s=0)
    # A call that dies between its reservation and its sending is charged too.
    unsent, rest = divmod(ledger(budget) - COST * len(server.bodies), COST)
    assert rest == 0 and 0 <= unsent <= kills / 2
    assert_nothing_is_held(budget)


def test_a_charge_for_now_gives_way_to_the_real_one_and_that_counts_once(store_url):
    store = store_of(budget_at(store_url))
    store.reserve("slow", [], 0.01, Estimate("alive", {A: 100}))
    store.reserve("quick", [], 60, Estimate("alive", {A: 1000}))
    time.sleep(0.05)
    for _ in range(2):
        store.forfeit(["dead"])
    assert store.spent([A]) == [100] and store.charged_for_now("slow") == {A: 100}
    assert [store.settle("slow", {A: 7}, once=True) for _ in range(2)] == [[7], [7]]
    assert store.settle("quick", {A: 1}) == [8] and not store.charged_for_now("slow")


@pytest.mark.parametrize("version", [1, 2])
def test_a_file_of_owed_spend_outlives_restarts_and_is_paid_once(tmp_path, home, version):
    budget = budget_at(f"redis://127.0.0.1:{(port := free_port())}/0")
    start = f"""
import os, ctxbudget
from ctxbudget.spend import Account
Account(ctxbudget.Budget(spend={{"store": {budget.spend.store!r}}}), None).settle({{"tokens": 12}})
os._exit(0)
"""
    for _ in range(2):
        subprocess.run([sys.executable, "-c", start], check=True, capture_output=True)
    first, _ = home.rglob("*.json")
    if version == 1:
        ((hold, rows, _),) = json.loads(first.read_text())["debts"]
        first.write_text(json.dumps({"version": 1, "debts": [[hold, [[*row[:2], int(row[2])] for row in rows]]]}))
    first.with_name("copy.json").write_text(first.read_text())  # as if its payer had died before deleting it
    with redis_server(tmp_path, port=port):
        assert ledger(budget) == 24 and not list(home.rglob("*.json"))


def test_a_pool_worker_that_meets_a_busy_store_loses_nothing(server, tmp_path):
    budget = budget_at(str(tmp_path / "s.db"))
    blocker = []

    def reply(*_):
        blocker.append(sqlite3.connect(budget.spend.store, isolation_level=None, check_same_thread=False))
        blocker[0].execute("BEGIN IMMEDIATE")
        return 200, completion()

    def job():
        ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), budget).chat.completions.create(**HELLO)

    server.reply = reply
    (worker := multiprocessing.get_context("fork").Process(target=job)).start()
    worker.join()
    blocker[0].close()
    assert ledger(budget) == 12


def test_after_a_failover_a_new_connection_is_made(tmp_path):
    with redis_server(tmp_path) as old, redis_server(tmp_path) as new:
        store = store_of(budget_at(old.url))
        store.settle("before", {A: 1})
        redis.Redis(port=old.port).execute_command("REPLICAOF", "127.0.0.1", free_port())
        for connection in store._node.connection_pool._available_connections:
            connection.port = new.port  # the name now leads there, but open connections stay
        assert store.settle("after", {A: 5}) == [5]


@contextlib.contextmanager
def full_disk(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_spend_and_recordings_go_on_when_a_full_disk_has_room_again(server, tmp_path, caplog):
    budget, path = budget_at(str(tmp_path / "s.db")), tmp_path / "calls.jsonl"
    create = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), record=path).chat.completions.create
    (account := Account(budget, None)).reserve({"tokens": 50})
    with full_disk(20):
        account.settle({"tokens": 12})
        create(**HELLO)
    create(**HELLO)
    until(lambda: not debts.are_owed(store_of(budget)))
    stump, whole = path.read_text().splitlines()
    assert ledger(budget) == 12 and len(stump) == 20 and json.loads(whole)["reply"] and "cannot record" in caplog.text
