"""One HTTP request and its response: the caller's keys and body, and our refusals in its provider's shape."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterable
from typing import IO

import zstandard
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from ctxbudget.calls.events import as_bytes
from ctxbudget.errors import BudgetError, CannotFit, SpendLimitReached, StoreUnavailable
from ctxbudget.threads import off_loop
from ctxbudget.wire import Wire, route_of, wire_named

Headers = list[tuple[bytes, bytes]]

KEY_HEADERS = ("x-api-key", "api-key", "x-goog-api-key")
_GEMINI_PATH = re.compile(r"/v1(?:beta|alpha)")


class Refused(Exception):
    def __init__(self, status: int, code: str, message: str, headers: Headers | None = None) -> None:
        super().__init__(message)
        self.status_code, self.code, self.headers = status, code, headers or []


def refusal_of(error: BudgetError) -> Refused:
    if isinstance(error, SpendLimitReached):
        # OpenAI's and Anthropic's SDKs obey x-should-retry.
        headers = [
            (b"retry-after", b"%d" % math.ceil(error.retry_after_s)),
            (b"x-should-retry", b"true" if error.in_flight else b"false"),
        ]
        return Refused(429, "rate_limit_exceeded" if error.in_flight else "insufficient_quota", str(error), headers)
    if isinstance(error, StoreUnavailable):
        return Refused(503, "store_unavailable", "the spend store cannot be reached")
    if isinstance(error, CannotFit):  # clients compact their history on these words, or on this code
        words = f"prompt is too long: {error.needed} tokens > {error.ceiling} maximum; {error}"
        return Refused(400, "context_length_exceeded", words)
    return Refused(400, "invalid_request", str(error))


def with_plain_path(scope: Scope) -> Scope:
    """One spelling for each route, so that none slips past the meter. The path as it was given is kept beside it."""
    segments = [segment for segment in scope["path"].split("/") if segment]
    plain = (segment.partition(";")[0].strip().lower() for segment in segments)
    return {**scope, "path": "/" + "/".join(plain), "given_path": "/" + "/".join(segments)}


class Exchange(Request):
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__(scope, receive, send)
        self.path: str = scope["path"]
        # A literal "?" would hide the end of the path.
        self.route = route_of(self.method, self.path.replace("?", "%3f"))
        self.call_id = ""  # once there is a call to log
        self.status = 0  # until the response has begun

    @property
    def wire(self) -> Wire:
        """That of the route, or else of the SDK that seems to be calling."""
        if self.route:
            return self.route.wire
        if "anthropic-version" in self.headers or self.path.removeprefix("/v1").startswith("/messages"):
            return wire_named("anthropic")
        return wire_named("gemini" if "x-goog-api-key" in self.headers or _GEMINI_PATH.match(self.path) else "chat")

    @property
    def credentials(self) -> list[str]:
        """Some clients send two."""
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        given = [self.headers.get(name, "") for name in KEY_HEADERS]
        return [*given, token.strip() * (scheme.lower() == "bearer"), self.query_params.get("key", "")]

    async def packed_body(self, most_mb: float) -> bytes:
        _check_size(int(self.headers.get("content-length") or 0), most_mb)
        body = bytearray()
        async for chunk in self.stream():
            body += chunk
            _check_size(len(body), most_mb)
        return bytes(body)

    async def unpacked_body(self, most_mb: float) -> bytes:
        body, encoding = await self.packed_body(most_mb), self.headers.get("content-encoding", "").strip().lower()
        return body if encoding in ("", "identity") else await off_loop(lambda: _unpacked(body, encoding, most_mb))

    async def hang_up(self) -> None:
        """Returns when the caller has gone."""
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def start(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.status, named = status, [(b"x-ctxbudget-id", self.call_id.encode())] * bool(self.call_id)
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, *named]})

    async def write(self, data: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": more})

    async def reply(self, status: int, body: bytes, headers: Iterable[tuple[bytes, bytes]]) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, more=False)

    async def reply_json(self, status: int, value: object, headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        await self.reply(status, as_bytes(value), [(b"content-type", b"application/json"), *headers])

    async def refuse(self, refused: Refused) -> None:
        body = self.wire.error(refused.status_code, refused.code, f"ctxbudget: {refused}")
        await self.reply_json(refused.status_code, body, refused.headers)


def _check_size(size: int, most_mb: float) -> None:
    if size > most_mb * 2**20:
        raise Refused(413, "request_too_large", f"the body is larger than the limit of {most_mb:g} MB")


def _unpacked(body: bytes, encoding: str, most_mb: float) -> bytes:
    """No more than the limit is ever unpacked."""
    file: IO[bytes] | gzip.GzipFile
    if encoding in ("gzip", "x-gzip"):
        file = gzip.GzipFile(fileobj=io.BytesIO(body))
    elif encoding == "zstd":
        file = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    else:
        raise Refused(415, "unsupported_encoding", "send the body uncompressed, or with gzip or zstd")
    try:
        unpacked = file.read(int(most_mb * 2**20) + 1)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise Refused(400, "invalid_request", f"the body is not valid {encoding}") from None
    _check_size(len(unpacked), most_mb)
    return unpacked
