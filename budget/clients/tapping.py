"""Listen in on the HTTP response behind an SDK's stream, so that the caller keeps the SDK's own object."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ..calls import Watcher


def response_of(result: Any) -> Any:
    """The HTTP response of a stream or a raw response; None for a parsed one."""
    found = (getattr(result, name, None) for name in ("http_response", "response"))
    return next((response for response in (*found, result) if hasattr(response, "iter_raw")), None)


async def off_loop(work: Callable[[], Any]) -> Any:
    """Run blocking work in a thread, to its end even if the task is cancelled: it may be settling a bill."""
    import anyio

    with anyio.CancelScope(shield=True):
        return await anyio.to_thread.run_sync(work)


class Tap:
    """Every way of reading a response goes through `iter_bytes`, and every way of leaving it through `close`."""

    def __init__(self, response: Any, watcher: Watcher, finish: Callable[[], None]) -> None:
        self._response, self._watcher, self._finish = response, watcher, finish
        self._chunks, self._async_chunks = response.iter_bytes(), response.aiter_bytes()
        self._early: list[bytes] = []
        self._failure: Exception | None = None  # met while peeking; the SDK must see it, to raise its own kind
        self._is_reading = False

    def peek(self) -> None:
        """Read up to the first output, since an overflow may be reported inside a stream."""
        try:
            for chunk in self._chunks:
                if self._keep(chunk):
                    break
        except Exception as error:
            self._failure = error

    async def peek_async(self) -> None:
        try:
            async for chunk in self._async_chunks:
                if self._keep(chunk):
                    break
        except Exception as error:
            self._failure = error

    def _keep(self, chunk: bytes) -> bool:
        """An error ends its stream, so reading on past it leaves the connection closed for a retry."""
        self._early.append(self._watcher.feed(chunk))
        return self._watcher.has_output

    def install(self) -> None:
        response = self._response
        close, close_async = response.close, response.aclose

        def closed() -> None:
            close()
            self._end(unless_reading=True)

        async def closed_async() -> None:
            try:
                await close_async()
            finally:
                await off_loop(lambda: self._end(unless_reading=True))

        response.iter_bytes, response.aiter_bytes = self._iterate, self._iterate_async
        response.close, response.aclose = closed, closed_async

    def _end(self, unless_reading: bool = False) -> bytes:
        """The response closes itself on reaching its end, when a last chunk may still be on its way to us."""
        if unless_reading and self._is_reading:
            return b""
        rest = self._watcher.flush()
        self._finish()
        return rest

    def _iterate(self, chunk_size: int | None = None) -> Iterator[bytes]:
        try:
            yield from self._replay()
            while True:
                self._is_reading = True
                chunk = next(self._chunks, None)
                self._is_reading = False
                if chunk is None:
                    break
                yield self._watcher.feed(chunk)
        finally:
            rest = self._end()
        yield rest

    async def _iterate_async(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        try:
            for early in self._replay():
                yield early
            while True:
                self._is_reading = True
                chunk = await anext(self._async_chunks, None)
                self._is_reading = False
                if chunk is None:
                    break
                yield self._watcher.feed(chunk)
        finally:
            rest = await off_loop(self._end)
        yield rest

    def _replay(self) -> Iterator[bytes]:
        early, self._early = self._early, []
        yield from early
        if self._failure:
            raise self._failure
