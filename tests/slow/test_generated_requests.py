"""Properties of generated, fuzzed and hostile requests. Each tries many seeded examples."""

import contextlib
import copy
import json
import re
from itertools import pairwise

import pytest
from builders import (
    PAGES,
    QUESTION,
    assert_paired,
    assistant,
    chat,
    fit,
    search,
    small_talk,
    text_of,
    tool_round,
    user,
)
from formats import as_anthropic, as_responses, check
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import _event, message_events
from test_formats import FORMATS
from test_promises import TEXTS, assert_valid, budgets, conversations

import ctxbudget
from ctxbudget.benchmarks.suites import hostile
from ctxbudget.calls.watching import Watcher
from ctxbudget.compressors import blocks
from ctxbudget.compressors.marks import RESULTS, read_entries
from ctxbudget.compressors.reading.masking import mask
from ctxbudget.search import Searcher
from ctxbudget.wire import wire_named

EMBEDDED = re.compile(r"^<search_results>(\[.*\])</search_results>$", re.M)


def assert_whole_sentences(excerpt, original):
    for piece in filter(None, map(str.strip, excerpt.split("…"))):
        assert re.search(rf"(^|\. |。){re.escape(piece)}(?<=[.。])", original)


@settings(max_examples=250)
@given(conversations(), budgets)
def test_the_promises_hold(conversation, budget):
    request, question = conversation
    untouched = copy.deepcopy(request)
    try:
        fitted = ctxbudget.fit(request, budget)
    except ctxbudget.CannotFit:
        newest = next((m for m in reversed(request["messages"]) if m["role"] != "tool"), {}).get("tool_calls") or []
        stubs = [{"role": "tool", "tool_call_id": call["id"], "content": "<cut/>"} for call in newest]
        pinned = chat(
            user(f"<search_results><cut/></search_results>\n{question}"),
            assistant(None) | {"tool_calls": newest},
            *stubs,
        )
        assert ctxbudget.count(pinned) > budget.max_input_tokens
        return
    assert request == untouched
    assert ctxbudget.count(fitted.request) == fitted.report.tokens_after <= fitted.report.ceiling
    assert_valid(fitted.request, request)
    asked = [m for m in fitted.request["messages"] if m["role"] == "user"]
    assert asked[-1]["content"].endswith(question) and len(asked) <= budget.max_turns + 1
    for message in fitted.request["messages"]:
        for block in RESULTS.finditer(text_of(message)):
            _, documents = read_entries(block[3])
            assert len(documents) == int(block[1]) <= budget.max_results
            for document in documents:
                assert_whole_sentences(document.text, TEXTS[document.url])
        if message["role"] == "user" and (embedded := EMBEDDED.search(message["content"])):
            for record in json.loads(embedded[1]):
                assert_whole_sentences(record["content"], TEXTS[record["url"]])
    if budget.max_input_tokens is None:
        current = request["messages"][max(i for i, m in enumerate(request["messages"]) if m["role"] == "user") :]
        assert all(
            m in fitted.request["messages"] for m in current if m["role"] == "tool" and "http" not in m["content"]
        )
    assert ctxbudget.fit(request, budget).request == fitted.request
    again = ctxbudget.fit(fitted.request, budget)
    assert again.request == fitted.request, f"{fitted.report}\n{again.report}"


@settings(max_examples=150)
@given(conversations(), budgets, st.sampled_from(sorted(FORMATS)))
def test_generated_conversations_stay_valid(conversation, budget, name):
    request = FORMATS[name](conversation[0])
    untouched = copy.deepcopy(request)
    try:
        fitted = ctxbudget.fit(request, budget)
    except ctxbudget.CannotFit as error:
        assert error.needed > error.ceiling
        return
    check(name.split()[0], fitted.request, request)
    assert request == untouched and ctxbudget.count(fitted.request) <= fitted.report.ceiling


PIECES = [
    *"[]{}()<>\"'`\\|:,.。！\n\t \x00\ud83d",
    "```",
    "<results",
    "</results>",
    "<html>",
    "title",
    "url",
    "content",
    "https://a.example/",
    "标题: ",
    "[1] ",
    "1. ",
    "page_content='",
    "<search_results>",
    "</search_results>",
    "The boat left",
    "2026-13-45",
    "9" * 30,
]

soup = st.lists(st.sampled_from(PIECES), max_size=120).map("".join)

values = st.recursive(
    st.none() | st.booleans() | st.integers() | soup,
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(
            st.sampled_from(["title", "url", "content", "date", "position", "results", "type", "text", "role"]), inner
        )
    ),
    max_leaves=20,
)


@pytest.mark.parametrize("kind", hostile.TEXTS)
def test_hostile_text_is_fitted_wherever_it_stands(kind):
    text = hostile.TEXTS[kind](
        1_000_000
        if kind in ("spaces", "one letter", "chinese without a stop", "deep json", "deep html", "quotes")
        else 60_000
    )
    for request in (search(text), search(text, name="shell"), chat(user(text), assistant(f"{text}."), user(QUESTION))):
        fitted = fit(request, max_input_tokens=2000)
        assert ctxbudget.count(fitted.request) <= 2000
        assert_paired(fitted.request["messages"])
    for role in ("system", "user"):
        request = chat({"role": role, "content": f"Search results:\n{text[:60_000]}\n{QUESTION}"}, user(QUESTION))
        with contextlib.suppress(ctxbudget.CannotFit):
            assert ctxbudget.count(fit(request, max_input_tokens=2000).request) <= 2000


@settings(max_examples=300)
@given(soup | values.map(json.dumps) | values.map(repr), st.integers(0, 400))
def test_fuzzed_replies(text, cut):
    damaged = json.dumps(PAGES[:2])[:cut] + text
    for request in (search(text * 3), search(damaged), chat(user(damaged), assistant(text or "."), user(f"{text}?"))):
        with contextlib.suppress(ctxbudget.CannotFit):
            assert ctxbudget.count(fit(request, max_input_tokens=150, results={"mask_numbers": True}).request) <= 150


@settings(max_examples=300)
@given(soup)
def test_fuzzed_sentences_cover_their_text_in_order(text):
    assert "".join("".join(text[b.start : b.end] for b in blocks.split(text)).split()) == "".join(text.split())
    assert mask(mask(text)) == mask(text)


@settings(max_examples=100)
@given(soup, soup)
def test_fuzzed_questions_never_fail_a_search(question, earlier):
    assert Searcher(lambda _: PAGES[:2]).search(question, [earlier]).status != "failed"


@settings(max_examples=600)
@given(st.sampled_from([dict, as_responses, as_anthropic]), values, st.randoms())
def test_fuzzed_requests_are_fitted_or_refused(convert, value, random):
    request = json.loads(
        json.dumps(
            convert(chat(*small_talk(2), user(QUESTION), *tool_round(PAGES[:3]))) | {"tools": [ctxbudget.expand_tool()]}
        )
    )
    holder, key = request, random.choice(list(request))
    while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.85:
        holder = holder[key]
        key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    holder[key] = value
    with contextlib.suppress(ctxbudget.InvalidRequest, ctxbudget.CannotFit):
        assert fit(request, max_input_tokens=900, max_turns=1).report.tokens_after <= 900


@given(st.lists(st.integers(0, 900)), st.sampled_from(["\n", "\r\n"]), values)
def test_fuzzed_streams_pass_whole_however_they_are_chunked(cuts, newline, stray):
    stream = "".join([f"data: {json.dumps(stray)}\n\n", *map(_event, message_events())]).replace("\n", newline).encode()
    wire = wire_named("anthropic")
    watcher, cuts = Watcher(wire, "text/event-stream", hides_usage=True), [0, *sorted(cuts), len(stream)]
    assert b"".join(watcher.feed(stream[a:b]) for a, b in pairwise(cuts) if a < b) + watcher.flush() == stream
    assert wire.usage(watcher.reply.usage).tokens == 12 and watcher.reply.is_final
