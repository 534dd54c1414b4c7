"""Behaviour on public data sets. These are skipped where the data is missing."""

import json
import re

import pytest
from builders import (
    LONG_PAGE,
    PAGES,
    QUESTION,
    assistant,
    chat,
    fit,
    search,
    sent,
    small_talk,
    text_of,
    tool_round,
    user,
)
from formats import as_anthropic, as_responses, check
from test_audit import audit
from test_caching import bill
from test_counting import tokens
from test_pages import MARKUP
from test_promises import assert_valid

import ctxbudget
from ctxbudget.benchmarks import cases
from ctxbudget.benchmarks.audit.traces import read
from ctxbudget.benchmarks.suites import savings
from ctxbudget.calls.secrets import without_secrets
from ctxbudget.compressors.decoding import decode_page
from ctxbudget.counting.tokenizers import Tokenizer


def test_real_requests_are_counted_the_same_from_their_recordings(rows):
    requests = [row["request"] for row in rows("recorded_usage.jsonl.xz")]
    same = [ctxbudget.count(without_secrets(request)) == ctxbudget.count(request) for request in requests]
    assert sum(same) >= 0.97 * len(same)


def test_real_runs_lose_the_ids_that_a_plain_search_misses(rows, tmp_path):
    runs, missed = [run["messages"] for run in rows("agent_runs.jsonl.xz")[:12]], set()
    for line, messages in enumerate(runs, 1):
        for place, message in enumerate(messages):
            ids = re.findall(
                r'"([\w#-]*\d[\w-]{4,})"', "".join(c["function"]["arguments"] for c in message.get("tool_calls") or [])
            )
            if ids := [key for key in ids if key in json.dumps(messages[:place])]:
                sent = ctxbudget.fit(
                    {"model": "gpt-5", "messages": messages[:place]}, ctxbudget.Budget(max_input_tokens=1900)
                )
                missed |= {(line, key) for key in ids if key not in json.dumps(sent.request)}
    found = {
        (line, lost["words"])
        for line, messages in enumerate(runs, 1)
        for call in audit(tmp_path, [messages], "--max-input-tokens", 1900)["budgets"][0]["worst_calls"]
        for lost in call["lost"]
    }
    assert missed and missed <= found


def test_conversations_with_little_to_compress_cost_the_same(data):
    requests = [traced.request for traced in read(data / "agent_runs.jsonl.xz", pytest.fail) if traced.line % 4 == 0]
    by_default, capped = bill(requests), bill(requests, max_turns=10)
    assert capped["tokens_after"] < by_default["tokens_after"] == by_default["tokens_before"]
    assert by_default["usd_after"] == by_default["usd_before"] < capped["usd_after"]  # each eviction breaks the cache


def test_a_chat_of_news_searches_costs_a_tenth(data):
    result = savings.measure(cases.load(data / "suites" / "news-en.jsonl.xz", 24), cache_aware=True)
    assert result.saving >= 0.9 and result.kept >= 0.88 and min(result.appended) >= 5


def test_tiktoken_and_the_bundled_vocabularies_agree(data, rows, monkeypatch):
    texts = [
        m["content"]
        for suite in ("web-zh", "agent-en")
        for case in rows(f"suites/{suite}.jsonl.xz")[:20]
        for m in case["request"]["messages"][-1:]
    ]
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(data / "tiktoken"))
    import tiktoken

    for name in ("o200k_base", "cl100k_base"):
        for text in [*texts, LONG_PAGE]:
            assert (
                Tokenizer(name)._count(text)
                == len(tiktoken.get_encoding(name).encode_ordinary(text))
                == tokens(text, name)
            )
        assert Tokenizer(name)._count(" " * 1_000_000) == tokens(" " * 1_000_000, name)


@pytest.mark.parametrize(
    ("host", "tolerance", "share"), [("api.openai.com", 0.05, 0.85), ("api.anthropic.com", 0.15, 0.8)]
)
def test_counts_are_close_to_recorded_bills(rows, host, tolerance, share):
    of_case = [
        row
        for row in rows("recorded_usage.jsonl.xz")
        if row["host"] == host and not {"image", "file"} & set(row["tags"])
    ]
    close = [
        abs(ctxbudget.count(row["request"], api=row["api"]) / row["prompt_tokens"] - 1) <= tolerance for row in of_case
    ]
    assert sum(close) / len(close) >= share


def test_a_real_gb2312_page_is_read(data):
    page = (data / "page_gb2312.html").read_bytes()
    assert decode_page(page) == page.decode("gb18030")


def test_recorded_requests_pass_unchanged_and_stay_valid_when_made_long(rows):
    earlier = chat(*small_talk(3), user(QUESTION), *tool_round(PAGES, prefix="old"), assistant("At 18:45."))
    long = {
        "chat": earlier["messages"][1:],
        "responses": as_responses(earlier, True)["input"],
        "anthropic": as_anthropic(earlier, True)["messages"],
    }
    roomy, fitted = {"model": {"context_window": 200_000}}, 0
    for row in rows("recorded_usage.jsonl.xz"):
        api, request = row["api"], row["request"]
        if row["prompt_tokens"] < 250:
            assert ctxbudget.fit(request, ctxbudget.Budget(**roomy), api=api).request == request
        key = "input" if api == "responses" else "messages"
        items = [user(request[key])] if isinstance(request[key], str) else request[key]
        start = next((i for i, item in enumerate(items) if item.get("role") not in ("system", "developer")), 0)
        if items[start].get("role") == "user":
            ending = [] if items[-1].get("role") == "system" else [assistant("Done."), user("Thanks. Anything else?")]
            for tail in ([], ending):
                made = {**request, key: items[:start] + long[api] + items[start:] + tail}
                budget = ctxbudget.Budget(
                    max_input_tokens=ctxbudget.count(request, api=api) + 200, max_turns=1, **roomy
                )
                check(api, ctxbudget.fit(made, budget, api=api).request, made)
                fitted += 1
    assert fitted > 950


def test_no_markup_of_real_pages_reaches_the_model(rows, data):
    pages = [
        *rows("pages.jsonl.xz"),
        {
            "url": "https://gb.example",
            "html": (data / "page_gb2312.html").read_bytes().decode("gb18030"),
            "main_text": "新闻",
        },
    ]
    for page in pages:
        for reply in (page["html"], [{"url": page["url"], "raw_content": page["html"]}]):
            for question in (page["main_text"][:80], "Summarise this page."):
                text = sent(search(reply, question, name="fetch", arguments={"url": page["url"]}))
                assert 'shown="1 of 1"' in text and not MARKUP.search(text), page["url"]


@pytest.mark.parametrize("spare", [150, 600, 2500, None])
def test_real_tool_calling_conversations_come_out_valid(rows, spare):
    for run in rows("agent_runs.jsonl.xz"):
        messages = run["messages"]
        last_result = max((i for i, m in enumerate(messages) if m["role"] == "tool"), default=1)
        for end in {len(messages), last_result + 1}:
            request = {"model": "gpt-4o", "messages": messages[:end]}
            ceiling = spare and ctxbudget.count({"model": "gpt-4o", "messages": messages[:1]}) + spare
            try:
                fitted = fit(request, max_input_tokens=ceiling)
            except ctxbudget.CannotFit:
                assert spare == 150
                continue
            assert_valid(fitted.request, request)
            assert ctxbudget.count(fitted.request) <= fitted.report.ceiling
            assert fit(fitted.request, max_input_tokens=ceiling).request == fitted.request, run["id"]


def test_every_vendors_reply_is_read(data):
    totals = {
        "bing": 10,
        "bocha": 7,
        "brave": 27,
        "exa": 10,
        "firecrawl": 5,
        "google_cse": 10,
        "searxng": 31,
        "serpapi": 10,
    }
    totals |= {"serper": 13, "serper_batch": 8, "tavily": 5, "tavily_raw_content": 5, "mcp_tool_result_anthropic": 1}
    totals |= {"elasticsearch": 5, "elasticsearch_highlight": 2, "anthropic_web_search_tool_result": 0}
    for path in sorted((data / "search_replies").iterdir()):
        text = path.read_text(encoding="utf-8")
        for form in (text, repr(json.loads(text))):
            report = fit(search(form, "What is it?")).report
            assert len(report.sources) == totals[path.stem], path.name
            assert (report.tokens_after == report.tokens_before) == path.stem.startswith("anthropic") or len(
                form
            ) < 1200


def test_no_search_of_a_real_run_is_emptied_unless_it_repeats_another(rows):
    for run in rows("research_traces.jsonl.xz"):
        steps = [
            message
            for i, step in enumerate(step for step in run["steps"] if "tool" in step)
            for message in tool_round(
                step["result"], name=step["tool"], arguments=json.loads(step["arguments"]), prefix=f"s{i}"
            )
        ]
        fitted = fit(chat(user(run["question"]), *steps, assistant("Ready."), user("Now the report, please.")))
        text = "".join(map(text_of, fitted.request["messages"]))
        assert fitted.report.tokens_after < max(9000, 0.6 * fitted.report.tokens_before), run["id"]
        assert fitted.report.tokens_after > min(1500, 0.5 * fitted.report.tokens_before), run["id"]
        assert all("repeat" in note for note in re.findall(r'shown="0 of [1-9]\d*" note="([^"]*)', text)), run["id"]
