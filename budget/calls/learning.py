"""What servers have shown of their models: the true limits, and how far our count is from theirs."""

import math
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache, TTLCache

from ctxbudget.compressors.cache import Lock

from ..counting.limits import Learned

_STEP = 0.05  # coarse, since each change of the correction changes what is sent
_PLAUSIBLE = (0.6, 3.0)  # outside this, the server cut the prompt or added to it
_LEAST_TOKENS = 200  # in a shorter request, hidden framing swamps the ratio
_MEMORY = 0.9
_CUT_SHARE, _LEAST_WINDOW, _SLACK = 0.85, 2048, 8
_LIMIT_LIFETIME_S = 3600  # a server may be restarted with a larger window


@dataclass
class _Counts:
    ours: float = 0.0
    theirs: float = 0.0
    correction: float = 1.0
    last: tuple[float, int] = (0, 0)  # both counts of the latest request


class Lessons:
    """Keyed by server and model."""

    def __init__(self) -> None:
        self._limits: TTLCache[tuple[str, str], Learned] = TTLCache(1024, _LIMIT_LIFETIME_S)
        self._counts: LRUCache[tuple[str, str], _Counts] = LRUCache(1024)
        self._lock = Lock()

    def recall(self, key: tuple[str, str]) -> Learned:
        with self._lock:
            correction = self._counts.get(key, _Counts()).correction
            return replace(self._limits.get(key, Learned()), server=key[0], correction=correction)

    def keep(self, key: tuple[str, str], **changes: Any) -> None:
        with self._lock:
            if (known := self.recall(key)) != (new := replace(known, **changes)):
                self._limits[key] = new
            if new.served != known.served:  # it was counted with another vocabulary
                self._counts.pop(key, None)

    def shows_a_cut(self, key: tuple[str, str], ours: float, theirs: int) -> bool:
        """Whether the server has cut a prompt without a word, as Ollama does. Its count then stops at its window.

        That is a power of two, or else the same figure that it gave for a request of another size.
        """
        with self._lock:
            our_last, their_last = self._counts.get(key, _Counts()).last
        is_round = (1 << (theirs - 1).bit_length()) - theirs <= _SLACK
        is_stuck = theirs == their_last and abs(ours - our_last) > _STEP * ours
        return _LEAST_WINDOW - _SLACK <= theirs < _CUT_SHARE * ours and (is_round or is_stuck)

    def compare(self, key: tuple[str, str], ours: float, theirs: int) -> None:
        """`ours` is our count before any correction."""
        with self._lock:
            counts = self._counts.setdefault(key, _Counts())
            counts.last = ours, theirs
            if ours < _LEAST_TOKENS or not _PLAUSIBLE[0] <= theirs / ours <= _PLAUSIBLE[1]:
                return
            counts.ours, counts.theirs = _MEMORY * counts.ours + ours, _MEMORY * counts.theirs + theirs
            ratio = counts.theirs / counts.ours
            if not -2 * _STEP < ratio - counts.correction < _STEP / 2:
                counts.correction = round(math.ceil(ratio / _STEP) * _STEP, 2)
