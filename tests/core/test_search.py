"""The Searcher."""

import asyncio
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace

import pytest
from builders import EVIDENCE, PAGES, QUESTION, assistant, chat, fit, search, sent, tool_round, user
from conftest import ROOT

import ctxbudget
from ctxbudget.search import Searcher, cite, flights
from ctxbudget.spend import Account

COMPARISON = "字节跳动和腾讯哪个成立时间早？"


class Backend:
    def __init__(self, reply=lambda query: {"results": PAGES}):
        self.reply, self.queries = reply, []

    def __call__(self, query):
        self.queries.append(query)
        return self.reply(query)


def searcher(backend, **settings):
    options = {key: settings.pop(key) for key in ("route", "fetch", "accept", "on_alert") if key in settings}
    settings["search"] = {"timeout_s": 120} | settings.get("search", {})  # so that a busy machine fails no test
    return Searcher(backend, ctxbudget.Budget(**settings), **options)


def test_results_are_numbered_ready_for_a_tool_message_and_left_alone_by_fit():
    result = searcher(backend := Backend()).search(QUESTION)
    assert (result.status, result.error, backend.queries) == ("ok", None, [QUESTION])
    assert result.data[0].url == PAGES[2]["url"] and result.data[0].number == "1" and EVIDENCE in result.text
    assert fit(search(result.text)).request == search(result.text)
    assert Searcher.tool()["function"]["name"] == Searcher.tool("anthropic")["name"]


@pytest.mark.parametrize(
    "message",
    [
        "Hi there!",
        "Thanks, that helps.",
        "No problem 👍",
        "你好呀",
        "好的，谢谢你",
        "Translate that into French.",
        "把上面的回答改成表格",
        "再简短一点",
        "Translate into French",
        "Give me that as a table",
        "把结果做成表格",
        "Thanks, that was exactly what I needed!",
        "",
    ],
)
def test_small_talk_and_reworking_need_no_search(message):
    result = searcher(backend := Backend()).search(message)
    assert result.status == "skipped" and result.plan.reason and not backend.queries


@pytest.mark.parametrize(
    ("earlier", "question", "queries"),
    [
        ([], "Thanks! Who won the match yesterday?", ["Who won the match yesterday?"]),
        ([], "你好，西安天气", ["西安天气"]),
        *(
            (["Tell me about Stripe"], question, [question])
            for question in (
                "What time is it in Tokyo?",
                "Is it safe to travel to Egypt?",
                "What are the best IT jobs?",
                "怎么减肥",
            )
        ),
        *(
            ([], question, [question])
            for question in (
                *(
                    "What is the latest version of VS Code?",
                    "Who won Lakers vs Celtics last night?",
                    "Compare flights from London to Paris",
                    "中国和美国哪年建交？",
                ),
                *(
                    "C和C++的区别",
                    "What does https://a.example/a?id=1234 say",
                    "Compare AWS, Azure, GCP and Oracle on price",
                    "我和朋友想去成都玩，哪个季节最好？",
                ),
                *(
                    "Summarize the last Fed meeting",
                    "Can you explain this error: ECONNRESET",
                    "Can you make it to Paris from London in 3 hours?",
                    "7-11",
                ),
                *(
                    "总结一下我们国家今年的经济政策",
                    "市值100亿以上的公司有哪些，整理成表格",
                    "我国人口",
                    "my iphone won't charge",
                ),
            )
        ),
        ([user("腾讯的创始人是谁？"), assistant("是马化腾。")], "他多大了？", ["马化腾多大了？"]),
        (["Tell me about Stripe"], "Who is the CEO?", ["Stripe Who is the CEO?"]),
        (
            [user("Who won in Oslo?"), assistant("I don't know. Shall I look it up?")],
            "yes please",
            ["Who won in Oslo?"],
        ),
        ([], "Summarise this week's news on tariffs", ["Summarise this week's news on tariffs"]),
        ([], "Which bar has new wrappers to make it greener?", ["Which bar has new wrappers to make it greener?"]),
        (["西安天气"], "明天有雨吗", ["西安明天有雨吗"]),
        (["西安天气怎么样"], "那北京呢？", ["北京天气怎么样"]),
        (["西安天气"], "量子计算是什么", ["量子计算是什么"]),
        ([user("When was Tencent founded?"), assistant("In 1998.")], "Who runs it?", ["Who runs Tencent?"]),
        (["Who founded Tencent?"], "Is it raining in Paris?", ["Is it raining in Paris?"]),
        ([], COMPARISON, ["字节跳动 成立时间", "腾讯 成立时间"]),
        ([], "北京和上海的人口分别是多少", ["北京 人口", "上海 人口"]),
        ([], "《傲慢与偏见》是谁写的", ["《傲慢与偏见》是谁写的"]),
        ([], "Compare Rust and Go on compile time", ["Rust compile time", "Go compile time"]),
        ([], "Who founded Tencent? Tencent was founded by who?", ["Who founded Tencent"]),
    ],
)
def test_plans(earlier, question, queries):
    plan = searcher(Backend(lambda _: 1 / 0)).search(question, earlier).plan
    assert list(plan.queries) == queries and 0 < plan.confidence < 1


def test_the_searcher_masks_ids_and_cards_by_default_and_all_else_is_a_setting():
    pages = [{**PAGES[2], "content": f"{EVIDENCE} For the last boat ring 13812345678 4111111111111111."}]
    for setting, words in ((None, "13812345678 [card]"), (True, "[phone] [card]"), (False, "13812345678 4111")):
        assert words in searcher(Backend(lambda _: pages), search={"mask_results": setting}).search(QUESTION).text
    searcher(backend := Backend(), search={"mask_queries": True}).search("Whose number is 13812345678?")
    assert "138" not in str(backend.queries)
    assert "138" in sent(search(pages)) and "138" not in sent(search(pages), results={"mask_numbers": True})
    old = chat(user("Ferry?"), *tool_round(pages), assistant("Yes."), user("Which number do I ring for the last boat?"))
    assert "138" not in sent(old, results={"mask_numbers": True}, cache_aware=False)


def test_a_failure_or_a_hang_is_a_status_and_a_log_line(caplog):
    failed = searcher(Backend(lambda _: 1 / 0)).search(QUESTION)
    hung = searcher(Backend(lambda _: threading.Event().wait(30)), search={"timeout_s": 0.2}).search(QUESTION)
    assert [(r.status, r.data) for r in (failed, hung)] == [("failed", []), ("timeout", [])]
    assert "ZeroDivisionError" in failed.error and "unavailable" in hung.text and len(caplog.records) == 2
    assert searcher(Backend()).search(None).status == "failed"


@pytest.mark.parametrize("limit", [1, 2])
def test_queries_run_in_parallel_up_to_the_limit(limit):
    running, most, is_full = [], [], threading.Event()

    def reply(query):
        running.append(query)
        most.append(len(running))
        if len(running) >= limit:
            is_full.set()
        is_full.wait(30)
        running.pop()

    searcher(Backend(reply), search={"concurrency": limit}).search("Compare Rust, Go and Zig")
    assert max(most) == limit


def test_an_async_backend_runs_on_the_callers_loop():
    loops = []

    async def backend(query):
        loops.append(asyncio.get_running_loop())
        return PAGES

    async def run():
        return await searcher(backend).search_async(QUESTION), asyncio.get_running_loop()

    result, loop = asyncio.run(run())
    assert loops == [loop] and result.text == searcher(backend).search(QUESTION).text


def test_backends_fall_back_fuse_or_are_routed():
    local, web = Backend(lambda query: PAGES[2:3] if "boat" in query else []), Backend()
    guard = searcher({"local": local, "web": web})
    assert guard.search(QUESTION).status == "ok" and not web.queries
    assert "3,200" in guard.search("How many puffins nest there?").text
    fused = searcher({"local": local, "web": web}, route="fuse").search(QUESTION)
    assert fused.text.count(EVIDENCE) == 1 and len(web.queries) == 2
    searcher({"local": local, "web": web}, route=lambda question: ["web"]).search(QUESTION)
    assert (len(local.queries), len(web.queries)) == (3, 3)


def test_a_query_runs_once_at_a_time_and_again_after_its_ttl(monkeypatch):
    monkeypatch.setattr(
        flights, "time", clock := SimpleNamespace(monotonic=partial(float, time.monotonic()), sleep=time.sleep)
    )
    backend = Backend()
    guard = searcher(backend, search={"cache_s": 0.5})
    with ThreadPoolExecutor() as pool:
        assert (
            len({r.text for r in pool.map(lambda q: guard.search(q, conversation=1), [QUESTION, QUESTION.lower()] * 2)})
            <= 2
        )
    assert len(backend.queries) == 1
    clock.monotonic = partial(float, clock.monotonic() + 0.6)
    guard.search(QUESTION, conversation=1)
    assert len(backend.queries) == 2


def test_the_daily_cap_alerts_degrades_and_then_gives_a_notice():
    alerts, backend = [], Backend()
    guard = searcher(backend, per_user={"searches_per_day": 20}, on_alert=alerts.append)
    Account(ctxbudget.Budget(per_user={"searches_per_day": 99}), "ann").settle({"searches": 15})
    for i in range(4):
        guard.search(QUESTION.replace("last", f"{i}th"), user="ann")
    assert guard.search(COMPARISON, user="ann").plan.queries == (COMPARISON,)
    over = guard.search("青川大桥有多长？", user="ann")
    assert (over.status, len(backend.queries), len(alerts)) == ("limit", 5, 1) and "上限" in over.text
    assert guard.search(QUESTION, user="bo").status == "ok"


@pytest.mark.parametrize(
    "settings",
    [
        {"ranking": {"block_domains": ["alderferries.example"]}},
        {"search": {"blocked_words": ["KITTIWAKE"]}},
        {"accept": lambda result: "Ferry" not in result.title},
        {"search": {"max_age_days": 30}},
    ],
)
def test_filters(settings):
    pages = [{**page, "date": "2001-01-01"} if EVIDENCE in page["content"] else page for page in PAGES]
    assert EVIDENCE not in searcher(Backend(lambda _: pages), **settings).search(QUESTION).text


def test_a_poor_search_is_reworded_once():
    backend = Backend(lambda query: [] if query == QUESTION else PAGES)
    assert (
        EVIDENCE in searcher(backend).search(QUESTION).text
        and backend.queries[1] == "last boat back from Skerrow leave"
    )
    assert (
        searcher(nothing := Backend(lambda _: {"results": []})).search(QUESTION).status == "empty"
        and len(nothing.queries) == 2
    )


def test_the_top_pages_can_be_fetched():
    snippets, pages = (
        [{**page, "content": page["content"][:70]} for page in PAGES],
        {page["url"]: page["content"] for page in PAGES},
    )
    fetch = Backend(lambda url: f"<html><body><script>x()</script><p>{pages[url]}</p></body></html>")
    text = searcher(Backend(lambda _: snippets), fetch=fetch).search("When does the last ferry leave?").text
    assert EVIDENCE in text and "x()" not in text and len(fetch.queries) <= 3


def test_marks_become_links_and_numbers_go_on_within_a_conversation():
    guard = searcher(Backend(), max_results=1)
    first, second = (guard.search(question, conversation=1) for question in (QUESTION, "How many puffins nest there?"))
    cited = cite("At 18:45[1], with puffins【2】. See [1, 9] and `a[2]`.", first, second)
    boat, birds = f"[[1]]({PAGES[2]['url']})", f"[[2]]({second.data[0].url})"
    assert cited.text == f"At 18:45{boat}, with puffins{birds}. See {boat}[9?] and `a[2]`." and cited.unknown == (9,)


@pytest.mark.parametrize(
    "reply", ['{"error":"invalid api key"}', {"code": 401, "msg": "Invalid API KEY"}, "Error: 429 Too Many Requests"]
)
def test_an_error_in_the_reply_is_a_failure(reply):
    result = searcher(backend := Backend(lambda _: reply)).search(QUESTION)
    assert (result.status, len(backend.queries)) == ("failed", 1) and result.error


def test_an_old_result_goes_only_for_a_newer_one_that_is_as_relevant():
    old, cake = (
        {**PAGES[2], "date": "2001-01-01"},
        {
            "title": "Cake",
            "url": "https://c.example",
            "content": "Beat the eggs with the sugar until pale.",
            "date": "1 day ago",
        },
    )
    question = "When does the last boat leave today?"
    assert EVIDENCE in searcher(Backend(lambda _: [old, cake])).search(question).text
    assert (
        EVIDENCE
        not in searcher(
            Backend(lambda _: [old, {**cake, "content": "Today the last boat will leave at 19:10, when it does."}])
        )
        .search(question)
        .text
    )


def test_each_side_of_a_comparison_falls_back_by_itself_or_is_named_as_missing():
    corpus = json.loads((ROOT / "examples" / "corpus.json").read_text(encoding="utf-8"))
    local, web = Backend(lambda _: corpus[10:20]), Backend(lambda _: corpus[:10])
    assert "2012年3月" in searcher({"local": local, "web": web}).search(COMPARISON).text and web.queries == [
        "字节跳动 成立时间"
    ]
    assert searcher(local).search(COMPARISON).text.endswith("没有搜到：字节跳动 成立时间")


def test_cached_replies_and_pages_are_kept_apart_by_user():
    caller = ContextVar("caller")
    backend = Backend(lambda _: [{**PAGES[2], "title": f"Ferry for {caller.get()}"}])
    fetch = Backend(lambda _: f"{EVIDENCE} The last boat waits for {caller.get()}.")
    guard = searcher(backend, fetch=fetch)
    for name, who in (("ann", "user"), ("bo", "user"), ("ann", "user"), ("cy", "conversation"), ("di", "conversation")):
        caller.set(name)
        (found,) = guard.search(QUESTION, **{"conversation": "chat", who: name}).data
        assert found.title == f"Ferry for {name}" and f"waits for {name}." in found.text
    assert len(backend.queries) == len(fetch.queries) == 4


def test_the_owner_may_share_the_cache_but_numbers_stay_apart():
    guard = searcher(backend := Backend(), search={"share_cache": True}, max_results=1)
    guard.search("How many puffins nest there?", user="ann", conversation=1)
    numbers = [guard.search(QUESTION, user=name, conversation=1).data[0].number for name in ("ann", "bo")]
    assert numbers == ["2", "1"] and len(backend.queries) == 2


def fetched(url, **settings):
    fetch = Backend(lambda _: "")
    found = searcher(Backend(lambda _: [{**PAGES[2], "url": url}]), fetch=fetch, search=settings).search(QUESTION)
    assert EVIDENCE in found.text
    return fetch.queries == [url]


@pytest.mark.parametrize(
    "url",
    [
        *("http://127.0.0.1:1/", "http://10.0.0.5/", "http://169.254.1.1/", "http://100.64.0.1/", "http://0/"),
        *(
            "http://2130706433/",
            "http://0x7f.1/",
            "http://127。0。0。1/",
            "http://%31%32%37.0.0.1/",
            "http://224.0.0.1/",
        ),
        *("http://[::1]/", "http://[::ffff:10.0.0.5]/", "http://[fd00::1]/", "http://[64:ff9b::a00:5]/"),
        *("http://localhost./", "http://a.LOCALHOST/", "http://wiki/", "http://db.internal/", "http://inside.example/"),
        *("http://a.example@10.0.0.5/", "http://10.0.0.5\\@a.example/", "file:///etc/passwd", "ftp://a.example/"),
    ],
)
def test_only_public_addresses_are_fetched(url):
    assert not fetched(url)


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        *((url, []) for url in ("https://a.example:8443/?to=10.0.0.5", "http://8.8.8.8/", "https://例子.example/@me")),
        *(("https://unknown.example/", []), ("https://behind-a-proxy.example/", []), ("http://wiki/", ["wiki"])),
        *(("http://10.0.0.5/", ["10.0.0.0/8"]), ("http://inside.example/", ["10.0.0.0/8"]), ("http://[::1]/", ["*"])),
    ],
)
def test_public_addresses_and_those_that_the_owner_allows_are_fetched(url, allowed):
    assert fetched(url, private_hosts=allowed)
