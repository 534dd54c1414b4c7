"""The LangChain middleware answers `expand`, and neither the agent's state nor its streams show the call."""

import asyncio
import json

import pytest
from builders import PAGES, QUESTION, search
from scripted import Think, Use, follow, written

import ctxbudget

ASK, SEARCH = Use("expand", {"about": "How much silt was dredged?"}), Use("web_search", {})
ASKED = {"messages": [QUESTION]}


def web_search() -> str:
    """Search the web."""
    return json.dumps(PAGES)


def agent_with(model, tools=(web_search,), **options):
    from langchain.agents import create_agent

    from ctxbudget.integrations.langchain import BudgetMiddleware

    return create_agent(model, list(tools), middleware=[BudgetMiddleware(ctxbudget.Budget(keep=0.8))], **options)


def gpt(server, **options):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="k", stream_usage=True, **options)


@pytest.fixture(autouse=True, params=["by its client", "by its messages"])
def carried(request, monkeypatch):
    """A model with no client that we can wrap is carried in the second way."""
    if request.param == "by its messages":
        monkeypatch.setattr("ctxbudget.integrations.langchain.with_wrapped_clients", lambda *_, **__: None)
    return request.param


@pytest.fixture(params=["chat", "responses", "anthropic"])
def agent(request, server):
    from langchain_anthropic import ChatAnthropic

    follow(server, [Think("Search."), SEARCH], [Think("More."), "Let me look.", ASK], [Think("So."), "It was much."])
    if request.param == "anthropic":
        return agent_with(ChatAnthropic(model="claude-sonnet-4-5", base_url=server.root, api_key="k", max_tokens=50))
    return agent_with(gpt(server, use_responses_api=request.param == "responses"))


def assert_undone(server, last, text):
    assert ["42,000 tonnes" in json.dumps(body) for body in server.bodies] == [False, False, True]
    assert server.bodies[0]["tools"] == server.bodies[2]["tools"] and len(server.bodies[0]["tools"]) == 2
    assert (last.text.replace("\n\n", ""), last.tool_calls, last.usage_metadata["total_tokens"]) == (
        text.replace("\n\n", ""),
        [],
        24,
    )
    assert "expand" not in repr(last)


@pytest.mark.parametrize("is_async", [False, True])
def test_the_state_gets_one_reply(server, agent, is_async):
    *before, last = (asyncio.run(agent.ainvoke(ASKED)) if is_async else agent.invoke(ASKED))["messages"]
    assert_undone(server, last, "It was much.")
    assert len(before) == 3 and json.loads(before[-1].content) == PAGES


def test_the_stream_of_messages_is_one_reply(server, agent):
    events = list(agent.stream(ASKED, stream_mode=["messages", "values"]))
    last = events[-1][1]["messages"][-1]
    chunks = [event[0] for mode, event in events if mode == "messages"]
    of_last = [chunk for chunk in chunks if chunk.id == last.id]
    for message in (last, sum(of_last[1:], of_last[0])):
        assert_undone(server, message, "Let me look.\n\nIt was much.")
    assert (
        "expand" not in repr(chunks)
        and "silt was" not in repr(of_last)
        and "Let me look." in json.dumps(server.bodies[2])
    )


def test_async_events_show_one_run_of_the_model(server, agent):
    async def events():
        return [event async for event in agent.astream_events(ASKED) if "chat_model" in event["event"]]

    of_model = asyncio.run(events())
    assert len({event["run_id"] for event in of_model}) == 2 and "expand" not in repr(
        [e["data"].get("chunk") for e in of_model]
    )
    assert_undone(server, of_model[-1]["data"]["output"], "Let me look.\n\nIt was much.")


@pytest.mark.filterwarnings("ignore:.*v3")
def test_the_stream_of_content_blocks_is_one_reply(server, agent):
    _, last = [message.output for message in agent.stream_events(ASKED, version="v3").messages]
    assert_undone(server, last, "Let me look.It was much.")


def test_beside_a_call_of_the_agents_ours_is_dropped(server, agent):
    def then(path, body):
        """A stored response that holds our call is discarded, so the search comes in a second one."""
        parts = ["Done."] if "Ferry information" in json.dumps(body) else [SEARCH]
        return 200, written(path, body, parts, len(server.bodies))

    follow(server, [Think("Both."), ASK, SEARCH], then)
    events = list(agent.stream(ASKED, stream_mode=["messages", "values"]))
    _, calling, _, last = events[-1][1]["messages"]
    assert [call["name"] for call in calling.tool_calls] == ["web_search"] and last.text == "Done."
    assert "'expand'" not in repr(events) and "silt was" not in json.dumps(server.bodies[-1])


def test_a_model_that_cannot_take_the_tool_goes_without(server, carried):
    from langchain_core.language_models import FakeListChatModel

    pasted = {"messages": search()["messages"]}
    assert agent_with(FakeListChatModel(responses=["18:45"]), ()).invoke(pasted)["messages"][-1].text == "18:45"
    for model in (gpt(server), gpt(server).bind(seed=7)):
        agent_with(model, ()).invoke(pasted)
    offers = [("expand" in json.dumps(body), body.get("seed")) for body in server.bodies]
    assert offers == [(True, None), (carried == "by its client", 7)]
