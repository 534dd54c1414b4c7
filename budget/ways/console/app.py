"""The console's routes, and who may use them. Its pages hold no script, and load nothing from elsewhere."""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from functools import partial
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode

from jinja2 import Environment, PackageLoader
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from ctxbudget.errors import BudgetError, StoreUnavailable
from ctxbudget.journal.entry import time_of
from ctxbudget.settings import Budget
from ctxbudget.threads import off_loop

from . import languages, pages
from .deployments import deployments
from .keys import VARIABLE

log = logging.getLogger("ctxbudget")

ROOT = "/console"
MAX_FORM_BYTES = 8 << 20
_SESSION_S, _AFTER_A_WRONG_KEY_S = 12 * 3600, 0.5
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}

Handler = Callable[[Request, pages.Given], Awaitable[Response]]


def _usd(amount: float | None) -> str:
    if amount is None:
        return "–"
    return "−" * (amount <= -0.00005) + f"${abs(amount):,.{2 if abs(amount) >= 1 or not amount else 4}f}"


_templates = Environment(loader=PackageLoader("ctxbudget.console"), autoescape=True, trim_blocks=True)
_templates.filters |= {
    "usd": _usd,
    "billionths": lambda amount: _usd(amount / 1e9),
    "whole": lambda number: f"{number:,.0f}",
    "percent": lambda share: f"{share:.0%}" if share >= 0.1 or not share else f"{share:.1%}",
    "moment": lambda call_id, zone: f"{datetime.fromtimestamp(time_of(call_id), zone):%Y-%m-%d %H:%M:%S}",
}


class Console:
    def __init__(self, key: str | None, budgets: Callable[[], Mapping[str, Budget]], is_from_a_file: bool) -> None:
        """Without a key it is closed. Replicas with one key accept each other's sessions."""
        self._key = key
        self._known: Callable[[], pages.Known] = lambda: deployments(budgets(), is_from_a_file)
        secret = hmac.new((key or secrets.token_hex()).encode(), b"sessions", "sha256").hexdigest()
        sessions = {"session_cookie": "ctxbudget", "max_age": _SESSION_S, "path": ROOT, "same_site": "strict"}
        guarded: list[tuple[str, Handler, list[str]]] = [
            ("/", partial(self._page, "overview"), ["GET"]),
            ("/calls", self._calls, ["GET"]),
            ("/calls/{id}", partial(self._page, "call"), ["GET"]),
            ("/what-if", partial(self._page, "what_if"), ["GET", "POST"]),
            ("/export.csv", self._export, ["GET"]),
            ("/switch", self._switch, ["POST"]),
            ("/logout", self._logout, ["POST"]),
        ]
        routes = [Route(ROOT + path, partial(self._guard, handler), methods=verbs) for path, handler, verbs in guarded]
        routes += [
            Route(ROOT, partial(self._guard, guarded[0][1])),
            Route(f"{ROOT}/login", partial(self._guard, self._login, is_open=True), methods=["POST"]),
            Route(f"{ROOT}/console.css", _style),
        ]
        self.app = Starlette(routes=routes, middleware=[Middleware(SessionMiddleware, secret, **sessions)])  # type: ignore[arg-type]

    async def _guard(self, handler: Handler, request: Request, is_open: bool = False) -> Response:
        if not self._key:
            return _shown(request, "closed", {"variable": VARIABLE}, 404)
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        has_key = scheme.lower() == "bearer" and self._is_key(bearer)
        if not (is_open or has_key or request.session.get("token")):
            await asyncio.sleep(_AFTER_A_WRONG_KEY_S * bool(bearer))
            return _shown(request, "login", {"next": _here(request) if request.method == "GET" else ROOT}, 401)
        try:
            given = {**request.query_params, **(await _form(request)), **request.path_params}
            if request.method == "POST" and not _is_from_our_page(request, given, needs_token=not (is_open or has_key)):
                return _shown(request, "problem", {"problem": "This request did not come from the console."}, 403)
            return await handler(request, given)
        except StoreUnavailable as error:
            log.error("%s", error)
            return _shown(request, "problem", {"problem": "The store cannot be reached. Check spend.store."}, 503)
        except BudgetError as error:
            return _shown(
                request, "problem", {"problem": str(error)}, 404 if isinstance(error, pages.NotFound) else 400
            )

    def _is_key(self, given: str) -> bool:
        return hmac.compare_digest(given.strip().encode(errors="replace"), (self._key or "").encode())

    async def _page(self, name: str, request: Request, given: pages.Given) -> Response:
        def made() -> Response:
            known = self._known()
            return _shown(request, name, getattr(pages, name)(known, given) | {"known": known, "given": given})

        return await off_loop(made)

    async def _calls(self, request: Request, given: pages.Given) -> Response:
        if pages.CALL_ID.fullmatch(call_id := given.get("q", "").strip()):
            return RedirectResponse(f"{ROOT}/calls/{call_id}", 303)
        return await self._page("calls", request, given)

    async def _export(self, _: Request, given: pages.Given) -> Response:
        headers = _HEADERS | {"content-disposition": 'attachment; filename="ctxbudget.csv"'}
        return Response(await off_loop(lambda: pages.export(self._known(), given)), 200, headers, "text/csv")

    async def _switch(self, _: Request, given: pages.Given) -> Response:
        await off_loop(lambda: pages.switch(self._known(), given))
        log.warning("the console switched deployment %r %s", given["deployment"], given["to"])
        return _back_to(given)

    async def _login(self, request: Request, given: pages.Given) -> Response:
        if not self._is_key(given.get("key", "")):
            await asyncio.sleep(_AFTER_A_WRONG_KEY_S)
            return _shown(request, "login", {"next": given.get("next", ROOT), "is_wrong": True}, 401)
        request.session["token"] = secrets.token_hex(16)
        return _back_to(given)

    async def _logout(self, request: Request, _: pages.Given) -> Response:
        request.session.clear()
        return RedirectResponse(ROOT, 303)


async def _style(_: Request) -> Response:
    return Response((files(__package__) / "console.css").read_bytes(), media_type="text/css")


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_FORM_BYTES:
            raise BudgetError(f"A pasted request may have at most {MAX_FORM_BYTES >> 20} MB.")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _is_from_our_page(request: Request, given: pages.Given, needs_token: bool) -> bool:
    """Another port of this host counts as the same site to a cookie, so the form must also hold the session's token."""
    token = given.get("token", "").encode(errors="replace")
    has_token = not needs_token or hmac.compare_digest(token, request.session["token"].encode())
    return has_token and request.headers.get("sec-fetch-site", "none") in ("same-origin", "none")


def _here(request: Request, **changes: str) -> str:
    return f"{request.url.path}?{urlencode({**request.query_params, **changes})}".removesuffix("?")


def _back_to(given: pages.Given) -> Response:
    place = given.get("next", "")
    return RedirectResponse(place if place.startswith((f"{ROOT}/", f"{ROOT}?")) else ROOT, 303)


def _shown(request: Request, name: str, values: dict[str, Any], status: int = 200) -> Response:
    chosen = request.query_params.get("lang")
    language = (
        "zh"
        if (chosen or request.cookies.get("lang") or request.headers.get("accept-language", ""))[:2] == "zh"
        else "en"
    )
    helpers = {
        "_": languages.translator(language),
        "why": partial(languages.reason, language=language),
        "here": partial(_here, request),
        "link": lambda path, **query: f"{ROOT}{path}?{urlencode({k: v for k, v in query.items() if v})}".removesuffix(
            "?"
        ),
    }
    about = {"language": language, "screen": name, "token": request.session.get("token")}
    page = _templates.get_template(f"{name}.html").render(helpers | about | values)
    response = Response(page.encode(errors="replace"), status, _HEADERS, "text/html")
    if chosen:
        response.set_cookie("lang", language, 400 * 86_400, path=ROOT)
    return response
