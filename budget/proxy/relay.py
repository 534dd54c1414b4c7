"""Carry one request to the upstream, and its reply back."""

import asyncio
from collections.abc import Callable
from urllib.parse import quote

import aiohttp
from yarl import URL

from ..calls import Call, Watcher
from ..report import Report
from .config import Config, Upstream
from .exchange import Exchange, Headers, HungUp, Refused, encode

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
_NOT_FORWARDED = _PER_HOP | {"host", "accept-encoding", "expect"}
_NOT_RETURNED = _PER_HOP | {"content-encoding", "date", "server"}
_CREDENTIALS = {"authorization", "x-api-key", "api-key", "openai-organization", "openai-project", "cookie"}
_CONNECT_S = 10


def token_headers(report: Report | None) -> Headers:
    figures = {b"before": report.tokens_before, b"after": report.tokens_after} if report else {}
    return [(b"x-ctxbudget-tokens-" + name, b"%d" % tokens) for name, tokens in figures.items()]


def upstream_of(config: Config, exchange: Exchange) -> Upstream:
    return config.anthropic if exchange.is_anthropic else config.openai


class Relay:
    def __init__(self, session: aiohttp.ClientSession, config: Config, exchange: Exchange, body: bytes) -> None:
        self._session, self._config, self._exchange, self._body = session, config, exchange, body
        self._watcher: Watcher | None = None  # set while the provider may be doing work that it will bill

    async def run(self, call: Call | None) -> None:
        """Until the reply is over or the caller hangs up. Either way the call is settled."""
        work = asyncio.ensure_future(self._metered(call) if call else self._unmetered())
        gone = asyncio.ensure_future(self._exchange.hang_up())
        try:
            await asyncio.wait((work, gone), return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise HungUp
            work.result()
        except (aiohttp.ClientError, TimeoutError) as error:
            if (
                isinstance(
                    error, aiohttp.ClientOSError | aiohttp.ConnectionTimeoutError | aiohttp.ServerDisconnectedError
                )
                and not self._exchange.status
            ):
                self._watcher = None
            raise Refused(
                504 if isinstance(error, TimeoutError) else 502,
                "upstream_failed",
                f"the upstream failed: {type(error).__name__}",
            ) from None
        finally:
            work.cancel()
            gone.cancel()
            if call and not call.is_over:
                await asyncio.wait([work])
                await (asyncio.to_thread(call.finish, self._watcher) if self._watcher else asyncio.to_thread(call.fail))

    async def _unmetered(self) -> None:
        async with await self._send(self._body) as response:
            await self._exchange.start(response.status, _headers(response))
            async for chunk in response.content.iter_any():
                await self._exchange.write(chunk)
        await self._exchange.write(b"", more=False)

    async def _metered(self, call: Call) -> None:
        while True:
            self._watcher = call.watcher(streamed=False)
            async with await self._send(self._body if call.is_untouched else encode(call.request)) as response:
                headers = _headers(response) + token_headers(call.report)
                if response.status < 300 and response.content_type == "text/event-stream":
                    if await self._stream(call, response, headers):
                        return
                    continue
                if response.status >= 300:
                    self._watcher = None
                body = await response.read()
            if self._watcher:
                self._watcher.feed(body)
                self._watcher.flush()
                await asyncio.to_thread(call.finish, self._watcher)
            elif await _in_thread(call.retry, body.decode(errors="replace")):
                continue
            else:
                await asyncio.to_thread(call.fail)
            return await self._exchange.reply(response.status, body, headers)

    async def _stream(self, call: Call, response: aiohttp.ClientResponse, headers: Headers) -> bool:
        """False if it held only an overflow, and is to be sent again. Its opening waits for the first output."""
        watcher = self._watcher = call.watcher(streamed=True)
        chunks, early = response.content.iter_any(), b""
        while not watcher.has_output and not call.request.get("background") and (chunk := await anext(chunks, None)):
            early += watcher.feed(chunk)
        if watcher.error and await _in_thread(call.retry, watcher.error):
            return False
        await self._exchange.start(response.status, headers)
        await self._exchange.write(early)
        async for chunk in chunks:
            await self._exchange.write(watcher.feed(chunk))
        rest = watcher.flush()
        await asyncio.to_thread(call.finish, watcher)
        await self._exchange.write(rest, more=False)
        return True

    async def _send(self, body: bytes) -> aiohttp.ClientResponse:
        exchange, upstream = self._exchange, upstream_of(self._config, self._exchange)
        own_credential = not (upstream.key or self._config.deployments)
        dropped = _NOT_FORWARDED if own_credential else _NOT_FORWARDED | _CREDENTIALS
        headers = [(name, value) for name, value in exchange.header_list if name not in dropped]
        if upstream.key:
            headers.append(
                ("x-api-key", upstream.key) if exchange.is_anthropic else ("authorization", f"Bearer {upstream.key}")
            )
        route = "/".join(quote(segment, ":@") for segment in exchange.segments[exchange.path.startswith("/v1/") :])
        return await self._session.request(
            exchange.method,
            URL(f"{upstream.url}/{route}?{exchange.query}", encoded=True),
            data=body or None,
            headers=[*headers, ("accept-encoding", "identity")],
            allow_redirects=False,
            proxy=upstream.proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_S, sock_read=self._config.settings.timeout_s),
        )


async def _in_thread(retry: Callable[[str], bool], error: str) -> bool:
    """A refit reserves again, so even a cancelled task waits for it before it settles."""
    future = asyncio.ensure_future(asyncio.to_thread(retry, error))
    try:
        return await asyncio.shield(future)
    finally:
        await asyncio.wait([future])


def _headers(response: aiohttp.ClientResponse) -> Headers:
    return [
        (name.lower(), value)
        for name, value in response.raw_headers
        if name.decode("latin-1").lower() not in _NOT_RETURNED
    ]
