"""The two ends of the MCP gateway. Each gives and takes a message as one line of JSON."""

import asyncio
import json
import logging
import os
import re
import shutil
import signal
import threading
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Protocol

from ctxbudget.errors import BudgetError
from ctxbudget.threads import off_loop
from ctxbudget.wire import Json
from ctxbudget.wire.fields import at, dicts

from .common import extra

with extra("mcp"):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared import inbound
    from mcp.shared.message import ClientMessageMetadata, SessionMessage
    from mcp.types import PROTOCOL_VERSION_META_KEY, jsonrpc_message_adapter

log = logging.getLogger("ctxbudget")

MAX_LINE = 256 << 20
_TIMEOUT = httpx2.Timeout(30, read=600)
_GRACE_S = 2
# An escaped backslash, a whole pair, or else half of one, as JavaScript leaves when it cuts an emoji.
_SURROGATE = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.I)


class Link(Protocol):
    async def receive(self) -> bytes:
        """Nothing, once the other side has ended."""

    async def send(self, line: bytes) -> None: ...


class Host:
    """Standard input and output."""

    def __init__(self) -> None:
        self._lines, self._writing = asyncio.Queue[bytes](), asyncio.Lock()
        self._output = open(1, "wb", closefd=False)  # noqa: SIM115
        threading.Thread(target=self._read, args=(asyncio.get_running_loop(),), daemon=True).start()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        with suppress(RuntimeError), open(0, "rb", closefd=False) as lines:  # the loop may have ended
            while line := lines.readline(MAX_LINE):
                loop.call_soon_threadsafe(self._lines.put_nowait, line)
            loop.call_soon_threadsafe(self._lines.put_nowait, b"")

    async def receive(self) -> bytes:
        return await self._lines.get()

    async def send(self, line: bytes) -> None:
        async with self._writing:
            with suppress(BrokenPipeError):
                await off_loop(lambda: self._write(line))

    def _write(self, line: bytes) -> None:
        self._output.write(line)
        self._output.flush()


@asynccontextmanager
async def server_at(target: Sequence[str], headers: dict[str, str]) -> AsyncIterator[Link]:
    """`target` is a command or one URL. A server that we started ends with us, and so do its own children."""
    if target[0].startswith(("http://", "https://")):
        options: Json = {"max_sse_event_size": None, "keep_open_on_network_error": True}
        async with (
            httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT, event_hooks={"response": [_mend]}) as client,
            streamable_http_client(target[0], http_client=client, **options) as streams,
        ):
            yield _Remote(*streams)
        return
    try:
        pipes: Json = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "limit": MAX_LINE}
        command = shutil.which(target[0]) or target[0]
        process = await asyncio.create_subprocess_exec(command, *target[1:], start_new_session=True, **pipes)
    except OSError as error:
        raise BudgetError(f"cannot run {target[0]!r}: {error.strerror}") from None
    try:
        yield _Child(process)
    finally:
        await _stop(process)


async def _stop(process: Any) -> None:
    process.stdin.close()
    for name in ("SIGTERM", "SIGKILL"):
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_S / (2 if name == "SIGTERM" else 1))
        with suppress(OSError):
            os.killpg(process.pid, getattr(signal, name)) if hasattr(os, "killpg") else process.kill()


class _Child:
    def __init__(self, process: Any) -> None:
        self._process = process

    async def receive(self) -> bytes:
        try:
            return bytes(await self._process.stdout.readline())
        except ValueError:
            raise BudgetError(f"the server sent a message of more than {MAX_LINE >> 20} MB") from None

    async def send(self, line: bytes) -> None:
        with suppress(ConnectionError):  # it has ended, which `receive` will show
            self._process.stdin.write(line)
            await self._process.stdin.drain()


class _Remote:
    """Over HTTP, a client repeats parts of each message in headers."""

    def __init__(self, reading: Any, writing: Any) -> None:
        self._reading, self._writing = reading, writing
        self._version = ""  # from the handshake, if there was one
        self._schemas: dict[str, Any] = {}

    async def receive(self) -> bytes:
        async for item in self._reading:
            if isinstance(item, Exception):
                log.warning("the server sent what is not an MCP message: %s", type(item).__name__)
                continue
            result = getattr(item.message, "result", None)
            self._version = str(at(result, "protocolVersion") or self._version)
            self._schemas |= {str(tool.get("name")): tool.get("inputSchema") for tool in dicts(at(result, "tools"))}
            return bytes(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode()) + b"\n"
        return b""

    async def send(self, line: bytes) -> None:
        try:
            message = jsonrpc_message_adapter.validate_python(json.loads(_mended(line)))
        except ValueError:
            return log.warning("the host sent what is not an MCP message")
        await self._writing.send(SessionMessage(message, ClientMessageMetadata(headers=self._headers(message))))

    def _headers(self, message: Any) -> dict[str, str]:
        method, params = getattr(message, "method", None), getattr(message, "params", None) or {}
        if not (method and (version := at(params, "_meta", PROTOCOL_VERSION_META_KEY))):
            return {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version} if self._version else {}
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version, inbound.MCP_METHOD_HEADER: method}
        if isinstance(name := params.get(inbound.NAME_BEARING_METHODS.get(method)), str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
            mirrored = inbound.x_mcp_header_map(self._schemas.get(name) or {}) if method == "tools/call" else {}
            headers |= inbound.mcp_param_headers(mirrored, params.get("arguments") or {})
        return headers


def _mended(data: bytes) -> bytes:
    """The SDK's parser refuses half of a surrogate pair."""
    return _SURROGATE.sub(lambda escape: escape[1] or rb"\ufffd", data)


async def _mend(response: Any) -> None:
    chunks = response.aiter_bytes

    async def whole_lines(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        rest = bytearray()
        async for chunk in chunks():
            rest += chunk
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield _mended(bytes(rest[: len(rest) - len(chunk) + end]))
                rest = bytearray(chunk[end:])
        yield _mended(bytes(rest))

    response.aiter_bytes = whole_lines
