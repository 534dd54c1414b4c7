"""The console, served by two replicas of the proxy that share a store."""

import csv
import json
import re
from contextlib import ExitStack

import httpx2
import openai
import pytest
from builders import EVIDENCE, QUESTION, search
from conftest import ROOT
from formats import as_anthropic
from loopback import Server
from processes import redis_server, until
from starlette.testclient import TestClient
from test_bench import bench
from test_cli import run
from test_proxy import serving
from test_released import SPENT, free, restore

from ctxbudget import Budget
from ctxbudget.console.app import MAX_FORM_BYTES, Console
from ctxbudget.journal.store import Totals, Whose, log_of
from ctxbudget.spend.account import store_of

KEY = "the-admin-key-of-the-tests"
ADMIN = {"authorization": f"Bearer {KEY}"}
MARKUP = "<img src=x onerror=alert(1)>"
CONFIG = """
[deployments.default]
spend.store = "{store}"
[deployments.shop]
spend.store = "{store}"
max_input_tokens = 700
tokens_per_day = 1200
log.text_days = 1
[deployments.trial]
spend.store = "{store}"
shadow = true
[proxy]
upstream_key_env = "HELD_KEY"
keys = {{ client-shop = "shop", client-trial = "trial" }}
"""


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTXBUDGET_ADMIN_KEY", KEY)
        store = stack.enter_context(redis_server(tmp_path_factory.mktemp("redis")))
        upstream, toml = stack.enter_context(Server()), CONFIG.format(store=store.url)
        yield [stack.enter_context(serving(tmp_path_factory.mktemp("replica"), upstream, toml)) for _ in range(2)]


def call(replica, key="client-shop", **fields):
    client = openai.OpenAI(base_url=replica.url, api_key=key)
    headers = client.chat.completions.with_raw_response.create(**search() | fields, max_tokens=5).headers
    until(lambda: page(replica, f"/calls/{headers['x-ctxbudget-id']}").status_code == 200)
    return headers


def page(replica, path="", **query):
    return httpx2.get(f"{replica.root}/console{path}", params=query, headers=ADMIN)


def alone(*budgets, key=KEY):
    console = Console(key, lambda: {budget.deployment: budget for budget in budgets}, is_from_a_file=True)
    return TestClient(console.app, headers=ADMIN, follow_redirects=False)


def test_it_is_closed_without_an_admin_key_and_refuses_a_short_one():
    reply = alone(Budget(), key=None).get("/console", headers={"authorization": "Bearer "})
    assert reply.status_code == 404 and "CTXBUDGET_ADMIN_KEY" in reply.text
    assert "at least 16" in run("console", CTXBUDGET_ADMIN_KEY="short").stderr


@pytest.mark.parametrize("path", ["", "/calls", f"/calls/{'0' * 24}", "/what-if", "/export.csv"])
def test_a_client_key_opens_nothing(replicas, path):
    for headers in ({}, {"authorization": "Bearer client-shop"}):
        assert httpx2.get(f"{replicas[0].root}/console{path}", headers=headers).status_code == 401


def test_the_admin_key_is_no_client_key(replicas):
    assert httpx2.post(f"{replicas[0].url}/chat/completions", json=search(), headers=ADMIN).status_code == 401


def test_a_change_needs_the_consoles_own_form_and_a_session_works_on_both_replicas(replicas):
    first, second = (f"{replica.root}/console" for replica in replicas)
    with httpx2.Client() as browser:
        assert browser.post(f"{first}/login", data={"key": "client-shop"}).status_code == 401
        entered = browser.post(f"{first}/login", data={"key": KEY, "next": "https://elsewhere.example"})
        assert entered.headers["location"] == "/console" and "samesite=strict" in entered.headers["set-cookie"]
        token = re.search(r'name="token" value="(\w+)"', browser.get(second).text)[1]
        form = {"deployment": "shop", "to": "on"}
        for data, site in ((form, "none"), (form | {"token": "x"}, "none"), (form | {"token": token}, "same-site")):
            assert browser.post(f"{second}/switch", data=data, headers={"sec-fetch-site": site}).status_code == 403
        assert browser.get(f"{second}/switch", params=form | {"token": token}).status_code == 405
        assert browser.post(f"{second}/switch", data=form | {"token": token}).status_code == 303


def test_the_switch_holds_at_once_on_the_other_replica(replicas):
    def sent():
        headers = call(replicas[1])
        return int(headers["x-ctxbudget-tokens-after"]) / int(headers["x-ctxbudget-tokens-before"])

    def switch(to):
        httpx2.post(f"{replicas[0].root}/console/switch", data={"deployment": "shop", "to": to}, headers=ADMIN)

    assert sent() < 0.5
    switch("off")
    try:
        assert "shop is switched off" in page(replicas[1]).text
        # Uncut, the request no longer fits in the day's 1,200 tokens, and the limit is what holds.
        with pytest.raises(openai.RateLimitError):
            sent()
        fitted = httpx2.post(f"{replicas[1].root}/fit", json=search(), headers={"authorization": "Bearer client-shop"})
        assert fitted.json() == search()
    finally:
        switch("on")
    assert sent() < 0.5


def test_a_call_is_found_by_the_id_in_its_header_and_its_text_stays_text(replicas):
    request = search(question=f"{QUESTION} {MARKUP}")
    call_id = call(replicas[0], **request, user=MARKUP)["x-ctxbudget-id"]
    assert page(replicas[1], "/calls", q=call_id).headers["location"] == f"/console/calls/{call_id}"
    shown = page(replicas[1], f"/calls/{call_id}")
    cut = " ".join(re.findall("<del>(.*?)</del>", shown.text, re.S))
    assert "Dredging" in cut or "silt" in cut
    assert EVIDENCE not in cut and shown.text.count(EVIDENCE) >= 2
    assert "default-src 'none'" in shown.headers["content-security-policy"]
    others = (page(replicas[1]), page(replicas[1], "/calls", q="onerror"), page(replicas[1], "/what-if", id=call_id))
    assert all("&lt;img" in one.text and "<img" not in one.text for one in (shown, *others))


def test_what_if_with_nothing_changed_shows_what_was_sent(replicas):
    call_id = call(replicas[0])["x-ctxbudget-id"]
    pages = page(replicas[1], f"/calls/{call_id}"), page(replicas[1], "/what-if", id=call_id)
    shown, tried = (one.text.partition('id="sent"')[2].partition("</h2>")[2].split() for one in pages)
    assert shown == tried != []


def test_a_name_is_never_a_formula_in_the_csv(replicas):
    call(replicas[0], user="=SUM(A1)", model="@model,张")
    by_user, by_day = (page(replicas[1], "/export.csv", by=by).content.decode("utf-8-sig") for by in ("user", "day"))
    assert "'=SUM(A1)" in [row["user"] for row in csv.DictReader(by_user.splitlines())]
    assert "'@model,张" in [row["model"] for row in csv.DictReader(by_day.splitlines())]


def test_the_csv_has_every_user(store_url):
    budget, day = Budget(spend={"store": store_url}), "2026-12-31"
    totals = {Whose(day, "default", f"user-{n}"): Totals(1, 10, n) for n in range(12_000)}
    log_of(store_of(budget)).put("a", {}, totals)
    exported = alone(budget).get("/console/export.csv", params={"by": "user", "from": day, "to": day})
    assert {row["user"] for row in csv.DictReader(exported.text.splitlines())} == {whose.user for whose in totals}


def test_in_shadow_mode_the_headers_say_what_was_sent(replicas):
    headers = call(replicas[0], "client-trial")
    before, after, if_cut = (int(headers[f"x-ctxbudget-tokens-{name}"]) for name in ("before", "after", "if-cut"))
    assert before == after > if_cut


def test_metrics_have_the_dollars_saved_and_the_share_of_each_limit(replicas):
    call(replicas[0])
    metrics = httpx2.get(f"{replicas[0].root}/metrics").text
    assert float(re.search(r'ctxbudget_usd_saved\{deployment="shop".*\} (\S+)', metrics)[1]) > 0
    assert (
        0.01 <= float(re.search(r'ctxbudget_limit_used\{deployment="shop".*tokens_per_day.*\} (\S+)', metrics)[1]) < 1
    )


def test_readiness_follows_the_store_and_the_ranker(tmp_path, server):
    with ExitStack() as stack:
        store = stack.enter_context(redis_server(tmp_path))
        proxy = stack.enter_context(serving(tmp_path, server, CONFIG.format(store=store.url)))
        assert httpx2.get(f"{proxy.root}/readyz").json() == {"ranker": "ok", "store": "ok"}
        store.kill()
        unready = httpx2.get(f"{proxy.root}/readyz", timeout=30)
        assert (unready.status_code, unready.json()["store"]) == (503, "unreachable")
        assert httpx2.get(f"{proxy.root}/healthz").status_code == 200
    with serving(tmp_path, server, f"[deployments.default]\nranking.vectors = '{tmp_path}'\n") as proxy:
        unready = httpx2.get(f"{proxy.root}/readyz", timeout=30)
        assert (unready.status_code, unready.json()["ranker"]) == (503, "fell back")


@pytest.mark.parametrize("request_", [search(), as_anthropic(search()), search()["messages"]])
def test_what_if_takes_a_pasted_request(request_):
    def cut(**settings):
        text = alone(Budget()).post("/console/what-if", data={"request": json.dumps(request_), **settings}).text
        assert 'id="result"' in text
        return len("".join(re.findall("<del>(.*?)</del>", text, re.S)))

    assert cut(keep="0.95", ceiling="500") > cut(keep="0.95", ceiling="") > cut(keep="1", ceiling="")


@pytest.mark.parametrize(
    ("form", "cause"),
    [({"request": "{"}, "JSON"), ({"keep": "much"}, "keep"), ({"keep": "7"}, "keep"), ({"ceiling": "5"}, "ceiling")],
)
def test_what_if_names_what_is_wrong(form, cause):
    text = alone(Budget()).post("/console/what-if", data={"request": json.dumps(search())} | form).text
    assert cause in re.search(r'(?s)notice bad">(.*?)</section>', text)[1]


def test_empty_screens_say_what_to_do_and_bad_input_is_named():
    console = alone(Budget())
    assert "console --demo" in console.get("/console").text
    assert "Send a call" in console.get("/console/calls").text
    assert "Try fewer filters" in console.get("/console/calls?user=ann").text
    assert "expired" in console.get(f"/console/calls/{'0' * 24}").text
    assert "2026-12-31" in console.get("/console?from=yesterday").text
    assert "at most 8 MB" in console.post("/console/what-if", content=b"x" * (MAX_FORM_BYTES + 1)).text
    assert "总览" in console.get("/console", headers={"accept-language": "zh-CN"}).text


def test_every_phrase_of_the_screens_is_translated():
    folder = ROOT / "budget" / "ways" / "console"
    pages = " ".join(path.read_text(encoding="utf-8") for path in folder.glob("templates/*"))
    phrases, chinese = set(re.findall(r'\b_\("([^"]+)"', pages)), (folder / "zh.json").read_text(encoding="utf-8")
    assert len(phrases) > 50 and [phrase for phrase in phrases if json.dumps(phrase) not in chinese] == []


def test_it_shows_the_spend_in_a_store_of_an_earlier_release(store_url):
    today = restore(store_url)
    (row,) = csv.DictReader(alone(free(store_url)).get("/console/export.csv").content.decode("utf-8-sig").splitlines())
    assert (row["day"], row["deployment"]) == (today, "free")
    assert all(float(row[metric]) == SPENT[None][metric] for metric in ("calls", "tokens", "usd", "usd_saved"))


def test_its_totals_equal_the_ledgers_and_the_providers(monkeypatch):
    for name in ("CTXBUDGET_ADMIN_KEY", "CTXBUDGET_BENCH_KEY"):
        monkeypatch.setenv(name, "")  # so that what the benchmark sets is undone
    monkeypatch.setattr("ctxbudget.benchmarks.suites.logged._TIMED_CALLS", 2)
    output = bench("console", "--calls", 200, "--mixed", 150)
    assert "They agree." in output and "expanded" in output and "one call:" in output
