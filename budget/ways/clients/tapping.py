"""Listen in on the HTTP response behind an SDK's stream, so that the caller keeps the SDK's own object."""

import asyncio
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ctxbudget.calls import Watcher
from ctxbudget.threads import off_loop, start


def response_of(result: Any) -> Any:
    """The HTTP response of a stream or a raw response; None for a parsed one."""
    found = (getattr(result, name, None) for name in ("http_response", "response"))
    return next((response for response in (*found, result) if hasattr(response, "iter_raw")), None)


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
        return self._watcher.is_flowing

    def install(self) -> None:
        # For a stream that is dropped without being closed. The collector may run in a thread that holds any lock.
        self._when_dropped = weakref.finalize(self._response, start, self._finish)
        self._when_dropped.atexit = False
        vars(self._response).update(
            iter_bytes=self._iterate, aiter_bytes=self._iterate_async, close=self._close, aclose=self._close_async
        )

    def _close(self) -> None:
        type(self._response).close(self._response)
        if not self._is_reading:  # it closes itself on reaching its end, when a last chunk may be on its way to us
            self._end()
            self._settle()

    async def _close_async(self) -> None:
        try:
            await type(self._response).aclose(self._response)
        finally:
            if not self._is_reading:
                self._end()
                await off_loop(self._settle)

    def _settle(self) -> None:
        self._finish()
        self._when_dropped.detach()

    def _end(self, is_whole: bool = False) -> bytes:
        """Let go of the response, so that it is freed as promptly as one that we never touched."""
        for name in ("iter_bytes", "aiter_bytes", "close", "aclose"):
            vars(self._response).pop(name, None)
        self._chunks = self._async_chunks = None
        return self._watcher.flush(is_whole)

    def _iterate(self, chunk_size: int | None = None) -> Iterator[bytes]:
        try:
            yield from self._replay()
            while self._chunks:
                self._is_reading = True
                chunk = next(self._chunks, None)
                self._is_reading = False
                if chunk is None:
                    break
                yield self._watcher.feed(chunk)
            rest = self._end(is_whole=True)
        except GeneratorExit:
            self._end()
            start(self._settle)  # it may be the collector that closes us
            raise
        except BaseException:
            self._end()
            self._settle()
            raise
        self._settle()
        yield rest

    async def _iterate_async(self, chunk_size: int | None = None) -> AsyncIterator[bytes]:
        try:
            for early in self._replay():
                yield early
            while self._async_chunks:
                self._is_reading = True
                chunk = await anext(self._async_chunks, None)
                self._is_reading = False
                if chunk is None:
                    break
                yield self._watcher.feed(chunk)
        except (Exception, asyncio.CancelledError):  # if it is only left, closing the response settles it
            self._end()
            await off_loop(self._settle)
            raise
        rest = self._end(is_whole=True)
        await off_loop(self._settle)
        yield rest

    def _replay(self) -> Iterator[bytes]:
        early, self._early = self._early, []
        yield from early
        if self._failure:
            raise self._failure
