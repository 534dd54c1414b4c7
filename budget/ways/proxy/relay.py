"""Carry one request to the upstream, and its reply back."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack, aclosing, nullcontext
from functools import partial
from typing import Any
from urllib.parse import unquote_plus

import aiohttp
from starlette.requests import ClientDisconnect
from yarl import URL

from ctxbudget.calls import Answer, Blocking, Call, Hear, Steps, background, life
from ctxbudget.calls.events import EVENTS, FRAMES, as_bytes, encode
from ctxbudget.calls.overflow import server_words
from ctxbudget.clients.driving import drive_async
from ctxbudget.errors import BudgetError
from ctxbudget.report import Report
from ctxbudget.threads import off_loop, start
from ctxbudget.wire import Json, Wire, lookup_of

from . import metrics
from .access import Access
from .bodies import CONTROL_HEADER, Body
from .config import Config
from .exchange import KEY_HEADERS, Exchange, Headers, Refused, refusal_of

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
    if not report:
        return []
    figures = {
        "tokens-before": report.tokens_before,
        "tokens-after": report.tokens_before if report.shadow else report.tokens_after,
        "tokens-if-cut": report.tokens_after if report.shadow else None,
        "expansions": len(report.expansions) or None,
        "degraded-to": report.degraded_to,
    }
    return [
        (f"x-ctxbudget-{name}".encode(), str(value).encode()) for name, value in figures.items() if value is not None
    ]


class _Declined(Exception):
    """The upstream's own refusal, which is passed on unchanged unless the request can be mended."""

    def __init__(self, response: aiohttp.ClientResponse, body: bytes) -> None:
        self.response, self.status_code, self.body = response, response.status, body


class Relay:
    def __init__(self, session: aiohttp.ClientSession, config: Config, exchange: Exchange, access: Access) -> None:
        self._session, self._config, self._exchange, self._access = session, config, exchange, access
        self._granted: set[str] = set()
        self.upstream = config.upstream_for(exchange.wire.provider)
        self._path: str = exchange.scope["given_path"]

    async def pass_on(self, data: bytes, is_unpacked: bool) -> None:
        await self._while_connected(self._unmetered(data, is_unpacked))

    async def carry(self, call: Call, body: Body, data: bytes) -> None:
        """Until the reply is over or the caller hangs up. Either way the call is settled."""
        await self._while_connected(self._metered(call, body, data))

    async def _while_connected(self, steps: Coroutine[Any, Any, None]) -> None:
        work, gone = asyncio.ensure_future(steps), asyncio.ensure_future(self._exchange.hang_up())
        try:
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise ClientDisconnect
            work.result()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _failure(error) from None
        finally:
            work.cancel()
            gone.cancel()

    async def _unmetered(self, data: bytes, is_unpacked: bool) -> None:
        async with await self._send(self._path, data, is_unpacked) as response:
            await self._exchange.start(response.status, _headers(response))
            wire = lookup_of(self._exchange.method, self._exchange.path)
            async for chunk in self._looked_at(wire, response) if wire else response.content.iter_any():
                await self._exchange.write(chunk)
        await self._exchange.write(b"", more=False)

    async def _looked_at(self, wire: Wire, response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
        """The chunks of a stored reply, which may show what a background call has cost."""

        def send(_: Json, hear: Hear) -> Steps[Answer]:
            if response.content_type == EVENTS:
                return Answer(b"", read=partial(anext, response.content.iter_any(), None), content_type=EVENTS)
            hear(body := (yield response.read))
            return Answer(body)

        async for part in drive_async(background.look(wire, send, self._access.budget, self.upstream.url, True)):
            yield part.result if isinstance(part, Answer) else part

    async def _metered(self, call: Call, body: Body, data: bytes) -> None:
        def send(fitted: Json, hear: Hear) -> Steps[Answer]:
            path, request = exchange.wire.addressed(self._path, fitted)
            sent = data if body.is_plain and request == body.fields else as_bytes(request)
            answer: Answer = yield partial(self._ask, responses, path, sent, hear)
            return answer

        exchange, content_type = self._exchange, ""
        async with (
            AsyncExitStack() as responses,
            aclosing(drive_async(life(call, send), partial(_block, call))) as given,
        ):
            try:
                async for part in given:
                    await self._grant(call)
                    if not isinstance(part, Answer):
                        await exchange.write(part)
                    elif exchange.status:  # a stream has begun, and this is the reply to a later request
                        await exchange.write(b"" if part.read else call.held_back)
                    elif part.read:
                        content_type = part.content_type
                        await exchange.start(part.result.status, _headers(part.result, call))
                    else:
                        response, reply = part.result
                        return await exchange.reply(response.status, reply, _headers(response, call))
            except (_Declined, BudgetError, Refused) as error:
                if exchange.status and (call.held_back or content_type == EVENTS):  # too late for a refusal
                    return await exchange.write(call.held_back or self._as_event(error), more=False)
                if isinstance(error, _Declined) and not exchange.status:
                    return await exchange.reply(error.status_code, error.body, _headers(error.response, call))
                raise
        await exchange.write(b"", more=False)

    def _as_event(self, error: "_Declined | BudgetError | Refused") -> bytes:
        if isinstance(error, _Declined):
            refused = Refused(error.status_code, "upstream_failed", server_words(error.body) or "the upstream refused")
        else:
            refused = refusal_of(error) if isinstance(error, BudgetError) else error
        return encode(self._exchange.wire.error_event(refused.status_code, refused.code, str(refused)), EVENTS)

    async def _ask(self, responses: AsyncExitStack, path: str, data: bytes, hear: Hear) -> Answer:
        try:
            response = await responses.enter_async_context(await self._send(path, data))
        except _NEVER_SENT as error:
            raise _failure(error) from None  # as a refusal, it is not billed
        if response.status >= 300:
            try:
                raise _Declined(response, await response.read())
            except (aiohttp.ClientError, TimeoutError) as error:
                raise _failure(error) from None
        if response.content_type not in (EVENTS, FRAMES) and ":stream" not in self._exchange.path:
            reply = await response.read()
            return Answer((response, as_bytes(given) if (given := hear(reply)) else reply))
        # The headers and pings go at once, which does not stand in the way of a retry.
        read = partial(anext, response.content.iter_any(), None)
        return Answer(response, read=read, content_type=response.content_type, is_eager=True)

    async def _grant(self, call: Call) -> None:
        """Before the caller sees an id, since its next request may name it, and go to another worker."""
        new = call.reply.stored - self._granted
        self._granted |= new
        # Anthropic keeps a message only for a thread.
        kept = {path for path in new if call.outgoing.request.get("thread") or not path.startswith("/messages/")}
        if kept and not self._access.is_shared:
            await _briefly(partial(self._access.grant, kept))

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
            headers=[*headers, *upstream.credential(exchange.wire.provider, path), ("accept-encoding", "identity")],
            allow_redirects=False,
            proxy=upstream.proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=self._config.settings.timeout_s),
        )


async def _briefly(work: Callable[[], None]) -> None:
    """It goes on to its end in its own thread, whether we wait for it, give up, or are cancelled."""
    await asyncio.wait([asyncio.wrap_future(start(work))], timeout=_SETTLE_S)


async def _block(call: Call, step: Blocking) -> Any:
    if step.can_lag:
        return await _briefly(step.work)
    with metrics.FIT_SECONDS.time() if step.work == call.open else nullcontext():
        return await off_loop(step.work)


def _failure(error: Exception) -> Refused:
    status = 504 if isinstance(error, TimeoutError) else 502
    return Refused(status, "upstream_failed", f"the upstream failed: {type(error).__name__}")


def _headers(response: aiohttp.ClientResponse, call: Call | None = None) -> Headers:
    headers = [(name.lower(), value) for name, value in response.raw_headers]
    returned = [(name, value) for name, value in headers if name.decode("latin-1") not in _NOT_RETURNED]
    return returned + token_headers(call.report if call else None)
