"""The log of calls and the off switch, through `wrap`, in SQLite and in Redis."""

import json
import stat
import threading
import time
from pathlib import Path

import openai
import pytest
from builders import EVIDENCE, PAGES, QUESTION, chat, search, user
from loopback import completion
from processes import free_port
from scripted import Use, follow
from test_cli import run

import ctxbudget
from ctxbudget import Budget, journal
from ctxbudget.journal import reading
from ctxbudget.journal.entry import tag
from ctxbudget.journal.store import Totals, Whose, log_of
from ctxbudget.journal.writer import prune
from ctxbudget.spend.account import Account, store_of

PRICES = {
    "input_usd_per_million_tokens": 1000,
    "cache_read_usd_per_million_tokens": 100,
    "output_usd_per_million_tokens": 2000,
}
PHONE = "13812345678"


@pytest.fixture
def budget(store_url):
    return Budget(deployment="shop", max_input_tokens=700, prices=PRICES, spend={"store": store_url})


def ask(server, budget, request=None, **fields):
    reports = []
    client = openai.OpenAI(base_url=server.url, api_key="k", max_retries=0)
    ctxbudget.wrap(client, budget, on_report=reports.append).chat.completions.create(**(request or search()), **fields)
    journal.flush()
    return reports[0]


def logged(budget, *tags, words="", most=50, **search):
    journal.flush()
    return reading.find([store_of(budget)], reading.Search(tags, words, **search), most)


def honestly(cached=0):
    def reply(_, body):
        usage = {"prompt_tokens": ctxbudget.count(body), "completion_tokens": 2}
        return 200, completion(usage=usage | {"prompt_tokens_details": {"cached_tokens": cached}})

    return reply


def test_a_call_is_logged_under_its_reports_id_with_figures_and_no_text(server, budget):
    server.reply = honestly()
    report = ask(server, budget, user="ann")
    (entry,) = logged(budget).entries
    assert (entry.id, entry.deployment, entry.user, entry.model) == (report.id, "shop", "ann", "gpt-4o")
    assert (entry.tokens_before, entry.tokens_after) == (ctxbudget.count(search()), ctxbudget.count(server.bodies[0]))
    assert entry.usd == pytest.approx(entry.tokens_after / 1000 + 0.004) and abs(entry.time - time.time()) < 60
    assert entry.usd_saved == pytest.approx((entry.tokens_before - entry.tokens_after) / 1000) == report.net_usd_saved
    assert entry.cuts and b"kerrow" not in entry.to_bytes() and reading.text_of(store_of(budget), entry.id) == {}


def test_a_default_budget_counts_its_spend_and_logs_unless_told_not_to(server, home):
    ask(server, Budget(log={"days": 0}))
    assert not list(home.glob("spend*"))
    ask(server, budget := Budget())
    assert store_of(budget).totals(Account(budget, None).periods["day"])["default", "tokens"] == 12
    assert len(logged(budget).entries) == 1


def test_usage_knows_the_limits_and_the_day_of_a_budget_made_in_code(server, budget):
    zone = "Etc/GMT+12" if time.gmtime().tm_hour < 11 else "Etc/GMT-14"  # where the date differs from UTC's
    ask(server, budget := budget.replace(tokens_per_day=5000, spend={"time_zone": zone}))
    today, _ = json.loads(run("usage", "--store", budget.spend.store, "--deployment", "shop", "--json").stdout)
    assert (today["period"], today["left"]) == (Account(budget, None).periods["day"], {"tokens": 4988})


def test_hidden_hops_count_against_the_saving_and_can_make_it_negative(server, budget):
    asks = iter(["dogs", "silt", "puffins"])

    def reply(path, body):
        status, answer = honestly()(path, body)
        if body.get("tools") and (about := next(asks, None)):
            call = {"id": "1", "function": {"name": "expand", "arguments": json.dumps({"about": about})}}
            answer = completion({"content": None, "tool_calls": [call]}, answer["usage"])
        return status, answer

    server.reply = reply
    ask(server, budget)
    (entry,) = logged(budget, tag("flag", "expanded")).entries
    paid = sum(ctxbudget.count(body) / 1000 + 0.004 for body in server.bodies)
    assert len(entry.expansions) == len(server.bodies) - 1 > 1 and entry.usd == pytest.approx(paid)
    assert entry.usd_saved == pytest.approx(entry.tokens_before / 1000 + 0.004 - paid) and entry.usd_saved < 0


def test_what_the_original_would_have_read_from_the_cache_is_no_saving_at_full_price(server, budget):
    server.reply = honestly()
    later = chat(*search()["messages"][1:], {"role": "assistant", "content": EVIDENCE}, user("And the first one?"))
    report = ask(server, budget, later)
    assert report.usd_before - report.usd_after > 1 and report.net_usd_saved < 0.1


def test_text_is_kept_only_on_request_masked_and_for_its_time(server, budget, monkeypatch):
    budget = budget.replace(log={"text_days": 1})
    follow(server, [Use("expand", {"about": "dogs"})], [f"Ring {PHONE}."])
    pages = [{**PAGES[0], "content": f"{PAGES[0]['content']} Dogs? Call {PHONE}."}, *PAGES[1:]]
    report = ask(server, budget, search(pages, f"{QUESTION} I am on {PHONE}."))
    text = reading.text_of(store := store_of(budget), report.id)
    assert QUESTION in text["question"] and text["reply"].startswith("Ring") and PHONE not in json.dumps(text)
    assert "dogs" in text["expansions"][0]["asked"] and text["expansions"][0]["found"]
    runs, sent = [run for part in text["original"] for run in part["runs"]], " ".join(t for _, t in text["sent"])
    assert any(EVIDENCE in words and is_sent for words, is_sent in runs)
    assert not any(len(words) > 60 and words.strip() in sent for words, is_sent in runs if not is_sent)
    assert [one.id for one in logged(budget, words="LAST boat").entries] == [report.id]
    if not budget.spend.store.startswith("redis"):
        assert stat.S_IMODE(Path(f"{budget.spend.store}.log").stat().st_mode) == 0o600
    tomorrow = time.time() + 86_401
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    prune(store, None)
    assert reading.text_of(store, report.id) == {} and reading.entry_of(store, report.id)
    assert not logged(budget, words="last boat").entries


def test_failed_and_refused_calls_are_logged_too(server, budget):
    server.reply = lambda *_: (500, {"error": {"message": "the secret of Skerrow"}})
    with pytest.raises(openai.InternalServerError):
        ask(server, budget)
    with pytest.raises(ctxbudget.SpendLimitReached):
        ask(server, budget.replace(tokens_per_day=0))
    entries = logged(budget, tag("flag", "failed")).entries
    assert len({entry.error for entry in entries}) == 2 and not any(b"secret" in e.to_bytes() for e in entries)


def test_filters_match_whole_names_pages_miss_nothing_and_the_oldest_go_first(budget):
    now, store = time.time(), store_of(budget)
    entries = [
        journal.Entry(
            journal.new_id(now - age), "shop", "2026-12-31", ["ann", "anna", "张三\0\ud800"][age % 3], tokens=1
        )
        for age in range(90)
    ]
    for entry in entries:
        journal.add(budget, entry)
    first = logged(budget, tag("user", "ann"), most=20)
    rest = logged(budget, tag("user", "ann"), most=20, below=first.below)
    assert first.entries + rest.entries == entries[::3] and not rest.below
    assert len(logged(budget, words="张三").entries) == 30
    assert [sums.calls for _, sums in log_of(store).users(["2026-12-31"], "shop", 10)] == [30] * 3
    prune(store, 10)
    assert logged(budget).entries == entries[:10]


def test_the_totals_of_more_users_than_one_read_holds_are_exact(budget):
    log, days = log_of(store_of(budget)), ["2026-12-28", "2026-12-29", "2026-12-30", "2026-12-31"]
    spent = {f"用户 {n}": Totals(1, n + 1, 10**11 * (n // 2), -n) for n in range(4500)}
    log.put("a", {}, {Whose(day, "shop", name): sums for day in days[1::2] for name, sums in spent.items()})
    expected = [(name, sums.plus(sums)) for name, sums in reversed(spent.items())]
    assert log.users(days, "shop", 5000) == expected and log.users(days, "shop", 4) == expected[:4]


def test_a_store_that_hangs_or_is_down_neither_delays_nor_fails_a_call(server, tmp_path, monkeypatch):
    budget, release = Budget(), threading.Event()
    logger = log_of(store_of(budget))
    put = logger.put
    monkeypatch.setattr(logger, "put", lambda *given: release.wait(60) and put(*given))
    client = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k"), budget)
    for _ in range(20):
        client.chat.completions.create(**chat(user("Hi")))
    assert not reading.find([store_of(budget)], reading.Search(), 50).entries
    release.set()
    assert len(logged(budget).entries) == 20
    (tmp_path / "a file").touch()
    monkeypatch.setenv("CTXBUDGET_HOME", str(tmp_path / "a file" / "home"))
    assert ask(server, Budget()).id
    nowhere = {"store": f"redis://127.0.0.1:{free_port()}", "when_store_is_down": "allow"}
    assert ask(server, Budget(spend=nowhere)).id


def test_the_off_switch_sends_uncut_while_masking_blocking_and_limits_hold(server, budget):
    pages = [{**PAGES[0], "content": f"{PAGES[0]['content']} Call {PHONE}."}, *PAGES[1:]]
    pages.append({"title": "Spam", "url": "https://spam.example/a", "content": "Buy a boat from Spamco."})
    budget = budget.replace(results={"mask_numbers": True}, ranking={"block_domains": ["spam.example"]})
    journal.switch(store_of(budget), "shop", off=True)
    ask(server, budget, search(pages))
    ask(server, budget.replace(deployment="other"), search(pages))
    off, other = map(json.dumps, server.bodies)
    assert all(page["content"][:40] in off for page in PAGES) and "tools" not in server.bodies[0]
    assert PHONE not in off and "Spamco" not in off and len(other) < len(off) / 2
    assert [entry.mode for entry in logged(budget).entries] == ["cut", "off"]
    with pytest.raises(ctxbudget.SpendLimitReached):
        ask(server, budget.replace(tokens_per_day=20))
    journal.switch(store_of(budget), "shop", off=False)
    assert ask(server, budget, search(pages)).tokens_after <= 700


def test_a_compressor_is_logged_and_obeys_the_switch(budget):
    from langchain_core.documents import Document

    from ctxbudget.integrations.langchain import BudgetCompressor

    documents = [Document(page["content"]) for page in PAGES]
    compressor = BudgetCompressor(budget=budget.replace(max_input_tokens=200))
    assert len(compressor.compress_documents(documents, QUESTION)) < len(PAGES)
    journal.switch(store_of(budget), "shop", off=True)
    assert list(compressor.compress_documents(documents, QUESTION)) == documents
    off, cut = logged(budget).entries
    assert off.tokens_after == off.tokens_before and cut.tokens_after <= 200
