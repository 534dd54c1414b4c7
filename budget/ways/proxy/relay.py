"""Carry one request to the upstream, and its reply back."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

import aiohttp
from starlette.requests import ClientDisconnect
from yarl import URL

from ctxbudget.calls import Call, Watcher
from ctxbudget.calls.watching import EVENTS, FRAMES
from ctxbudget.errors import BudgetError
from ctxbudget.report import Report
from ctxbudget.threads import off_loop, start

from . import metrics
from .access import Access
from .bodies import CONTROL_HEADER, Body
from .config import Config
from .exchange import KEY_HEADERS, Exchange, Headers, Refused, encode

_PER_HOP = {
    "connection",
    "keep-alive",
    "proxy-authorization",
    "proxy-authenticate",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "content-length",
}
# With one of these, a read that we allow could become a call that we do not.
_METHOD_OVERRIDES = {"x-http-method-override", "x-http-method", "x-method-override", "$httpmethod", "_method"}
_NOT_FORWARDED = _PER_HOP | {"host", "accept-encoding", "expect", CONTROL_HEADER} | _METHOD_OVERRIDES
_NOT_RETURNED = _PER_HOP | {"content-encoding", "date", "server"}
_CREDENTIALS = {"authorization", *KEY_HEADERS, "openai-organization", "openai-project", "cookie"}
_NEVER_SENT = (aiohttp.ClientOSError, aiohttp.ConnectionTimeoutError, aiohttp.ServerDisconnectedError)
_CONNECT_S = 10
_SETTLE_S = 0.5  # a reply waits this long for the store


def token_headers(report: Report | None) -> Headers:
    figures = {b"before": report.tokens_before, b"after": report.tokens_after} if report else {}
    return [(b"x-ctxbudget-tokens-" + name, b"%d" % tokens) for name, tokens in figures.items()]


class Relay:
    def __init__(self, session: aiohttp.ClientSession, config: Config, exchange: Exchange, access: Access) -> None:
        self._session, self._config, self._exchange, self._access = session, config, exchange, access
        self._granted: set[str] = set()
        self.upstream = config.upstream_for(exchange.wire.name)
        self._path: str = exchange.scope["given_path"]
        self._held = b""  # a stream's error, which the caller gets after all if the retry is refused too

    async def pass_on(self, data: bytes, is_unpacked: bool) -> None:
        await self._while_connected(self._unmetered(data, is_unpacked))

    async def carry(self, call: Call, body: Body, data: bytes) -> None:
        """Until the reply is over or the caller hangs up. Either way the call is settled."""
        try:
            await self._while_connected(self._metered(call, body, data))
        finally:
            if not call.is_over:
                await _briefly(call.end)

    async def _while_connected(self, steps: Coroutine[Any, Any, None]) -> None:
        work, gone = asyncio.ensure_future(steps), asyncio.ensure_future(self._exchange.hang_up())
        try:
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
            work.result()
        except (aiohttp.ClientError, TimeoutError) as error:
            status = 504 if isinstance(error, TimeoutError) else 502
            raise Refused(status, "upstream_failed", f"the upstream failed: {type(error).__name__}") from None
        finally:
            work.cancel()
            gone.cancel()

    async def _unmetered(self, data: bytes, is_unpacked: bool) -> None:
        async with await self._send(self._path, data, is_unpacked) as response:
            await self._exchange.start(response.status, _headers(response))
            async for chunk in response.content.iter_any():
                await self._exchange.write(chunk)
        await self._exchange.write(b"", more=False)

    async def _metered(self, call: Call, body: Body, data: bytes) -> None:
        with metrics.FIT_SECONDS.time():
            await off_loop(partial(call.open, uncut=body.control is False))
        while True:
            path, request = self._exchange.wire.addressed(self._path, call.outgoing.request)
            call.watch()
            try:
                response = await self._send(path, data if body.is_plain and request == body.fields else encode(request))
            except _NEVER_SENT:
                call.not_billed()
                raise
            async with response:
                is_stream = response.content_type in (EVENTS, FRAMES) or ":stream" in self._exchange.path
                relay = self._stream if is_stream and response.status < 300 else self._whole
                if await relay(call, response):
                    return

    async def _whole(self, call: Call, response: aiohttp.ClientResponse) -> bool:
        """False if the request has been mended, and is to be sent again."""
        headers, watcher = _headers(response) + token_headers(call.outgoing.report), call.watch()
        if response.status >= 300:
            call.not_billed()
        data = await response.read()
        if response.status < 300:
            watcher.feed(data)
            watcher.flush()
            await self._grant(call, watcher)
        elif await self._retry(call, response.status, data):
            return False
        await _briefly(call.end)
        if self._exchange.status:
            await self._exchange.write(self._held, more=False)
        else:
            await self._exchange.reply(response.status, data, headers)
        return True

    async def _stream(self, call: Call, response: aiohttp.ClientResponse) -> bool:
        """The same. The headers and pings go at once, which does not stand in the way of a retry."""
        watcher = call.watch(response.content_type)
        if not self._exchange.status:
            await self._exchange.start(response.status, _headers(response) + token_headers(call.outgoing.report))
        watcher.is_flowing |= bool(call.outgoing.request.get("background"))  # its opening holds the id to poll
        async for chunk in response.content.iter_any():
            if passed := watcher.feed(chunk):
                await self._grant(call, watcher)
                await self._exchange.write(passed)
        self._held = watcher.flush()
        await self._grant(call, watcher)
        if watcher.error is not None and not watcher.is_flowing and await self._retry(call, None, watcher.error):
            return False
        await _briefly(call.end)
        await self._exchange.write(self._held, more=False)
        return True

    async def _grant(self, call: Call, watcher: Watcher) -> None:
        """Before the caller sees an id, since its next request may name it, and go to another worker."""
        if self._access.is_shared or len(watcher.reply.stored) == len(self._granted):
            return
        new, self._granted = watcher.reply.stored - self._granted, set(watcher.reply.stored)
        # Anthropic keeps a message only for a thread.
        if new := {path for path in new if call.outgoing.request.get("thread") or not path.startswith("/messages/")}:
            await _briefly(partial(self._access.grant, new))

    async def _retry(self, call: Call, status: int | None, error: object) -> bool:
        with suppress(*[BudgetError] if self._exchange.status else []):  # it is too late for a refusal of our own
            return await off_loop(partial(call.retry, status, error))
        return False

    async def _send(self, path: str, data: bytes, is_unpacked: bool = True) -> aiohttp.ClientResponse:
        exchange, upstream = self._exchange, self.upstream
        query = exchange.scope["query_string"].decode("latin-1").split("&")
        dropped = _NOT_FORWARDED | ({"content-encoding"} if is_unpacked else set())
        if upstream.key or self._config.deployments:  # otherwise the caller's credential is meant for the upstream
            dropped |= _CREDENTIALS
            unwanted = {"key", *_METHOD_OVERRIDES}
            query = [pair for pair in query if unquote_plus(pair.partition("=")[0]).lower() not in unwanted]
        headers = [(name, value) for name, value in exchange.headers.items() if name not in dropped]
        return await self._session.request(
            exchange.method,
            URL(upstream.address(path, query), encoded=True),
            data=data or None,
            headers=[*headers, *upstream.credential(exchange.wire.name, path), ("accept-encoding", "identity")],
            allow_redirects=False,
            proxy=upstream.proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=self._config.settings.timeout_s),
        )


async def _briefly(work: Callable[[], None]) -> None:
    """It goes on to its end in its own thread, whether we wait for it, give up, or are cancelled."""
    await asyncio.wait([asyncio.wrap_future(start(work))], timeout=_SETTLE_S)


def _headers(response: aiohttp.ClientResponse) -> Headers:
    return [
        (name.lower(), value)
        for name, value in response.raw_headers
        if name.decode("latin-1").lower() not in _NOT_RETURNED
    ]
