"""The ASGI app: who is calling, which route, and a configuration that follows its file."""

import asyncio
import json
import logging
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import aiohttp

from ..calls import Call, Gate, api_of
from ..compressing import Compression, compress_given
from ..counting.limits import Learned
from ..errors import BudgetError, InvalidRequest, StoreUnavailable
from ..fitting import Job, internal_error
from ..settings import Budget, without_helpers
from ..wire import CONTROL_KEY
from . import metrics
from .config import Config, is_loopback, load
from .exchange import Event, Exchange, HungUp, Receive, Refused, Send, refusal_of
from .relay import Relay, token_headers, upstream_of

log = logging.getLogger("ctxbudget")

_POLL_S = 0.3


class App:
    def __init__(self, path: Path | None, upstream: str | None, host: str) -> None:
        self._path, self._load = path, partial(load, path, upstream, host)
        self._stamp = self._stat()
        self._config = self._load()
        self._gate = Gate(on_alert=metrics.count_alert, always_counts=True)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif scope["type"] == "http":
            await self._serve(Exchange(scope, receive, send))

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        connector, no_cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, cookie_jar=no_cookies) as self._session:
            watching = asyncio.create_task(self._watch())
            await send({"type": "lifespan.startup.complete"})
            await receive()
            watching.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    def _stat(self) -> tuple[int, ...]:
        try:
            stat = self._path.stat() if self._path else None
        except OSError:
            stat = None
        return (stat.st_mtime_ns, stat.st_size, stat.st_ino) if stat else ()

    async def _watch(self) -> None:
        """A file must hold still for a moment, since half of one may be valid and lack its limits."""
        seen = self._stamp
        while self._path:
            await asyncio.sleep(_POLL_S)
            before, seen = seen, self._stat()
            if seen == before != self._stamp:
                self._stamp = seen
                try:
                    self._config = await asyncio.to_thread(self._load)
                except Exception as error:
                    log.error("%s. The old settings stay", error)
                    metrics.RELOADS.labels("refused").inc()
                else:
                    log.warning("reloaded %s", self._path)
                    metrics.RELOADS.labels("applied").inc()

    async def _serve(self, exchange: Exchange) -> None:
        if exchange.path == "/healthz":
            return await exchange.reply_json(200, {"status": "ok"})
        if exchange.path == "/metrics":
            page, kind = await asyncio.to_thread(metrics.exposition)
            return await exchange.reply(200, page, [(b"content-type", kind)])
        config, api = self._config, api_of(exchange.method, exchange.path)
        budget = config.budget_for(exchange.key)
        try:
            if budget is None:
                raise Refused(401, "invalid_api_key", "this key is not one of the proxy's")
            await self._route(exchange, config, budget, api)
        except HungUp:
            exchange.status = exchange.status or 499
        except Exception as error:
            if isinstance(error, StoreUnavailable):
                log.error("%s", error)
            if not exchange.status:  # otherwise the reply breaks off, as the upstream's did
                await exchange.refuse(_refusal(error))
        metrics.REQUESTS.labels(budget.deployment if budget else "", api or "other", exchange.status).inc()

    async def _route(self, exchange: Exchange, config: Config, budget: Budget, api: str | None) -> None:
        if config.holds_key and not config.deployments and _from_a_web_page(exchange):
            raise Refused(403, "forbidden", "a web page may not spend the upstream key; set proxy.keys")
        own = {"/fit": self._fit, "/compress": self._compress}.get(exchange.path) if exchange.method == "POST" else None
        passes = config.settings.pass_through and exchange.path.startswith("/v1/")
        if not (api or own or passes) or {".", ".."} & set(exchange.path.split("/")) or "\\" in exchange.path:
            raise Refused(404, "not_found", "no such route")
        if (api or own) and exchange.headers.get("content-encoding", "identity") != "identity":
            raise Refused(415, "unsupported_encoding", "send the body uncompressed")
        body = await exchange.body(config.settings.max_body_mb)
        if own:
            return await own(exchange, body, budget)
        server = upstream_of(config, exchange).url
        call = await asyncio.to_thread(self._open, body, api, budget, server) if api else None
        await Relay(self._session, config, exchange, body).run(call)

    def _open(self, body: bytes, api: str, budget: Budget, server: str) -> Call:
        with metrics.FIT_SECONDS.time():
            gate = replace(self._gate, on_report=partial(metrics.count_report, budget.deployment))
            return Call(gate, _parse(body), api, budget, server)

    async def _fit(self, exchange: Exchange, body: bytes, budget: Budget) -> None:
        query = {name: values[-1] for name, values in parse_qs(exchange.query).items()}
        alone = without_helpers(budget)
        fitted = await asyncio.to_thread(lambda: Job(_parse(body), alone, query.get("api"), lambda _: Learned()).run())
        reply = {"request": fitted.request, "report": fitted.report.to_dict()} if "report" in query else fitted.request
        await exchange.reply_json(200, reply, token_headers(fitted.report))

    async def _compress(self, exchange: Exchange, body: bytes, budget: Budget) -> None:
        result = await asyncio.to_thread(_compress, body, without_helpers(budget))
        # The caller has the full texts already.
        documents = [{k: v for k, v in asdict(excerpt).items() if k != "full_text"} for excerpt in result.documents]
        reply = {"text": result.text, "documents": documents, "report": result.report.to_dict()}
        await exchange.reply_json(200, reply, token_headers(result.report))


def _compress(body: bytes, budget: Budget) -> Compression:
    fields = _parse(body)
    if unknown := fields.keys() - {"question", "documents"}:
        raise InvalidRequest(f"unknown key {min(unknown)!r}; the body takes question and documents")
    return compress_given(fields.get("question"), fields.get("documents"), budget, download=False)


def _parse(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the body is not valid JSON: {error}") from None
    if not isinstance(request, dict):
        raise InvalidRequest("the body must be a JSON object")
    if CONTROL_KEY in request:
        raise InvalidRequest(
            f"through the proxy the deployment sets the budget, so a request cannot hold {CONTROL_KEY!r}"
        )
    return request


def _from_a_web_page(exchange: Exchange) -> bool:
    """A page in a browser can reach loopback too, even under a name of its own."""
    try:
        host = urlsplit(f"//{exchange.headers.get('host', 'localhost')}").hostname or ""
    except ValueError:
        return True
    return "origin" in exchange.headers or not is_loopback(host)


def _refusal(error: Exception) -> Refused:
    if isinstance(error, Refused):
        return error
    return (
        refusal_of(error) if isinstance(error, BudgetError) else Refused(500, "internal_error", internal_error(error))
    )
