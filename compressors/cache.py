"""Bounded in-process caches, safe across threads and a fork."""

import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

T = TypeVar("T")
K = TypeVar("K")

_LEAST_ENTRY_BYTES = 400  # about what a key and the bookkeeping for it take


class Lock:
    """A re-entrant lock that is free again in a forked child, whichever thread held it."""

    def __init__(self) -> None:
        self.reset()
        _locks.add(self)

    def reset(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


def _reset_locks() -> None:
    for lock in _locks:
        lock.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_locks)


def fingerprint(text: str) -> tuple[int, int]:
    """A key that stands for `text` within this process, without keeping the text alive."""
    return len(text), hash(text)


class Cache(Generic[T]):
    """Least recently used entries go once their estimated size passes `megabytes`.

    Their number has no other bound, since a conversation with more texts than that would miss on every one of them.
    """

    def __init__(self, megabytes: int) -> None:
        self._entries: LRUCache[Hashable, tuple[T, int]] = LRUCache(megabytes << 20, getsizeof=lambda entry: entry[1])
        self._lock = Lock()
        _caches.append(self)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def find(self, key: Hashable) -> T | None:
        with self._lock:
            entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: Hashable, value: T, size: int = 0) -> T:
        if size <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = value, max(size, _LEAST_ENTRY_BYTES)
        return value

    def get(self, key: Hashable, compute: Callable[[], T], size: int = 0) -> T:
        value = self.find(key)
        return self.put(key, compute(), size) if value is None else value

    def get_many(
        self, keys: Mapping[K, Hashable], compute: Callable[[list[K]], Iterable[T]], size: Callable[[T], int]
    ) -> dict[K, T]:
        """`keys` has the key of each item. The items that are missing are computed in one call."""
        known = {item: value for item, key in keys.items() if (value := self.find(key)) is not None}
        if missing := [item for item in keys if item not in known]:
            for item, value in zip(missing, compute(missing), strict=True):
                known[item] = self.put(keys[item], value, size(value))
        return known


_caches: list[Cache[Any]] = []


def forget() -> None:
    """Empty every cache, so that the next request is as new as it would be to another process."""
    for cache in _caches:
        cache.clear()


class cached_property(Generic[T]):
    """Like `functools.cached_property`, but without a lock.

    In Python 3.11 that one shares a lock among all instances, so threads would queue and a forked child could hang.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: object = None) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value
