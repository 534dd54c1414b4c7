"""`ctxbudget mcp`: a gateway in front of an MCP server. A message that it does not change passes byte for byte."""

import asyncio
import json
import logging
import os
import signal
import uuid
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cachetools import LRUCache

from ctxbudget.calls.events import as_bytes
from ctxbudget.errors import internal_error
from ctxbudget.kit import EXPAND, scorer_for
from ctxbudget.settings import Budget
from ctxbudget.threads import off_loop
from ctxbudget.wire import Json
from ctxbudget.wire.fields import at, dicts

from .common import unmetered
from .mcp_links import Host, Link, server_at
from .mcp_tools import Tools

log = logging.getLogger("ctxbudget")

_LAST_REPLIES_S = 120  # how long they are waited for once the host's input has ended
_WITH_RESULTS = ("tools/call", "tasks/result")
_MOST_PAGES = 100  # of a list of tools


class _Asked(NamedTuple):
    method: str
    params: Json  # for the result of a task, those of the call that began it
    question: str = ""


def serve(target: Sequence[str], headers: dict[str, str], budget: Budget) -> None:
    """Over standard input and output, until the host or the server ends. `target` is a command or one URL."""
    scorer_for(unmetered(budget, "the MCP gateway")).load()
    if status := asyncio.run(_serve(target, headers, budget)):
        os._exit(status)  # a thread may be stuck in a write to the host


async def _serve(target: Sequence[str], headers: dict[str, str], budget: Budget) -> int:
    loop = asyncio.get_running_loop()
    ended: asyncio.Future[int] = loop.create_future()
    for name in ("SIGTERM", "SIGINT", "SIGHUP"):
        with suppress(NotImplementedError, AttributeError):  # on Windows
            number = getattr(signal, name)
            loop.add_signal_handler(
                number, lambda status: None if ended.done() else ended.set_result(status), 128 + number
            )
    async with server_at(target, headers) as server:
        running = asyncio.ensure_future(Gateway(Tools(budget), Host(), server).run())
        await asyncio.wait([running, ended], return_when=asyncio.FIRST_COMPLETED)
        running.cancel()
    return ended.result() if ended.done() else running.result()


class Gateway:
    def __init__(self, tools: Tools, host: Link, server: Link) -> None:
        self._tools, self._host, self._server = tools, host, server
        self._asked: dict[str, _Asked] = {}  # by id
        self._tasks: LRUCache[str, _Asked] = LRUCache(10_000)  # the server's, by their id
        self._ours: dict[str, asyncio.Future[Json]] = {}  # the replies to our own requests
        self._jobs: set[asyncio.Task[None]] = set()

    async def run(self) -> int:
        """Returns the exit status."""
        sides = [asyncio.ensure_future(side) for side in (self._from_host(), self._from_server())]
        try:
            done, _ = await asyncio.wait(sides, return_when=asyncio.FIRST_COMPLETED)
            if self._jobs:
                await asyncio.wait(self._jobs, timeout=_LAST_REPLIES_S)
            return int(done.pop().result())
        finally:
            for side in sides:
                side.cancel()

    async def _from_host(self) -> int:
        while line := await self._host.receive():
            if (data := _parsed(line, "host")) is None:
                continue
            if at(data, "method") == "tools/call" and "id" in data and self._needs_thought(at(data, "params")):
                self._start(self._call(data, line))
            else:
                await self._server.send(_line(_each(data, self._noted), data, line))
        with suppress(TimeoutError):  # many servers drop their work when their input ends, so it stays open until then
            async with asyncio.timeout(_LAST_REPLIES_S):
                while self._jobs or any(asked.method != "subscriptions/listen" for asked in self._asked.values()):
                    await asyncio.sleep(0.02)
        return 0

    def _needs_thought(self, params: object) -> bool:
        return at(params, "name") == EXPAND or self._tools.must_list(params)

    async def _call(self, request: Json, line: bytes) -> None:
        if self._tools.must_list(params := request["params"]):
            await self._list_tools({"_meta": params["_meta"]} if "_meta" in params else {})
        if params.get("name") != EXPAND or not (cuts := self._tools.cuts):
            return await self._server.send(_line(self._noted(request), request, line))
        try:
            text, has_failed = await off_loop(partial(cuts.expand, params.get("arguments") or {})), False
        except Exception as error:
            internal_error(error)
            text, has_failed = "ctxbudget could not search what was left out", True
        result = {"content": [{"type": "text", "text": text}], "isError": has_failed, "resultType": "complete"}
        await self._host.send(as_bytes({"jsonrpc": "2.0", "id": request["id"], "result": result}) + b"\n")

    async def _list_tools(self, params: Json) -> None:
        """A host may have kept the list from an earlier run, and with it the arguments that we added."""
        for _ in range(_MOST_PAGES):
            reply = self._ours[name := f"ctxbudget-{uuid.uuid4().hex}"] = asyncio.get_running_loop().create_future()
            await self._server.send(
                as_bytes({"jsonrpc": "2.0", "id": name, "method": "tools/list", "params": params}) + b"\n"
            )
            cursor = at(result := await reply, "nextCursor")
            self._tools.listed(dicts(result.get("tools")), is_last_page=not cursor)
            if not cursor:
                return
            params = params | {"cursor": cursor}

    def _noted(self, message: Json) -> Json:
        """One of the host's, as the server is to get it."""
        method, params = message.get("method"), message["params"] if isinstance(message.get("params"), dict) else {}
        if method == "notifications/cancelled":
            self._asked.pop(repr(params.get("requestId")), None)
        if not isinstance(method, str) or "id" not in message:
            return message
        asked = _Asked(method, params)
        if method == "tools/call":
            asked = _Asked(method, *self._tools.split(params))
        elif method in ("tasks/result", "tasks/get"):
            asked = self._tasks.get(str(params.get("taskId")), _Asked("", {}))._replace(method=method)
        self._asked[repr(message["id"])] = asked
        return message | {"params": asked.params} if method == "tools/call" and asked.params != params else message

    async def _from_server(self) -> int:
        while line := await self._server.receive():
            if (data := _parsed(line, "server")) is None:
                continue
            if at(data, "method") is None and (ours := self._ours.pop(str(at(data, "id")), None)):
                ours.set_result(data["result"] if isinstance(data.get("result"), dict) else {})
                continue
            replies = [
                message for message in dicts(data if isinstance(data, list) else [data]) if "method" not in message
            ]
            asked = {id(reply): self._asked.pop(repr(reply.get("id")), _Asked("", {})) for reply in replies}
            for reply in replies:
                if task := at(reply, "result", "task", "taskId") or at(reply, "result", "taskId"):
                    self._tasks.setdefault(str(task), asked[id(reply)])
            changed = partial(self._changed, data, asked, line)
            if any(one.question or (self._tools.blocking and one.method != "tools/list") for one in asked.values()):
                self._start(self._send_later(changed))  # other messages need not wait for it
            else:
                await self._host.send(changed())
        log.error("the MCP server has ended")
        for ours in self._ours.values():
            ours.set_result({})
        return 1

    async def _send_later(self, changed: partial[bytes]) -> None:
        await self._host.send(await off_loop(changed))

    def _changed(self, data: Any, asked: dict[int, _Asked], line: bytes) -> bytes:
        def changed(message: Json) -> Json:
            result, one = message.get("result"), asked.get(id(message))
            if not (one and isinstance(result, dict)):
                return message
            if one.method == "tools/list":
                tools = self._tools.listed(dicts(result.get("tools")), not result.get("nextCursor"))
                return message | {"result": result | {"tools": tools}}
            if one.method == "tasks/get" and isinstance(result.get("result"), dict):
                return message | {"result": result | {"result": self._shorter(one, result["result"])}}
            return message | {"result": self._shorter(one, result)} if one.method in _WITH_RESULTS else message

        return _line(_each(data, changed), data, line)

    def _shorter(self, asked: _Asked, result: Json) -> Json:
        try:
            result = self._tools.shorten(asked.params, asked.question, result)
        except Exception as error:
            internal_error(error)
        try:
            return self._tools.screen(asked.params, result)
        except Exception as error:
            internal_error(error)
            withheld = "ctxbudget could not block and mask this result, so it is withheld"
            return {"content": [{"type": "text", "text": withheld}], "isError": True}

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._jobs.add(job := asyncio.ensure_future(work))
        job.add_done_callback(self._jobs.discard)


def _parsed(line: bytes, sender: str) -> Any:
    """A message or a batch of them. Whatever a host would read is read here too."""
    with suppress(ValueError, RecursionError):
        if isinstance(data := json.loads(line.decode("utf-8-sig", "replace"), strict=False), dict | list):
            return data
    if line.strip():
        log.warning("the %s sent what is not an MCP message", sender)
    return None


def _each(data: Any, change: Any) -> Any:
    return change(data) if isinstance(data, dict) else [change(one) if isinstance(one, dict) else one for one in data]


def _line(new: object, old: object, line: bytes) -> bytes:
    return line.rstrip(b"\n") + b"\n" if new == old else as_bytes(new) + b"\n"
