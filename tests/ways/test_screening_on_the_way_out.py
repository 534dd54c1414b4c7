"""Masking and blocking hold through every way in."""

import json

import anthropic
import openai
import pytest
from builders import PAGES, QUESTION, search, tool_round
from formats import as_anthropic, as_gemini, as_responses
from google import genai
from test_screening import BUDGET, FERRY, FOUND, SEARCH, assert_screened

import ctxbudget
from ctxbudget.plan import screening, writing


def client_of(server, budget=BUDGET):
    return ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key="k", max_retries=0), budget)


def expanded(*arguments, name="expand"):
    replies = [ctxbudget.expand(SEARCH["messages"], asked) for asked in arguments]
    return [*SEARCH["messages"], *tool_round(*replies, name=name, prefix="more")]


@pytest.mark.parametrize("tools", [[ctxbudget.expand_tool()], []])
@pytest.mark.parametrize("name", ["expand", "mcp__budget__expand", "show_more"])
def test_what_expand_gave_without_the_budget_is_screened_on_its_way_out(server, tools, name):
    messages = expanded({"result": 2}, {"result": 3}, name=name)
    assert "900123" in messages[-2]["content"] and "Gullwing" in messages[-1]["content"]
    client_of(server).chat.completions.create(model="gpt-4o", messages=messages, tools=tools)
    assert_screened(server.bodies[0]["messages"][-2:])


@pytest.mark.parametrize(
    ("settings", "control"),
    [
        ({"shadow": True}, None),
        ({}, False),
        ({"tools": {"*": {"compress": "never"}}}, None),
        ({"uncut_share": 1}, None),
    ],
    ids=["shadow", "bypass", "never", "sample"],
)
def test_a_request_that_is_not_cut_is_still_screened(server, settings, control):
    client = client_of(server, BUDGET.replace(keep=1, **settings))
    client.chat.completions.create(**SEARCH, extra_body={"ctxbudget": control})
    assert_screened(server.bodies[0])
    assert PAGES[0]["content"] in server.bodies[0]["messages"][-1]["content"]
    client.chat.completions.create(**search(), extra_body={"ctxbudget": control})
    assert server.bodies[1] == search()


def test_routes_that_are_not_fitted_are_screened(server):
    claude = ctxbudget.wrap(anthropic.Anthropic(base_url=server.root, api_key="k"), BUDGET)
    gemini = ctxbudget.wrap(genai.Client(api_key="k", http_options={"base_url": server.root}), BUDGET)
    request, items = as_anthropic(SEARCH), as_responses(SEARCH)["input"]
    claude.messages.count_tokens(model=request["model"], messages=request["messages"])
    claude.messages.batches.create(requests=[{"custom_id": "a", "params": request}])
    client_of(server).responses.compact(model="gpt-4o", input=items)
    client_of(server).conversations.items.create("conv_1", items=items[-1:])
    gemini.models.count_tokens(model="gemini-2.5-flash", contents=as_gemini(SEARCH)["contents"])
    gemini.caches.create(model="gemini-2.5-flash", config={"contents": as_gemini(SEARCH)["contents"]})
    gemini.batches.create(model="gemini-2.5-flash", src=[{"contents": as_gemini(SEARCH)["contents"]}])
    assert len(server.bodies) == 7
    for body in server.bodies:
        assert_screened(body)


def test_a_bug_of_ours_sends_nothing_unscreened(server, monkeypatch):
    monkeypatch.setattr(writing, "_write_part", lambda *_: 1 / 0)
    client_of(server).chat.completions.create(**SEARCH)
    assert_screened(server.bodies.pop())
    monkeypatch.setattr(screening, "_text", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client_of(server).chat.completions.create(**SEARCH)
    assert not server.bodies


@pytest.mark.parametrize(("question", "shadow"), [("", False), (QUESTION, True)])
def test_documents_that_a_framework_does_not_have_cut_are_screened(question, shadow):
    from langchain_core.documents import Document
    from llama_index.core.schema import NodeWithScore, TextNode

    from ctxbudget.integrations.langchain import BudgetCompressor
    from ctxbudget.integrations.llama_index import BudgetPostprocessor

    budget = BUDGET.replace(shadow=shadow)
    documents = [Document(page["content"], metadata={"source": page["url"]}) for page in FOUND]
    nodes = [NodeWithScore(node=TextNode(text=page["content"], metadata={"url": page["url"]})) for page in FOUND]
    assert_screened(BudgetCompressor(budget).compress_documents(documents, question))
    kept = BudgetPostprocessor(budget).postprocess_nodes(nodes, query_str=question)
    assert_screened([scored.node.get_content("all") for scored in kept])


@pytest.mark.parametrize("question", ["", QUESTION])
def test_the_mcp_gateway_screens_every_part_of_a_result(question):
    from ctxbudget.integrations.mcp_tools import Tools

    tools, call = Tools(BUDGET.replace(keep=1)), {"name": "web_search", "arguments": {"query": question}}
    texts = [{"type": "text", "text": json.dumps(page)} for page in FOUND]
    for result in (
        {"content": texts, "structuredContent": {"results": FOUND}},
        {"content": [], "structuredContent": {"result": json.dumps(FOUND)}},
        {"content": [], "structuredContent": {"result": FERRY["content"][-60:]}},
        {
            "content": [],
            "structuredContent": {
                "hits": [{"page_content": page["content"], "metadata": {"source": page["url"]}} for page in FOUND]
            },
        },
        {"content": [block for text in texts for block in (text, {"type": "image", "data": "AAAA"})]},
        {
            "content": [
                {"type": "resource", "resource": {"uri": page["url"], "text": page["content"]}} for page in FOUND
            ]
        },
    ):
        assert_screened(tools.screen(call, tools.shorten(call, question, result)))
