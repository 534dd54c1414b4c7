"""Charge the calls of processes that died with them open.

Each process holds a lock on a file of its own, which the system frees however the process ends. So no signal handler is
needed. A process on another host, or on Windows, is known to be dead only when its reservations expire.
"""

import math
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path

from ctxbudget.compressors.cache import Lock

from ..errors import StoreUnavailable
from . import debts
from .store import Store

_USUAL_S = 60

_names: dict[Path, str] = {}  # ours, by the folder that holds its file
_last_run: dict[Store, float] = {}
_lock = Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_names.clear)  # a child does not inherit such locks


def owner(store: Store) -> str:
    """The name of this process, which it holds for as long as it lives."""
    with _lock:
        if store.owners not in _names:
            name = _names[store.owners] = uuid.uuid4().hex
            with suppress(OSError):
                store.owners.mkdir(mode=0o700, parents=True, exist_ok=True)
                path = store.owners / f"{name}.part"  # no one may see it before it is locked
                is_locked = _locks(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
                path.rename(path.with_suffix(".lock")) if is_locked else path.unlink()
        return _names[store.owners]


def recover(store: Store, every_s: float = _USUAL_S) -> bool:
    """Write what others have left unwritten, unless that was done within `every_s`. Returns whether it ran."""
    if (now := time.monotonic()) < _last_run.get(store, -math.inf) + every_s:
        return False
    _last_run[store] = now
    debts.take_over(store)
    with suppress(StoreUnavailable, OSError):
        dead = [path for path in store.owners.glob("*.lock") if path.stem not in [*_names.values()] and _is_free(path)]
        if not debts.are_owed(store):
            store.forfeit([path.stem for path in dead])
            for path in dead:
                path.unlink(missing_ok=True)
    return True


def _is_free(path: Path) -> bool:
    with suppress(OSError), path.open("r+b") as file:
        return _locks(file.fileno())
    return False


def _locks(descriptor: int) -> bool:
    with suppress(OSError, ImportError):
        import fcntl

        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
