"""`ctxbudget mcp` between the official client and real servers."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from builders import EVIDENCE, LONG_PAGE, PAGES, QUESTION
from mcp import Client, StdioServerParameters
from processes import free_port, program, running
from test_cli import run

import ctxbudget
from ctxbudget.integrations.mcp_tools import Tools

SEARCH = [sys.executable, str(Path(__file__).parents[1] / "support" / "mcp_search.py")]


def through_gateway(target, use, **options):
    # Without Node on the path, the fetch server reads pages in Python and installs nothing.
    env = os.environ | {"PATH": str(Path(sys.executable).parent)}
    gateway = StdioServerParameters(command=program("ctxbudget"), args=["mcp", "--keep", "0.9", "--", *target], env=env)

    async def session():
        async with Client(gateway, read_timeout_seconds=60, **options) as client:
            await use(client)

    asyncio.run(session())


async def searches(client):
    progress, tools = [], {tool.name: tool for tool in (await client.list_tools()).tools}
    assert not any("question" in tool.input_schema["properties"] for tool in tools.values())

    async def on_progress(done, total, _):
        progress.append((done, total))

    found = await client.call_tool("web_search", {"query": QUESTION}, progress_callback=on_progress)
    data = found.structured_content
    for text in (found.content[0].text, str(data)):
        assert EVIDENCE in text and "page-2" in text and "42,000 tonnes" not in text
    assert [page["url"] for page in data["results"]] == [page["url"] for page in PAGES] and progress == [(1, 2)]
    news = await client.call_tool("news_search", {"query": QUESTION})
    assert news.structured_content == {"result": news.content[0].text} and "42,000 tonnes" not in str(news)
    file = await client.call_tool("read_file", {"path": "a.txt", "search_term": QUESTION})
    assert file.content[0].text == LONG_PAGE * 3
    assert (await client.call_tool("web_search", {"query": ""})).is_error
    assert (await client.read_resource("island://name")).contents[0].text == "Skerrow"


def test_a_search_is_ranked_against_its_query_and_all_else_passes():
    through_gateway(SEARCH, searches)


def test_the_same_from_a_url_in_both_eras_of_the_protocol():
    with running([*SEARCH, port := free_port()], port, stdout=subprocess.DEVNULL):
        for mode in ("auto", "legacy"):
            through_gateway([f"http://127.0.0.1:{port}/mcp"], searches, mode=mode)


def test_the_reference_fetch_server_gains_a_question(server):
    sections = "".join(f"<h2>{page['title']}</h2><p>{page['content']}</p>" for page in PAGES)
    server.reply = lambda *_: (200, [f"<html><body><article>{sections}</article></body></html>".encode()], "text/html")

    async def fetches(client):
        tool, _ = (await client.list_tools()).tools
        assert "question" in tool.input_schema["properties"] and tool.input_schema["required"] == ["url"]
        arguments = {"url": f"{server.root}/guide", "max_length": 4500}
        whole = (await client.call_tool("fetch", arguments)).content[0].text
        short = (await client.call_tool("fetch", arguments | {"question": QUESTION})).content[0].text
        assert all(page["content"] in whole for page in PAGES[:5]) and len(short) < len(whole) / 2
        assert EVIDENCE in short and "start_index of 4500" in short

    through_gateway([program("mcp-server-fetch"), "--allow-private-ips", "--ignore-robots-txt"], fetches)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_gateway_gives_back_what_it_cut(mode):
    async def expands(client):
        async def call(tool, **arguments):
            return (await client.call_tool(tool, arguments)).content[0].text

        assert (await client.list_tools()).tools[-1].name == "expand"
        assert "No shortened result" in await call("expand", about="silt")
        for _ in range(2):  # as for a second conversation
            assert "42,000 tonnes" not in (short := await call("web_search", query=QUESTION)) and "expand" in short
            assert "42,000 tonnes" in (more := await call("expand", about="How much silt was dredged?"))
            assert EVIDENCE not in more and "42,000" not in await call("expand", about="How much silt was dredged?")

    through_gateway(SEARCH, expands, mode=mode)


def test_the_gateway_offers_expand_once_and_only_where_it_is_of_use():
    def names(*pages, **settings):
        tools = Tools(ctxbudget.Budget(**settings))
        schema = {"properties": {"query": {}}}
        listed = [tools.listed([{"name": name, "inputSchema": schema}], name == pages[-1]) for name in pages]
        return [tool["name"] for page in listed for tool in page]

    assert names("search", "news") == ["search", "news", "expand"]
    assert names("expand", "search") == ["expand", "search"]
    assert names("search", auto_expand=False) == ["search"]
    assert Tools(ctxbudget.Budget()).listed([{"name": "clock", "inputSchema": {}}], True)[1:] == []


def test_only_a_query_is_ranked_against_and_values_and_captions_stay():
    tools, url = Tools(ctxbudget.Budget(keep=0.8)), "https://ferries.example"
    scrape = {"name": "scrape", "inputSchema": {"properties": {"url": {}, "text_only": {}, "context": {}}}}
    offered, _ = tools.listed([scrape], is_last_page=True)
    assert "question" in offered["inputSchema"]["properties"]
    assert tools.split({"name": "browser_type", "arguments": {"url": url, "text": "hunter2"}})[1] == ""
    call, question = tools.split({"name": "web_search", "arguments": {"query": QUESTION, "topic": "general"}})
    texts = [{"type": "text", "text": json.dumps(page), "_meta": {"n": 1}} for page in PAGES]
    data = {"results": PAGES, "sql": "SELECT a, b FROM t WHERE " * 20}
    short = tools.shorten(call, question, {"content": texts, "structuredContent": data})
    assert question == QUESTION and short["structuredContent"]["sql"] == data["sql"]
    assert short["content"][0]["_meta"] == {"n": 1} and "42,000 tonnes" not in str(short)
    captioned = {"content": [block for text in texts for block in (text, {"type": "image", "data": "AAAA"})]}
    assert tools.shorten(call, question, captioned) == captioned


@pytest.mark.parametrize(
    ("target", "env", "words"),
    [
        (["no-such-server"], {}, "cannot run 'no-such-server'"),
        (SEARCH, {"CTXBUDGET__DEFAULT__USD_PER_DAY": "5"}, "cannot hold usd_per_day"),
    ],
)
def test_a_mistake_is_named(target, env, words):
    done = run("mcp", "--ranker", "lexical", "--", *target, stdin="", **env)
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
