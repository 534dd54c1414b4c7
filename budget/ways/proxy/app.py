"""The ASGI app: who is calling, and which route."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import aiohttp
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from ctxbudget import journal
from ctxbudget.calls import Call, Gate, end_all
from ctxbudget.calls.events import as_bytes
from ctxbudget.compressing import Compression, compress_given
from ctxbudget.console.app import ROOT, Console
from ctxbudget.console.keys import admin_key
from ctxbudget.errors import BudgetError, InvalidRequest, StoreUnavailable, internal_error
from ctxbudget.expanding import as_request, expand_reading
from ctxbudget.fitting import Fitted, fit_reading
from ctxbudget.reading import Caller, read
from ctxbudget.screening import screened, screens
from ctxbudget.settings import without_helpers
from ctxbudget.threads import off_loop
from ctxbudget.wire import CONTROL_KEY

from . import bodies, metrics
from .access import Access
from .config import Config
from .exchange import Exchange, Refused, refusal_of, with_plain_path
from .lanes import Lanes
from .readiness import readiness
from .relay import Relay, token_headers
from .reloading import Reloader
from .upstreams import AZURE_PATH, is_loopback

log = logging.getLogger("ctxbudget")


@dataclass(frozen=True)
class Keyed:
    """A route for callers that have a deployment."""

    reloader: Reloader
    serve: Callable[[Exchange, Config, Access], Awaitable[None]]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, config = Exchange(scope, receive, send), self.reloader.config
        access = config.access_for(exchange.credentials)
        try:
            if access is None:
                raise Refused(401, "invalid_api_key", "this key is not one of the proxy's")
            if config.holds_key and not config.deployments and _from_a_web_page(exchange):
                raise Refused(403, "forbidden", "a web page may not spend the upstream key; set proxy.keys")
            await self.serve(exchange, config, access)
        except ClientDisconnect:
            exchange.status = exchange.status or 499
        except Exception as error:
            if isinstance(error, StoreUnavailable):
                log.error("%s", error)
            if not exchange.status:  # otherwise the reply breaks off, as the upstream's did
                await exchange.refuse(_refusal(error))
        api = exchange.route.wire.name if exchange.route else "other"
        metrics.REQUESTS.labels(access.budget.deployment if access else "", api, exchange.status).inc()


class App:
    def __init__(self, path: Path | None, upstream: str | None, host: str) -> None:
        self._reloader, self._lanes = Reloader(path, upstream, host), Lanes()
        self._gate = Gate(on_alert=metrics.count_alert, always_counts=True)
        keyed = partial(Keyed, self._reloader)
        routes = [
            Route("/healthz", _health),
            Route("/readyz", self._ready),
            Route("/metrics", self._metrics),
            Route("/fit", keyed(self._fit), methods=["POST"]),
            Route("/expand", keyed(self._expand), methods=["POST"]),
            Route("/compress", keyed(self._compress), methods=["POST"]),
        ]
        console = Console(admin_key(), lambda: self._reloader.config.budgets, is_from_a_file=True).app
        routes += [Route(ROOT, console), Route(ROOT + "/{path:path}", console)]
        forward = Route("/{path:path}", keyed(self._forward))
        self._router = Router([*routes, forward], lifespan=self._lifespan)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(with_plain_path(scope) if scope["type"] == "http" else scope, receive, send)

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        connector, no_cookies = aiohttp.TCPConnector(limit=0), aiohttp.DummyCookieJar()
        async with aiohttp.ClientSession(connector=connector, cookie_jar=no_cookies) as self._session:
            following = asyncio.create_task(self._reloader.follow())
            yield
            following.cancel()
            await off_loop(end_all)  # uvicorn ends by raising the signal again, so no exit handler would run

    async def _ready(self, _: Request) -> Response:
        states = await off_loop(partial(readiness, self._reloader.config.budgets.values()))
        return JSONResponse(states, 200 if set(states.values()) == {"ok"} else 503)

    async def _metrics(self, _: Request) -> Response:
        page, kind = await off_loop(partial(metrics.exposition, self._reloader.config.budgets.values()))
        return Response(page, headers={"content-type": kind.decode()})

    async def _forward(self, exchange: Exchange, config: Config, access: Access) -> None:
        budget, most_mb = access.budget, config.settings.max_body_mb
        if {".", ".."} & set(exchange.path.split("/")) or "\\" in exchange.path:
            raise Refused(404, "not_found", "no such route")
        relay = Relay(self._session, config, exchange, access)
        if not (route := exchange.route):
            return await self._pass_on(exchange, relay, access, most_mb)
        data = await exchange.unpacked_body(most_mb)
        gate = replace(
            self._gate,
            on_report=partial(metrics.count_report, budget.deployment),
            turn=partial(self._lanes.turn, len(data)),
        )
        body = _parse(exchange, data)  # a thread would not help, as the parser holds the interpreter
        if (azure := AZURE_PATH.match(exchange.scope["given_path"])) and azure["model"] and "model" not in body.fields:
            body = replace(body, fields={**body.fields, "model": azure["model"]}, is_plain=False)
        if not access.is_shared:
            await off_loop(partial(access.check_request, body.fields))
        named = replace(body, fields=route.with_model(body.fields))
        # Without `alt=sse`, Gemini streams one long JSON list, which is passed on unread.
        is_read = ":stream" not in exchange.path or exchange.query_params.get("alt") == "sse"
        call = Call(
            gate,
            named.fields,
            route,
            bodies.adjusted(budget, named),
            relay.upstream.url,
            body.control is False,
            is_read,
        )
        exchange.call_id = call.id
        await relay.carry(call, body, data)

    async def _pass_on(self, exchange: Exchange, relay: Relay, access: Access, most_mb: float) -> None:
        await off_loop(partial(access.check_route, exchange))
        is_json = "json" in exchange.headers.get("content-type", "")
        if not (access.reads_body(exchange) or (is_json and screens(access.budget))):
            return await relay.pass_on(await exchange.packed_body(most_mb), is_unpacked=False)

        def checked(data: bytes) -> bytes:
            request = _parse(exchange, data).fields
            if access.reads_body(exchange):
                access.check_request(request)
            return as_bytes(screened(request, access.budget))

        data = await exchange.unpacked_body(most_mb)
        await relay.pass_on(data and await off_loop(partial(checked, data)), is_unpacked=True)

    async def _fit(self, exchange: Exchange, config: Config, access: Access) -> None:
        data, query = await exchange.unpacked_body(config.settings.max_body_mb), exchange.query_params

        def work() -> Fitted:
            with self._lanes.turn(len(data)):
                body = _parse(exchange, data)
                request = body.fields | ({CONTROL_KEY: False} if body.control is False else {})
                budget = without_helpers(bodies.adjusted(access.budget, body))
                reading = read(request, budget, query.get("api") or None, Caller())
                fitted, _ = fit_reading(replace(reading, is_bypassed=reading.is_bypassed or journal.is_off(budget)))
                return replace(fitted, report=journal.note_cut(budget, "/fit", fitted.report))

        exchange.call_id = (fitted := await off_loop(work)).report.id
        wants_report = bool(query.get("report"))
        reply = {"request": fitted.request, "report": fitted.report.to_dict()} if wants_report else fitted.request
        await exchange.reply_json(200, reply, token_headers(fitted.report))

    async def _expand(self, exchange: Exchange, config: Config, access: Access) -> None:
        data = await exchange.unpacked_body(config.settings.max_body_mb)

        def work() -> str:
            with self._lanes.turn(len(data)):
                fields = _parse(exchange, data).fields
                if fields.keys() != {"request", "arguments"} or not isinstance(fields["request"], dict | list):
                    raise InvalidRequest("the body takes request, which is the uncut request, and arguments")
                # The request is read as /fit reads it, with any settings of its own.
                body = _parse(exchange, as_bytes(as_request(fields["request"])))
                budget = without_helpers(bodies.adjusted(access.budget, body))
                reading = read(body.fields, budget, exchange.query_params.get("api") or None, Caller())
                return expand_reading(reading, fields["arguments"], is_known=isinstance(fields["request"], dict))

        await exchange.reply_json(200, {"text": await off_loop(work)})

    async def _compress(self, exchange: Exchange, config: Config, access: Access) -> None:
        data = await exchange.unpacked_body(config.settings.max_body_mb)

        def work() -> Compression:
            with self._lanes.turn(len(data)):
                body = _parse(exchange, data)
                budget, fields = without_helpers(bodies.adjusted(access.budget, body)), body.fields
                if unknown := fields.keys() - {"question", "documents"}:
                    raise InvalidRequest(f"unknown key {min(unknown)!r}; the body takes question and documents")
                budget = journal.as_switched(budget)
                result = compress_given(fields.get("question"), fields.get("documents"), budget, download=False)
                return replace(result, report=journal.note_cut(budget, "/compress", result.report))

        exchange.call_id = (result := await off_loop(work)).report.id
        # The caller has the full texts already.
        documents = [{k: v for k, v in asdict(excerpt).items() if k != "full_text"} for excerpt in result.documents]
        reply = {"text": result.text, "documents": documents, "report": result.report.to_dict()}
        await exchange.reply_json(200, reply, token_headers(result.report))


async def _health(_: Request) -> Response:
    return JSONResponse({"status": "ok"})


def _parse(exchange: Exchange, data: bytes) -> bodies.Body:
    return bodies.parse(data, exchange.headers.get(bodies.CONTROL_HEADER))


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
    if isinstance(error, BudgetError):
        return refusal_of(error)
    return Refused(500, "internal_error", internal_error(error))
