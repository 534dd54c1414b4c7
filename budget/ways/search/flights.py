"""Run the user's functions, sync or async, in parallel and against a deadline. Equal calls share one run."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from ctxbudget.compressors.cache import Lock
from ctxbudget.compressors.documents import Document

Documents = tuple[Document, ...]

_CACHE_CHARS = 32_000_000
_EMPTY_CACHE_S = 10  # an empty reply may be a passing fault
_POLL_S = 0.005


@dataclass
class _Flight:
    future: Future[Documents]
    deadline: float
    is_running: bool = False


def call(function: Callable[[str], Any], argument: str, deadline: float, loop: asyncio.AbstractEventLoop | None) -> Any:
    """Call a sync or async function.

    A coroutine runs on the caller's loop if there is one, since its HTTP client may be bound to that loop.
    """
    result = function(argument)
    if not inspect.isawaitable(result):
        return result
    bounded = asyncio.wait_for(result, deadline - time.monotonic())
    if loop:
        return asyncio.run_coroutine_threadsafe(bounded, loop).result(deadline - time.monotonic() + 1)
    return asyncio.run(bounded)


class Flights:
    def __init__(self, concurrency: int, cache_s: float) -> None:
        self._concurrency, self._cache_s = concurrency, cache_s
        self._flights: dict[Hashable, _Flight] = {}
        # Each with its time.
        self._replies: LRUCache[Hashable, tuple[float, Documents]] = LRUCache(
            _CACHE_CHARS, lambda entry: _size(entry[1])
        )
        self._lock = Lock()

    def start(self, key: Hashable, work: Callable[[], Documents], deadline: float) -> Future[Documents]:
        """A reply is used again while it is fresh."""
        with self._lock:
            now, known = time.monotonic(), self._replies.get(key)
            if known and (now - known[0] < (self._cache_s if known[1] else min(self._cache_s, _EMPTY_CACHE_S))):
                done: Future[Documents] = Future()
                done.set_result(known[1])
                return done
            # A function that hangs cannot be stopped. After its deadline it is forgotten, so that it blocks no other.
            self._flights = {other: flight for other, flight in self._flights.items() if flight.deadline > now}
            if key not in self._flights:
                self._flights[key] = _Flight(Future(), deadline)
                # A backend with private results may learn from a context variable who is asking.
                arguments = self._fly, key, self._flights[key], work
                threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True).start()
            return self._flights[key].future

    def _fly(self, key: Hashable, flight: _Flight, work: Callable[[], Documents]) -> None:
        outcome: Documents | BaseException
        try:
            while not self._take_off(flight):
                time.sleep(_POLL_S)
            outcome = work()
        except BaseException as error:
            outcome = error
        with self._lock:
            if self._flights.get(key) is flight:
                del self._flights[key]
            if isinstance(outcome, BaseException):
                flight.future.set_exception(outcome)
                return
            if _size(outcome) <= _CACHE_CHARS:
                self._replies[key] = time.monotonic(), outcome
            flight.future.set_result(outcome)

    def _take_off(self, flight: _Flight) -> bool:
        with self._lock:
            now = time.monotonic()
            if now >= flight.deadline:
                raise TimeoutError
            running = sum(other.is_running and other.deadline > now for other in self._flights.values())
            flight.is_running = running < self._concurrency
            return flight.is_running


def _size(documents: Documents) -> int:
    return 500 + sum(len(document.text) + 300 for document in documents)
