"""Put a call's chunks behind the HTTP response of an SDK's stream, so that the app keeps the SDK's own object."""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from ctxbudget.threads import off_loop


def response_of(result: Any) -> Any:
    """The HTTP response of a stream or a raw response; None for a parsed one."""
    found = (getattr(result, name, None) for name in ("http_response", "response"))
    return next((response for response in (*found, result) if hasattr(response, "iter_raw")), None)


def tap(response: Any, chunks: Any, end: Callable[[], None]) -> None:
    """Every way of reading a response goes through `iter_bytes`, and every way of leaving it through `close`.

    A response also closes itself on reaching its end, while `chunks` is running. The call then ends by itself.
    """

    def iter_bytes(chunk_size: int | None = None) -> Iterator[bytes]:
        yield from chunks
        let_go()

    async def aiter_bytes(chunk_size: int | None = None) -> AsyncIterator[bytes]:
        async for chunk in chunks:
            yield chunk
        let_go()

    def close() -> None:
        type(response).close(response)
        if not chunks.gi_running:
            let_go()
            end()

    async def aclose() -> None:
        try:
            await type(response).aclose(response)
        finally:
            if not chunks.ag_running:
                let_go()
                await off_loop(end)

    def let_go() -> None:
        """So that the response is freed as promptly as one that we never touched."""
        for hook in ("iter_bytes", "aiter_bytes", "close", "aclose"):
            vars(response).pop(hook, None)

    vars(response).update(iter_bytes=iter_bytes, aiter_bytes=aiter_bytes, close=close, aclose=aclose)
