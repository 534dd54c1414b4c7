"""Put a call's chunks behind the HTTP response of an SDK's stream, so that the app keeps the SDK's own object."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from ctxbudget.calls import Answer, Hear, Steps
from ctxbudget.calls.events import EVENTS, FRAMES, as_bytes
from ctxbudget.threads import off_loop, start

from .driving import drive, drive_async

_READERS, _CLOSERS = ("iter_bytes", "aiter_bytes"), ("close", "aclose")


def response_of(result: Any) -> Any:
    """The HTTP response of a stream or a raw response; None for a parsed one."""
    found = (getattr(result, name, None) for name in ("http_response", "response"))
    return next((response for response in (*found, result) if hasattr(response, "iter_raw")), None)


class Responses:
    """The HTTP responses to the requests of one call."""

    def __init__(self, is_async: bool) -> None:
        self._is_async = is_async
        self._streams: list[Any] = []

    def answer(self, result: Any, hear: Hear, is_stream: bool) -> Steps[Answer]:
        """`result` is a response that has not been parsed, or holds one."""
        response = response_of(result)
        kind = response.headers.get("content-type", "")
        if is_stream and "json" not in kind:
            self._streams.append(response)
            read = partial(anext, response.aiter_bytes()) if self._is_async else partial(next, response.iter_bytes())
            return Answer(result, read=partial(read, None), content_type=FRAMES if FRAMES in kind else EVENTS)
        if given := hear((yield response.aread if self._is_async else response.read)):
            response._content = as_bytes(given)
            vars(response).pop("_text", None)
            response.headers["content-length"] = str(len(response.content))
        return Answer(result)

    def carry(self, steps: Steps[None], end: Callable[[], None] = lambda: None) -> Any:
        """What the app gets, or an awaitable of that. The reading of a stream then moves the steps on."""
        if self._is_async:
            return self._carry_async(steps, end)
        given = drive(steps)
        return self._tapped(next(given), given, end)

    async def _carry_async(self, steps: Steps[None], end: Callable[[], None]) -> Any:
        given = drive_async(steps)
        answer = await anext(given)
        if not answer.read:
            await anext(given, None)  # an async generator must be run to its end
        return self._tapped(answer, given, end)

    def _tapped(self, answer: Answer, chunks: object, end: Callable[[], None]) -> Any:
        if answer.read:
            _tap(response_of(answer.result), self._streams, chunks, end)
        return answer.result


def _tap(response: Any, streams: list[Any], chunks: Any, end: Callable[[], None]) -> None:
    """Every way of reading a response goes through `iter_bytes`, and every way of leaving it through `close`.

    An SDK that meets "[DONE]" closes the response without reading on, and the call is then ended here. A response that
    is read to its end closes itself while `chunks` is running, and that call is ended by its life.
    `streams` has the responses to all the call's requests, as the last of them may be the one that is open.
    """

    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        unhook(_READERS)  # a second reading is refused, as it is without us
        yield from chunks
        unhook(_CLOSERS)

    async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        unhook(_READERS)
        async for chunk in chunks:
            yield chunk
        unhook(_CLOSERS)

    def close() -> None:
        type(response).close(response)
        if not chunks.gi_running:
            unhook(_READERS + _CLOSERS)
            streams[-1].close()
            # The collector may be closing a stream that was dropped, in a thread that holds any lock.
            start(end) if isinstance(sys.exception(), GeneratorExit) else end()

    async def aclose() -> None:
        try:
            await type(response).aclose(response)
        finally:
            if not chunks.ag_running:
                unhook(_READERS + _CLOSERS)
                try:
                    await streams[-1].aclose()
                finally:
                    await off_loop(end)

    def unhook(names: tuple[str, ...]) -> None:
        """With no hook left, the response is freed as promptly as one that we never touched."""
        for name in names:
            vars(response).pop(name, None)

    vars(response).update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose)
