"""Other clients and agent frameworks, through `wrap`, to a server on loopback."""

import asyncio
import json
import os

import anthropic
import httpx2
import openai
import pytest
from builders import EVIDENCE, PAGES, QUESTION, chat, search, user
from formats import as_anthropic, as_responses
from loopback import completion, default_reply, response
from test_wrap import Sailing

import ctxbudget

TIGHT = ctxbudget.Budget(max_input_tokens=450)


def assert_fitted_and_billed(server, reports, calls):
    assert len(server.bodies) == len(reports) == calls
    assert all(ctxbudget.count(body) <= 450 and EVIDENCE in json.dumps(body) for body in server.bodies)
    assert {(report.billed.input_tokens, report.billed.output_tokens) for report in reports} == {(10, 2)}
    assert all(report.billed_usd > 0 for report in reports)


def test_every_responses_call(server):
    reports, request = [], as_responses(search())
    responses = ctxbudget.wrap(
        openai.OpenAI(base_url=server.url, api_key="k"), TIGHT, on_report=reports.append
    ).responses
    assert type(responses.create(**request)) is openai.types.responses.Response
    assert responses.parse(**request, text_format=Sailing).output_parsed.time == "18:45"
    assert len(list(responses.create(**request, stream=True))) == 3
    with responses.stream(**request) as events:
        assert events.get_final_response().id == "r"
    assert responses.with_raw_response.create(**request).parse().id == "r"
    assert len(list(responses.with_raw_response.create(**request, stream=True).parse())) == 3
    with responses.with_streaming_response.create(**request) as raw:
        assert raw.json()["id"] == "r"
    assert_fitted_and_billed(server, reports, 7)


def test_every_anthropic_call(server):
    reports, request = [], as_anthropic(search())
    client = ctxbudget.wrap(anthropic.Anthropic(base_url=server.root, api_key="k"), TIGHT, on_report=reports.append)
    assert type(client.messages.create(**request)) is anthropic.types.Message
    assert client.messages.parse(**request, output_format=Sailing).parsed_output.time == "18:45"
    with client.messages.stream(**request) as stream:
        assert "".join(stream.text_stream) == "18:45"
    assert client.with_options(timeout=5).beta.messages.create(**request).id == "m"
    assert client.messages.with_raw_response.create(**request).parse().id == "m"
    assert_fitted_and_billed(server, reports, 5)
    assert (reports[2].billed.cache_read_tokens, reports[2].billed.cache_write_tokens) == (4, 3)


def test_async_clients(server):
    reports = []

    async def run():
        claude = ctxbudget.wrap(
            anthropic.AsyncAnthropic(base_url=server.root, api_key="k"), TIGHT, on_report=reports.append
        )
        await claude.messages.create(**as_anthropic(search()))
        async with claude.messages.stream(**as_anthropic(search())) as stream:
            assert await stream.get_final_text() == "18:45"
        gpt = ctxbudget.wrap(openai.AsyncOpenAI(base_url=server.url, api_key="k"), TIGHT, on_report=reports.append)
        assert len([event async for event in await gpt.responses.create(**as_responses(search()), stream=True)]) == 3
        assert len([chunk async for chunk in await gpt.chat.completions.create(**search(), stream=True)]) == 2
        async with gpt.chat.completions.with_streaming_response.create(**search()) as raw:
            assert (await raw.parse()).id == "c"

    asyncio.run(run())
    assert_fitted_and_billed(server, reports, 5)


def test_azure_and_the_users_own_http_client_and_headers(server):
    seen = []
    apps_client = httpx2.Client(headers={"x-own": "1"}, event_hooks={"request": [seen.append]})
    azure = openai.AzureOpenAI(
        azure_endpoint=server.root,
        api_key="k",
        api_version="v",
        http_client=apps_client,
        default_headers={"x-team": "2"},
    )
    ctxbudget.wrap(azure, TIGHT).chat.completions.create(**search(), extra_headers={"x-call": "3"})
    assert server.paths == ["/openai/deployments/gpt-4o/chat/completions?api-version=v"] and len(seen) == 1
    assert [server.headers[0][name] for name in ("x-own", "x-team", "x-call")] == ["1", "2", "3"]
    assert ctxbudget.count(server.bodies[0]) <= 450


def test_a_streams_usage_is_shown_only_to_a_caller_who_asked(server):
    reports = []
    create = ctxbudget.wrap(
        openai.OpenAI(base_url=server.url, api_key="k"), on_report=reports.append
    ).chat.completions.create
    assert all(chunk.choices for chunk in create(**chat(user("Hi")), stream=True))
    assert (
        list(create(**chat(user("Hi")), stream=True, stream_options={"include_usage": True}))[-1].usage.total_tokens
        == 12
    )
    server.reply = lambda path, body: (
        (400, {"error": {"message": "unknown stream_options"}})
        if "stream_options" in body
        else default_reply(path, body)
    )
    assert len(list(create(**chat(user("Hi")), stream=True))) == 2
    assert [report.billed and report.billed.tokens for report in reports] == [12, 12, None]


def test_recording_keeps_the_original_and_no_credentials(server, tmp_path):
    client = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="sk-secret"), TIGHT, record=tmp_path / "t.jsonl")
    client.chat.completions.create(
        **search(),
        max_tokens=5,
        extra_body={
            "api_key": "sk-secret",
            "mcp_servers": [{"authorization_token": "sk-secret", "url": "https://m.example/?key=sk-secret"}],
        },
    )
    text = (tmp_path / "t.jsonl").read_text()
    assert (
        json.loads(text)["request"] == search() | {"max_tokens": 5, "mcp_servers": [{"url": "https://m.example/"}]}
        and "sk-secret" not in text
    )
    assert os.stat(tmp_path / "t.jsonl").st_mode & 0o777 == 0o600


@pytest.fixture
def agent_server(server):
    """It searches once, then answers."""
    call = {"name": "web_search", "arguments": json.dumps({"query": QUESTION})}

    def reply(path, body):
        if len(server.bodies) > 1:
            return default_reply(path, body)
        if "/responses" in path:
            return 200, response([{"type": "function_call", "id": "fc_1", "call_id": "c1", **call}])
        return 200, completion({"tool_calls": [{"id": "c1", "type": "function", "function": call}]})

    server.reply = reply
    return server


def web_search(query: str) -> str:
    """Search the web."""
    return json.dumps(PAGES)


@pytest.mark.parametrize("framework", ["LangChain", "OpenAI Agents SDK", "pydantic-ai"])
def test_frameworks_run_a_tool_loop_from_the_lines_in_the_docs(agent_server, framework, doc_code, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", agent_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "k")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    names = {"web_search": web_search, "question": QUESTION, "budget": TIGHT, "ctxbudget": ctxbudget}
    exec(doc_code("docs/clients.md", framework), names)
    assert "18:45" in names["answer"] and len(agent_server.bodies) == 2
    assert ctxbudget.count(agent_server.bodies[1]) <= 450 and EVIDENCE in json.dumps(agent_server.bodies[1])


def test_our_keys_reach_no_route_and_a_bypass_sends_what_we_cannot_read(server):
    claude = ctxbudget.wrap(anthropic.Anthropic(base_url=server.root, api_key="k"))
    claude.messages.count_tokens(model="claude-sonnet-4-5", messages=[user("Hi") | {"ctxbudget": "pin"}])
    odd = chat({"role": "ipython", "content": "Hi"})
    ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k")).chat.completions.create(
        **odd, extra_body={"ctxbudget": False}
    )
    assert server.bodies[0]["messages"] == [user("Hi")] and server.bodies[1] == odd
