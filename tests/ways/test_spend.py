"""The stores' contract, and limits through `wrap`."""

import asyncio
import contextlib
import gc
import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import openai
import pytest
from builders import EVIDENCE, chat, search, user
from loopback import chunks, completion
from test_cli import run
from test_wrap import Sailing

import ctxbudget
from ctxbudget.spend.account import Account, store_of
from ctxbudget.spend.store import Counter, Earmark, Refusal

A, B = Counter("2026-01-01", "a"), Counter("2026-01", "b")
HELLO = chat(user("Hi"), max_tokens=5)  # reserves 23 tokens, and is billed 12


@pytest.fixture
def store(store_url):
    return store_of(ctxbudget.Budget(spend={"store": store_url}))


def test_a_store_reserves_all_claims_or_none(store):
    assert store.reserve("1", [Earmark(A, 6, 10)], 60) is None
    assert store.reserve("2", [Earmark(B, 9, 10), Earmark(A, 6, 10)], 60) == Refusal(1, 0, in_flight=True)
    assert store.reserve("3", [Earmark(B, 10, 10)], 60) is None
    assert store.reserve("1", [Earmark(A, 10, 10)], 60) is None  # in place of its own earlier hold
    assert store.settle("1", {A: 5, B: 10**15}) == [5, 10**15] == store.spent([A, B])
    assert store.reserve("2", [Earmark(A, 6, 10)], 60) == Refusal(0, 5, in_flight=False)
    store.reset([A])
    assert store.period(A.period) == {} and store.period(B.period) == {"b": 10**15}


def test_a_reservation_is_released_or_expires(store):
    store.reserve("failed", [Earmark(A, 10, 10)], 60)
    store.settle("failed", {})
    assert store.reserve("killed", [Earmark(A, 10, 10)], 0.05) is None
    time.sleep(0.1)
    assert store.reserve("next", [Earmark(A, 10, 10)], 60) is None


def test_racing_reservations_never_pass_the_limit(store):
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda i: store.reserve(str(i), [Earmark(A, 1, 20)], 60), range(100))).count(None) == 20


def test_a_version_1_ledger_opens_and_a_newer_one_is_refused(tmp_path):
    for version in (1, 99):
        with contextlib.closing(sqlite3.connect(tmp_path / f"{version}.db")) as db:
            db.executescript(f"""
                CREATE TABLE counters (period TEXT, name TEXT, spent INTEGER NOT NULL, PRIMARY KEY (period, name)) WITHOUT ROWID;
                CREATE TABLE holds (hold TEXT, period TEXT, name TEXT, amount INTEGER NOT NULL, expires REAL NOT NULL);
                INSERT INTO counters VALUES ('{datetime.now(UTC):%Y-%m}', '["default", null, "usd"]', 2500000000);
                PRAGMA user_version = {version};""")
    with pytest.raises(ctxbudget.SpendLimitReached, match=r"used 2\.5 of"):
        Account(ctxbudget.Budget(usd_per_month=2, spend={"store": str(tmp_path / "1.db")}), None).share_spent("usd")
    with pytest.raises(ctxbudget.BudgetError, match="newer ctxbudget"):
        store_of(ctxbudget.Budget(spend={"store": str(tmp_path / "99.db")})).spent([A])


def creator(server, on_alert=None, **settings):
    client = openai.OpenAI(base_url=server.url, api_key="k", max_retries=0)
    return ctxbudget.wrap(client, ctxbudget.Budget(**settings), on_alert=on_alert).chat.completions.create


def spent(metric="tokens"):
    account = Account(ctxbudget.Budget(), None)
    return store_of(ctxbudget.Budget()).spent([account.counter(None, metric, "day")])[0]


@pytest.mark.parametrize("limit", [{"tokens_per_day": 120}, {"tokens_per_month": 120}, {"usd_per_day": 0.00046}])
def test_one_alert_comes_and_then_the_limit(server, limit, caplog):
    alerts = []
    create = creator(server, alerts.append, **limit)
    with pytest.raises(ctxbudget.SpendLimitReached, match="resets at") as raised:
        for _ in range(20):
            create(**HELLO, extra_body={"ctxbudget": False})
    assert len(server.bodies) == 9 and spent() == 108 and not raised.value.in_flight
    assert [alert.limit for alert in alerts] == list(limit) and "has used" in caplog.text


def test_near_the_limit_the_window_tightens_and_service_goes_on(server):
    create = creator(server, tokens_per_day=100_000)
    create(**search())
    Account(ctxbudget.Budget(tokens_per_day=1), None).settle({"tokens": 95_000})
    create(**search())
    assert ctxbudget.count(server.bodies[1]) < ctxbudget.count(server.bodies[0]) and EVIDENCE in json.dumps(
        server.bodies[1]
    )


def test_each_user_has_a_limit_and_no_call_can_lift_it(server):
    create = creator(server, per_user={"tokens_per_day": 30})
    for name in ("ann", "bo", openai.omit):
        create(**HELLO, user=name)
        with pytest.raises(ctxbudget.SpendLimitReached, match=r"per_user\.tokens_per_day"):
            create(**HELLO, user=name)
    with pytest.raises(ctxbudget.BudgetError, match="whole deployment"):
        create(**HELLO, extra_body={"ctxbudget": {"per_user": {"tokens_per_day": 999}}})


def test_parallel_calls_with_money_for_one(server):
    create = creator(server, tokens_per_day=30)
    with ThreadPoolExecutor(8) as pool:
        errors = [future.exception() for future in [pool.submit(create, **HELLO) for _ in range(8)]]
    assert len(server.bodies) == errors.count(None) == 1


def test_a_failure_is_released_and_an_aborted_stream_is_charged_an_estimate(server):
    create = creator(server, tokens_per_day=25)
    server.reply = lambda *_: (500, {})
    with pytest.raises(openai.InternalServerError):
        create(**HELLO)
    assert spent() == 0
    server.reply = lambda *_: (200, chunks())
    create(**HELLO, stream=True).close()
    assert spent() >= ctxbudget.count(HELLO)


def test_a_model_without_a_price_is_not_free(server):
    with pytest.raises(ctxbudget.BudgetError, match="'house-model' has no known price"):
        creator(server, usd_per_day=1)(**HELLO | {"model": "house-model"})
    creator(server, usd_per_day=1, prices={"input_usd_per_million_tokens": 1, "output_usd_per_million_tokens": 5})(
        **HELLO | {"model": "house-model"}
    )
    assert spent("usd") == 20_000


def test_a_store_that_is_down_refuses_unless_told_to_allow_and_loses_nothing(server, home):
    home.write_text("a file where the folder should be")
    with pytest.raises(ctxbudget.BudgetError, match="cannot use the spend store"):
        creator(server, tokens_per_day=1000)(**HELLO)
    create = creator(server, tokens_per_day=1000, spend={"when_store_is_down": "allow"})
    create(**HELLO)
    home.unlink()
    create(**HELLO)
    assert spent() == 24


def test_the_day_is_that_of_the_time_zone():
    east, west = (
        Account(ctxbudget.Budget(spend={"time_zone": zone}), None).periods["day"]
        for zone in ("Pacific/Kiritimati", "Pacific/Pago_Pago")
    )
    assert east > west


def test_usage_shows_spend_savings_and_what_is_left_and_resets(server, tmp_path):
    (config := tmp_path / "b.toml").write_text("[deployments.free]\ntokens_per_day = 5000")
    creator(server, deployment="free", tokens_per_day=5000)(**search())
    today = json.loads(run("usage", "--config", config, "--deployment", "free", "--json").stdout)[0]
    assert (today["tokens"], today["left"]) == (12, {"tokens": 4988}) and today["tokens_saved"] > 0 < today["usd_saved"]
    assert "free" in run("usage").stdout
    assert (
        "5,000 tokens" in run("usage", "--config", config, "--deployment", "free", "--reset", "tokens_per_day").stdout
    )


def test_a_reply_that_cannot_be_parsed_or_is_not_waited_for_is_charged(server):
    client = ctxbudget.wrap(
        openai.OpenAI(base_url=server.url, api_key="k", max_retries=0), ctxbudget.Budget(tokens_per_day=10**6)
    )
    server.reply = lambda *_: (
        200,
        completion({"content": "{"}, {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 2015}),
    )
    with pytest.raises(ValueError, match="JSON"):
        client.chat.completions.parse(**HELLO, response_format=Sailing)
    assert spent() == 2015
    has_given_up = threading.Event()
    server.reply = lambda *_: (has_given_up.wait(30), (200, completion()))[1]
    with pytest.raises(openai.APITimeoutError):
        client.chat.completions.create(**HELLO, timeout=openai.Timeout(30, read=0.1))
    has_given_up.set()
    server.reply = lambda *_: (200, {"id": "r", "status": "queued", "output": []})
    client.responses.create(model="gpt-4o", input="Hi", background=True, max_output_tokens=3000)
    assert spent() == 2015 + ctxbudget.count(HELLO) + 3008


def test_a_stream_without_usage_is_charged_by_its_text(server):
    server.reply = lambda *_: (
        200,
        [{**chunks()[0], "choices": [{"index": 0, "delta": {"content": "word " * 200}}]}] * 10,
    )
    list(creator(server, tokens_per_day=10**6)(**HELLO, stream=True))
    assert 2000 < spent() < 3000


def test_an_async_stream_that_is_left_is_settled_when_it_is_collected(server, caplog):
    server.reply = lambda *_: (200, (time.sleep(0.02) or chunk for chunk in chunks() * 20))

    async def leave():
        client = ctxbudget.wrap(
            openai.AsyncOpenAI(base_url=server.url, api_key="k"), ctxbudget.Budget(tokens_per_day=10**6)
        )
        for _ in range(3):
            async for _ in await client.chat.completions.create(**HELLO, stream=True):
                break
        for _ in range(600):
            if spent("calls") < 3:
                gc.collect()
                await asyncio.sleep(0.1)
        return spent("calls")

    assert asyncio.run(leave()) == 3 and "Tap" not in caplog.text


def test_a_larger_model_is_charged_its_own_price(server):
    free = {"input_usd_per_million_tokens": 0, "output_usd_per_million_tokens": 0}
    creator(server, usd_per_day=1, model={"context_window": 200}, larger_models=["gpt-4o"], prices=free)(
        **chat(user("word " * 500)) | {"model": "local"}
    )
    assert spent("usd") == 45_000


def test_a_bad_store_is_refused_before_the_call(server):
    with pytest.raises(ctxbudget.BudgetError, match=r"spend\.store"):
        creator(server, spend={"store": "postgres://127.0.0.1/x"})(**HELLO)
    assert not server.bodies
