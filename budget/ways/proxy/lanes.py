"""Fits take turns with others of their size, so that a small one never waits for a large one.

Python runs one thread at a time. Fitting several at once would finish none sooner, and would slow all else.
"""

import math
import threading
from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext

_LIGHT_BYTES = 4096  # too little work to wait for a turn
_RATIO = 4  # of the largest body in a lane to the smallest


class Lanes:
    def __init__(self) -> None:
        self._locks: dict[int, threading.Lock] = defaultdict(threading.Lock)

    def turn(self, size: int) -> AbstractContextManager[object]:
        return self._locks[int(math.log(size / _LIGHT_BYTES, _RATIO))] if size > _LIGHT_BYTES else nullcontext()
