"""An MCP search server for tests, over standard input and output, or over HTTP on the port that is given."""

import json
import sys

from builders import LONG_PAGE, PAGES
from mcp.server.mcpserver import Context, MCPServer
from pydantic import BaseModel

server = MCPServer("search", log_level="ERROR")


class Page(BaseModel):
    title: str
    url: str
    content: str


class Found(BaseModel):
    results: list[Page]
    cursor: str


@server.tool()
async def web_search(query: str, context: Context) -> Found:
    await context.report_progress(1, 2)
    if not query:
        raise ValueError("the query is empty")
    return Found(results=PAGES, cursor="page-2")


@server.tool()
def news_search(query: str) -> str:
    return json.dumps(PAGES)


@server.tool()
def read_file(path: str, search_term: str = "") -> str:
    return LONG_PAGE * 3


@server.resource("island://name")
def name() -> str:
    return "Skerrow"


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
