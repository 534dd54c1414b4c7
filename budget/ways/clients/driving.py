"""Carry out a call's steps. Each driver is an iterator of what the call gives to the app."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from typing import Any

from ctxbudget.calls import Blocking, Give, Steps
from ctxbudget.threads import off_loop


def drive(steps: Steps[None]) -> Generator[Any, None, None]:
    with _closing(steps):
        step = next(steps)
        while step:
            if isinstance(step, Give):
                yield step.value
                step = _resumed(steps.send, None)
                continue
            try:
                result = step.work() if isinstance(step, Blocking) else step()
            except BaseException as error:
                step = _resumed(steps.throw, error)
            else:
                step = _resumed(steps.send, result)


async def drive_async(
    steps: Steps[None], block: Callable[[Blocking], Awaitable[Any]] = lambda step: off_loop(step.work)
) -> AsyncGenerator[Any, None]:
    with _closing(steps):
        step = next(steps)
        while step:
            if isinstance(step, Give):
                yield step.value
                step = _resumed(steps.send, None)
                continue
            try:
                result = await (block(step) if isinstance(step, Blocking) else step())
            except BaseException as error:
                step = _resumed(steps.throw, error)
            else:
                step = _resumed(steps.send, result)


def result_of(steps: Steps[None]) -> Any:
    """Of a call that is not streamed."""
    with closing(drive(steps)) as given:
        return next(given).result


async def result_of_async(steps: Steps[None]) -> Any:
    async with aclosing(drive_async(steps)) as given:
        return (await anext(given)).result


@contextmanager
def _closing(steps: Any) -> Iterator[None]:
    try:
        yield
    finally:
        if not steps.gi_running:  # the collector may be closing it already, and so have come to close its driver
            steps.close()


def _resumed(resume: Callable[[Any], Any], value: object) -> Any:
    """The next step, or None at the end."""
    try:
        return resume(value)
    except StopIteration:
        return None
