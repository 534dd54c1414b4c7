"""Items, tools and marks that have rules of their own in the providers' SDKs."""

import json

import pytest
from builders import LONG_PAGE, assistant, fit, small_talk, user

import ctxbudget

ASK = user("Which day is market day?")
CLAUDE = {"model": "claude-opus-5-5", "max_tokens": 50}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def tool(number, key="input_schema", **more):
    return {"name": f"tool_{number}", "description": LONG_PAGE[:900], key: {"type": "object"}, **more}


@pytest.mark.parametrize(
    "items",
    [
        [{"type": "configuration_update", "reasoning": {"effort": "high"}}],
        [
            {"type": "tool_search_call", "call_id": None, "execution": "server", "arguments": {"query": "tides"}},
            {"type": "tool_search_output", "call_id": None, "tools": [tool(1, "parameters", type="function")]},
        ],
        [{"type": "an_item_of_next_year", "state": "on"}],
    ],
    ids=lambda items: items[-1]["type"],
)
def test_lasting_state_and_unknown_items_outlive_their_turn(items):
    first, *talk = small_talk(14)
    sent = fit({"model": "gpt-5.5", "input": [first, *items, *talk, ASK]}, max_turns=2).request["input"]
    assert all(item in sent for item in items) and len(sent) < 12


def test_an_unknown_block_goes_only_when_nothing_else_would_fit():
    block = {"type": "a_block_of_next_year", "state": LONG_PAGE}
    request = {**CLAUDE, "system": "Be brief.", "messages": [user([text("Hi."), block]), *small_talk(6)[1:], ASK]}
    assert "next_year" in json.dumps(fit(request, max_turns=1).request)
    assert "next_year" not in json.dumps(fit(request, max_input_tokens=400).request)


def test_deferred_tools_count_once_they_are_loaded():
    request = {**CLAUDE, "messages": [ASK], "tools": [tool(0), *(tool(i, defer_loading=True) for i in range(1, 60))]}
    result = {"type": "tool_result", "tool_use_id": "t", "content": [{"type": "tool_reference", "tool_name": "tool_7"}]}
    loading = [assistant([{"type": "tool_use", "id": "t", "name": "tool_0", "input": {}}]), user([result])]
    alone = ctxbudget.count(request | {"tools": [tool(0)]})
    assert ctxbudget.count(request) == alone < ctxbudget.count(request | {"messages": [ASK, *loading]}) - 250


def test_the_members_of_a_namespace_count_unless_they_are_deferred():
    def tokens(**more):
        members = [tool(i, "parameters", type="function", **more) for i in range(10)]
        space = {"type": "namespace", "name": "sea", "description": "Tides.", "tools": members}
        return ctxbudget.count({"model": "gpt-5.5", "input": "Hi", "tools": [space]})

    assert tokens(defer_loading=True) < 100 < 1500 < tokens()


def test_a_running_call_keeps_its_later_results():
    def result(status):
        return user([{"type": "tool_result", "tool_use_id": "t", "status": status, "content": status}])

    call = assistant([{"type": "tool_use", "id": "t", "name": "build", "input": {}}])
    tail = [ASK, call, result("running"), assistant("It has begun."), result("completed")]
    assert fit({**CLAUDE, "messages": [*small_talk(14), *tail]}, max_turns=0).request["messages"][-4:] == tail[1:]


def test_a_cleared_system_message_is_not_counted():
    reminder, talk = {"role": "system", "content": LONG_PAGE, "clear_at": "next_user_message"}, small_talk(8)
    turns = [message for asked, said in zip(talk[::2], talk[1::2], strict=True) for message in (asked, reminder, said)]
    assert ctxbudget.count({**CLAUDE, "messages": [*turns, ASK]}) == ctxbudget.count(
        {**CLAUDE, "messages": [*talk, ASK]}
    )
    assert fit({**CLAUDE, "messages": [*turns, ASK]}, max_input_tokens=600).request["messages"][-1]["role"] == "user"


def test_a_moved_cache_mark_never_passes_a_longer_one():
    image = {
        "type": "image",
        "source": {"type": "url", "url": "x"},
        "cache_control": {"type": "ephemeral", "ttl": "1h"},
    }
    talk = small_talk(14)
    talk[2] = user([text(talk[2]["content"], cache_control={"type": "ephemeral"})])
    messages = [{**user([text("Look."), image]), "ctxbudget": "pin"}, assistant("Seen."), *talk, ASK]
    sent = json.dumps(fit({**CLAUDE, "system": "Be brief.", "messages": messages}, max_turns=2).request)
    assert '{"type": "ephemeral"}' not in sent.partition('"1h"')[0] and '"1h"' in sent


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"model": "qwen-plus", "input": {"messages": [ASK]}}, "DashScope.*compatible-mode/v1"),
        ({"model": "llama3", "prompt": "Hi", "options": {}}, "Ollama.*/v1/chat/completions"),
        ({"messages": [ASK, {"role": "assistant", "tool_calls": [{"function": {"name": "f"}}]}]}, "Ollama"),
        ({"inputs": "Hi"}, "OpenAI-compatible"),
    ],
)
def test_a_format_that_we_do_not_read_names_its_compatible_route(request_, words):
    with pytest.raises(ctxbudget.InvalidRequest, match=words):
        ctxbudget.fit(request_)
