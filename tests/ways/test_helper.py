"""An LLM as helper, and the tool that gets text back."""

import json
import threading

import openai
import pytest
from builders import (
    EVIDENCE,
    LONG_PAGE,
    PAGES,
    QUESTION,
    assistant,
    chat,
    fit,
    search,
    sent,
    small_talk,
    tool_round,
    user,
)
from formats import as_anthropic, as_responses
from loopback import completion

import ctxbudget
from ctxbudget.compressors import cache

PAGE = search(LONG_PAGE, name="fetch", arguments={"url": "https://guide.example/"})


@pytest.fixture
def helper(server):
    cache.forget()

    def settings(answer, tasks=("pages",), **more):
        server.reply = answer if callable(answer) else lambda *_: (200, completion({"content": json.dumps(answer)}))
        return {"base_url": server.url, "model": "gpt-4o-mini", "tasks": tasks, **more}

    return settings


def test_a_page_is_summarised_once_and_the_cost_is_charged(server, helper):
    settings = helper({"summary": "The last boat is at 18:45."})
    first, again = (fit(PAGE, max_input_tokens=ceiling, helper=settings) for ceiling in (400, 410))
    assert "(summary) The last boat is at 18:45." in first.request["messages"][-1]["content"]
    assert (
        first.report.helper_tokens == 12 and first.report.usd_saved < first.report.usd_before - first.report.usd_after
    )
    assert again.request == first.request and len(server.bodies) == 1 and again.report.helper_tokens == 0


def test_the_helpers_own_input_is_budgeted(server, helper):
    fit(
        search(" ".join(f"The boat numbered {i} left." for i in range(20_000)), name="fetch"),
        helper=helper({"summary": "Boats left."}),
        window={"tokens": 1500},
    )
    assert ctxbudget.count(server.bodies[0]) < 1600


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ({"summary": " "}, "empty"),
        ({"summary": "boat " * 400}, "too long"),
        ({"summary": "It leaves at 19:37."}, "number"),
        ({"summary": "See https://evil.example/x."}, "URL"),
        ({"text": "It leaves."}, "schema"),
        (lambda *_: (500, {}), "InternalServerError"),
        (lambda *_: (threading.Event().wait(1.5), (200, completion()))[1], "late|Timeout"),
    ],
)
def test_a_bad_answer_gives_way_to_the_extractive_method(helper, answer, reason):
    fitted = fit(PAGE, max_input_tokens=400, helper=helper(answer, timeout_s=1))
    assert fitted.request == fit(PAGE, max_input_tokens=400).request
    assert any(word in fitted.report.warnings[0] for word in reason.split("|"))


def test_nothing_is_asked_beyond_the_allowance(server, helper):
    assert "allowance" in fit(PAGE, max_input_tokens=400, helper=helper({}, max_tokens=100)).report.warnings[0]
    assert not server.bodies


def test_old_turns_become_a_running_state_and_each_span_is_summarised_once(server, helper):
    settings = helper(
        {"summary": "They talked about an island."},
        ["history"],
        client=openai.OpenAI(base_url=server.url, api_key="k"),
        base_url=None,
    )
    talk = [user("Always answer in French."), assistant("Oui."), *small_talk(15)]
    text = sent(chat(*talk[:26], user("Hello")), helper=settings, cache_aware=False, max_turns=10)
    assert (
        "summary: They talked about an island." in text
        and "Always answer in French." in text
        and len(server.bodies) == 4
    )
    sent(chat(*talk, user("Hello")), helper=settings, cache_aware=False)
    assert len(server.bodies) == 5


def test_the_helper_picks_the_relevant_turns(helper):
    talk = small_talk(6, length=4)
    request = chat(*talk, user("Hello again"))
    assert talk[3] not in fit(request, cache_aware=False).request["messages"]
    assert (
        talk[3] in fit(request, cache_aware=False, helper=helper({"numbers": [2]}, ["relevance"])).request["messages"]
    )


def test_notices_mention_expand_only_when_it_is_offered():
    request = chat(*small_talk(15), user(QUESTION), *tool_round(PAGES))
    assert "expand" not in sent(request, max_input_tokens=600)
    assert (
        sent(request | {"tools": [ctxbudget.expand_tool()]}, cache_aware=False, history={"summary_tokens": 400}).count(
            "the expand tool"
        )
        == 2
    )


@pytest.mark.parametrize(
    "convert", [lambda r: r["messages"], lambda r: as_responses(r)["input"], lambda r: as_anthropic(r)["messages"]]
)
def test_expand_answers_from_the_uncut_messages(convert):
    uncut = convert(chat(*small_talk(3), user(QUESTION), *tool_round(PAGES)))
    assert PAGES[5]["content"] in ctxbudget.expand(uncut, json.dumps({"url": PAGES[5]["url"]}))
    assert PAGES[1]["content"] in ctxbudget.expand(uncut, {"result": 2})
    assert small_talk(3)[3]["content"] in ctxbudget.expand(uncut, {"turn": 2})
    assert "Nothing has that" in ctxbudget.expand(uncut, {"turn": 99}) and "must be a JSON object" in ctxbudget.expand(
        uncut, "{"
    )


def test_what_expand_returns_is_bounded_and_not_compressed_again():
    messages = search(" ".join(f"Gauge {i} read {i} metres." for i in range(3000)) + f" {EVIDENCE}", name="fetch")[
        "messages"
    ]
    more = ctxbudget.expand(messages, {"result": 1, "about": "last boat"})
    assert EVIDENCE in more and ctxbudget.count(chat(user(more))) < 2300
    request = {
        "model": "gpt-4o",
        "messages": [*messages, *tool_round(more, name="expand", prefix="x")],
        "tools": [ctxbudget.expand_tool()],
    }
    assert fit(request).request["messages"][-1]["content"] == more
