"""Blocking work for async callers. Each piece has a thread of its own, so that none ever queues behind another."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start(work: Callable[[], T]) -> Future[T]:
    """It runs to its end whatever becomes of the caller, since it may be settling a bill."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=False).start()
    except RuntimeError:  # the interpreter is shutting down
        run()
    return future


async def off_loop(work: Callable[[], T]) -> T:
    future = start(work)
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # Trio, which the SDKs support too
        import anyio

        return await anyio.to_thread.run_sync(future.result)
    return await asyncio.wrap_future(future, loop=loop)
