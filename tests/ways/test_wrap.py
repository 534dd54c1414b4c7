"""The real OpenAI SDK, through `wrap`, to a server on loopback."""

import asyncio
import json
import threading

import openai
import pydantic
import pytest
from builders import EVIDENCE, assistant, chat, search, user
from loopback import completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk, ParsedChatCompletion

import ctxbudget

TIGHT = ctxbudget.Budget(max_input_tokens=300)


class Sailing(pydantic.BaseModel):
    time: str


@pytest.fixture
def plain(server):
    with openai.OpenAI(base_url=server.url, api_key="key") as client:
        yield client


def assert_fitted(server, calls):
    assert len(server.bodies) == calls
    for body in server.bodies:
        assert ctxbudget.count(body) <= 300 and EVIDENCE in body["messages"][-1]["content"]


def test_every_sync_call_is_fitted_and_returns_the_sdks_own_types(server, plain):
    client = ctxbudget.wrap(plain, TIGHT)
    completions = client.chat.completions
    assert type(client) is openai.OpenAI
    assert type(completions.create(**search())) is ChatCompletion
    stream = completions.create(**search(), stream=True)
    assert type(stream) is openai.Stream and {type(chunk) for chunk in stream} == {ChatCompletionChunk}
    parsed = completions.parse(**search(), response_format=Sailing)
    assert isinstance(parsed, ParsedChatCompletion) and parsed.choices[0].message.parsed == Sailing(time="18:45")
    with completions.stream(**search()) as events:
        assert events.get_final_completion().choices[0].message.content == "18:45"
    assert completions.with_raw_response.create(**search()).parse().id == "c"
    with completions.with_streaming_response.create(**search()) as response:
        assert response.parse().id == "c"
    client.with_options(timeout=5).copy().chat.completions.create(**search())
    assert_fitted(server, 7)


def test_async_calls_are_fitted_off_the_event_loop(server):
    threads = []

    async def run():
        base = openai.AsyncOpenAI(base_url=server.url, api_key="key")
        async with ctxbudget.wrap(
            base, TIGHT, on_report=lambda _: threads.append(threading.current_thread())
        ) as client:
            assert type(await client.chat.completions.create(**search())) is ChatCompletion
            stream = await client.with_options(timeout=5).chat.completions.create(**search(), stream=True)
            assert [chunk.choices[0].delta.content async for chunk in stream] == ["18", ":45"]
            assert (await client.chat.completions.parse(**search(), response_format=Sailing)).choices[0].message.parsed

    asyncio.run(run())
    assert_fitted(server, 3)
    assert len(threads) == 3 and threading.main_thread() not in threads


def test_untouched_calls_send_the_same_bytes_and_the_original_client_is_not_wrapped(server, plain):
    client = ctxbudget.wrap(plain)
    for caller in (plain, client):
        caller.chat.completions.create(**chat(user("你好")), extra_body={"enable_thinking": False})
    plain.chat.completions.create(**search())
    assert server.raw[0] == server.raw[1] and server.bodies[2] == search()


def test_other_routes_pass_through(server, plain):
    server.reply = lambda path, body: (200, {"data": [{"embedding": [0.5], "index": 0}]})
    assert ctxbudget.wrap(plain, TIGHT).embeddings.create(model="e", input="word " * 1000).data[0].embedding == [0.5]


def test_a_retry_is_not_fitted_again(server, plain):
    replies = iter([(500, {}), (200, completion())])
    server.reply, reports = lambda *_: next(replies), []
    ctxbudget.wrap(plain, TIGHT, on_report=reports.append).chat.completions.create(**search())
    assert len(reports) == 1 and server.raw[0] == server.raw[1]


def test_settings_change_at_run_time_and_for_one_call(server, plain):
    talk = chat(*[m for i in range(6) for m in (user(f"Q{i}?"), assistant(f"A{i}."))], user("Next?"))
    budget = ctxbudget.Budget(history={"relevant_only": False})
    create = ctxbudget.wrap(plain, lambda: budget).chat.completions.create
    create(**talk)
    budget = budget.replace(max_turns=2)
    create(**talk)
    create(**talk, extra_body={"ctxbudget": {"max_turns": 1}})
    create(**talk, extra_body={"ctxbudget": False})
    assert [len(body["messages"]) for body in server.bodies] == [14, 6, 4, 14]
    assert "ctxbudget" not in json.dumps(server.bodies)


def test_wrapping_again_replaces_the_budget(server, plain):
    ctxbudget.wrap(ctxbudget.wrap(plain, ctxbudget.Budget(max_input_tokens=5)), TIGHT).chat.completions.create(
        **search()
    )
    assert_fitted(server, 1)


def test_our_errors_reach_the_caller_and_nothing_is_sent(server, plain):
    with pytest.raises(ctxbudget.CannotFit):
        ctxbudget.wrap(plain, ctxbudget.Budget(max_input_tokens=5)).chat.completions.create(**search())
    with pytest.raises(ctxbudget.BudgetError, match="not dict"):
        ctxbudget.wrap({})
    assert not server.bodies


def test_a_failing_callback_does_not_fail_the_call(server, plain, caplog):
    ctxbudget.wrap(plain, TIGHT, on_report=lambda _: 1 / 0).chat.completions.create(**search())
    assert_fitted(server, 1)
    assert "on_report failed" in caplog.text
