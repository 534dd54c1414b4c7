"""`ctxbudget mcp`: a gateway in front of an MCP server. It relays messages, so all that it does not know passes too."""

import logging
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio

from ctxbudget.errors import BudgetError, internal_error
from ctxbudget.kit import EXPAND, scorer_for
from ctxbudget.settings import Budget
from ctxbudget.threads import off_loop
from ctxbudget.wire import Json
from ctxbudget.wire.fields import at, dicts

from .common import extra, unmetered
from .mcp_cuts import Cuts
from .mcp_tools import Tools

with extra("mcp"):
    import httpx2
    from mcp import StdioServerParameters, stdio_client, stdio_server
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared import inbound
    from mcp.shared.message import ClientMessageMetadata, SessionMessage
    from mcp.types import PROTOCOL_VERSION_META_KEY, CallToolResult, JSONRPCRequest, JSONRPCResponse, TextContent

log = logging.getLogger("ctxbudget")

_TIMEOUT = httpx2.Timeout(30, read=600)


def serve(target: Sequence[str], headers: dict[str, str], budget: Budget) -> None:
    """Over standard input and output, until the host or the server ends. `target` is a command or one URL."""
    scorer_for(unmetered(budget, "the MCP gateway")).load()
    anyio.run(_serve, target, headers, budget)


async def _serve(target: Sequence[str], headers: dict[str, str], budget: Budget) -> None:
    async with _connected(target, headers) as (from_server, to_server), stdio_server() as (from_host, to_host):
        async with to_host:
            has_server_ended = await Gateway(Tools(budget), to_host, to_server).run(from_host, from_server)
        if has_server_ended:
            log.error("the MCP server has ended")
            await anyio.sleep(0.2)  # for its last replies to be written
            os._exit(1)  # the thread that reads standard input cannot be stopped


@asynccontextmanager
async def _connected(target: Sequence[str], headers: dict[str, str]) -> AsyncIterator[Any]:
    if target[0].startswith(("http://", "https://")):
        options: Json = {"max_sse_event_size": None, "keep_open_on_network_error": True}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT) as client,
            streamable_http_client(target[0], http_client=client, **options) as streams,
        ):
            yield streams
        return
    try:  # the host has set our environment for this server
        async with stdio_client(
            StdioServerParameters(command=target[0], args=[*target[1:]], env={**os.environ})
        ) as streams:
            yield streams
    except OSError as error:
        raise BudgetError(f"cannot run {target[0]!r}: {error.strerror}") from None


class Gateway:
    def __init__(self, tools: Tools, to_host: Any, to_server: Any) -> None:
        self._tools, self._to_host, self._to_server = tools, to_host, to_server
        self._asked: dict[object, tuple[str, Json, str]] = {}  # by id: the method, its params, and any question
        self._schemas: dict[str, Any] = {}
        self._version = ""  # from the handshake, if there was one

    async def run(self, from_host: Any, from_server: Any) -> bool:
        """Returns whether it was the server that ended."""
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._from_host, from_host)
            async for item in from_server:
                if isinstance(item, Exception):
                    log.warning("the server sent what is not an MCP message: %s", type(item).__name__)
                else:
                    await self._from_server(item.message)
            self._tasks.cancel_scope.cancel()
            return True
        return False

    async def _from_host(self, stream: Any) -> None:
        async for item in stream:
            if isinstance(item, Exception):
                log.warning("the host sent what is not an MCP message: %s", type(item).__name__)
                continue
            message = item.message
            if isinstance(message, JSONRPCRequest):
                params, question = message.params or {}, ""
                if message.method == "tools/call" and params.get("name") == EXPAND and self._tools.cuts:
                    self._tasks.start_soon(self._send_expansion, message, self._tools.cuts)
                    continue
                if message.method == "tools/call":
                    params, question = self._tools.split(params)
                    message = message.model_copy(update={"params": params})
                self._asked[message.id] = message.method, params, question
            elif getattr(message, "method", "") == "notifications/cancelled":
                self._asked.pop(at(message.params, "requestId"), None)
            await self._to_server.send(SessionMessage(message, ClientMessageMetadata(headers=self._headers(message))))
        self._tasks.cancel_scope.cancel()

    async def _from_server(self, message: Any) -> None:
        is_reply = not hasattr(message, "method")
        method, params, question = self._asked.pop(message.id, ("", {}, "")) if is_reply else ("", {}, "")
        if isinstance(message, JSONRPCResponse):
            if method == "initialize":
                self._version = str(message.result.get("protocolVersion") or "")
            elif method == "tools/list":
                tools = dicts(message.result.get("tools"))
                self._schemas |= {str(tool.get("name")): tool.get("inputSchema") for tool in tools}
                message.result["tools"] = self._tools.listed(tools, not message.result.get("nextCursor"))
            elif question or (method == "tools/call" and self._tools.blocking):  # other messages need not wait for it
                self._tasks.start_soon(self._send_shorter, message, params, question)
                return
        await self._to_host.send(SessionMessage(message))

    async def _send_shorter(self, message: Any, params: Json, question: str) -> None:
        with anyio.CancelScope(shield=True):  # the server may have ended since
            message.result = await off_loop(partial(self._shorter, params, question, message.result))
            await self._to_host.send(SessionMessage(message))

    async def _send_expansion(self, request: Any, cuts: Cuts) -> None:
        try:
            text, has_failed = await off_loop(partial(cuts.expand, request.params.get("arguments") or {})), False
        except Exception as error:
            internal_error(error)
            text, has_failed = "ctxbudget could not search what was left out", True
        result = CallToolResult(content=[TextContent(type="text", text=text)], is_error=has_failed)
        reply = JSONRPCResponse(
            jsonrpc="2.0", id=request.id, result=result.model_dump(by_alias=True, exclude_none=True)
        )
        await self._to_host.send(SessionMessage(reply))

    def _shorter(self, params: Json, question: str, result: Json) -> Json:
        try:
            result = self._tools.shorten(params, question, result)
        except Exception as error:
            internal_error(error)
        try:
            return self._tools.screen(params, result)
        except Exception as error:
            internal_error(error)
            withheld = "ctxbudget could not block and mask this result, so it is withheld"
            return {"content": [{"type": "text", "text": withheld}], "isError": True}

    def _headers(self, message: Any) -> dict[str, str]:
        """Over HTTP, a client repeats parts of each message in headers."""
        method, params = getattr(message, "method", None), getattr(message, "params", None) or {}
        if not (method and (version := at(params, "_meta", PROTOCOL_VERSION_META_KEY))):
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method)), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            mirrored = inbound.x_mcp_header_map(self._schemas.get(name) or {}) if method == "tools/call" else {}
            headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers
