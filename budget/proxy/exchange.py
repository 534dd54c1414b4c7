"""One HTTP request and its response, over ASGI."""

import json
import math
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from ..errors import BudgetError, CannotFit, SpendLimitReached, StoreUnavailable

Event = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Event]]
Send = Callable[[Event], Awaitable[None]]
Headers = list[tuple[bytes, bytes]]

_ANTHROPIC_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Refused(Exception):
    def __init__(self, status: int, code: str, message: str, headers: Headers | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or []


class HungUp(Exception):
    pass


def refusal_of(error: BudgetError) -> Refused:
    if isinstance(error, SpendLimitReached):
        # Both official SDKs obey x-should-retry.
        headers = [
            (b"retry-after", b"%d" % math.ceil(error.retry_after_s)),
            (b"x-should-retry", b"true" if error.in_flight else b"false"),
        ]
        return Refused(429, "rate_limit_exceeded" if error.in_flight else "insufficient_quota", str(error), headers)
    if isinstance(error, StoreUnavailable):
        return Refused(503, "store_unavailable", "the spend store cannot be reached")
    return Refused(400, "context_length_exceeded" if isinstance(error, CannotFit) else "invalid_request", str(error))


def encode(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


class Exchange:
    def __init__(self, scope: Event, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self.method: str = scope["method"]
        self.query: str = scope["query_string"].decode("latin-1")
        self.segments: list[str] = [segment for segment in scope["path"].split("/") if segment]
        self.header_list = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in scope["headers"]]
        self.headers = dict(self.header_list)
        self.status = 0  # until the response has begun

    @property
    def path(self) -> str:
        """One spelling for each route, so that none slips past the meter."""
        return "/" + "/".join(segment.partition(";")[0].strip().lower() for segment in self.segments)

    @property
    def is_anthropic(self) -> bool:
        return "anthropic-version" in self.headers or self.path.removeprefix("/v1").startswith("/messages")

    @property
    def key(self) -> str:
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        return (
            self.headers.get("x-api-key")
            or self.headers.get("api-key")
            or (token.strip() if scheme.lower() == "bearer" else "")
        )

    async def body(self, most_mb: float) -> bytes:
        chunks, size, most = [], 0, most_mb * 2**20
        declared = int(self.headers.get("content-length") or 0)
        while max(size, declared) <= most:
            event = await self._receive()
            if event["type"] == "http.disconnect":
                raise HungUp
            chunks.append(event.get("body", b""))
            size += len(chunks[-1])
            if not event.get("more_body") and size <= most:
                return b"".join(chunks)
        raise Refused(413, "request_too_large", f"the body is larger than the limit of {most_mb:g} MB")

    async def hang_up(self) -> None:
        """Returns when the caller has gone."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status = status
        await self._send({"type": "http.response.start", "status": status, "headers": list(headers)})

    async def write(self, data: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def reply(self, status: int, body: bytes, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, more=False)

    async def reply_json(self, status: int, value: object, headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        await self.reply(status, encode(value), [(b"content-type", b"application/json"), *headers])

    async def refuse(self, refused: Refused) -> None:
        """In the error shape of the provider whose route this is."""
        message, status = f"ctxbudget: {refused}", refused.status
        kind = "api_error" if status >= 500 else "invalid_request_error"
        if self.is_anthropic:
            body = {"type": "error", "error": {"type": _ANTHROPIC_ERRORS.get(status, kind), "message": message}}
        else:
            body = {
                "error": {
                    "message": message,
                    "type": refused.code if status == 429 else kind,
                    "param": None,
                    "code": refused.code,
                }
            }
        await self.reply_json(status, body, refused.headers)
