"""Put a call's chunks behind the HTTP response of an SDK's stream, so that the app keeps the SDK's own object."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ctxbudget.threads import off_loop, start

_READERS, _CLOSERS = ("iter_bytes", "aiter_bytes"), ("close", "aclose")


def response_of(result: Any) -> Any:
    """The HTTP response of a stream or a raw response; None for a parsed one."""
    found = (getattr(result, name, None) for name in ("http_response", "response"))
    return next((response for response in (*found, result) if hasattr(response, "iter_raw")), None)


def tap(response: Any, streams: list[Any], chunks: Any, end: Callable[[], None]) -> None:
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
