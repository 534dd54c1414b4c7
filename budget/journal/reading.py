"""Find calls in the log."""

import json
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ..settings import Budget
from ..spend.store import Store
from .entry import Entry
from .store import Shelf, log_of

_SEARCH_S = 0.5
_LAST = "\U0010ffff"  # above any id


class Search(NamedTuple):
    tags: Sequence[str] = ()
    words: str = ""  # in a user's or a model's name, or in a question or reply that was kept
    below: str = _LAST
    lowest: str = ""


class Found(NamedTuple):
    entries: list[Entry]
    below: str  # where to go on, or "" if all has been searched


def find(stores: Sequence[Store], search: Search, most: int) -> Found:
    """The newest first. It gives what it has found after half a second, however far back it has come."""
    by_name: tuple[Shelf, list[str]] = "calls", [*search.tags, *filter(None, [search.words])]
    shelves = [by_name, *([("texts", [*search.tags, *search.words.lower().split()])] if search.words else [])]
    scans: list[tuple[Store, Any, list[str]]] = [(store, *shelf) for store in stores for shelf in shelves]
    places, found = dict.fromkeys(range(len(scans)), search.below), dict[str, Store]()
    deadline, end = time.monotonic() + _SEARCH_S, search.below
    while end and sum(one >= end for one in found) < most and (end == search.below or time.monotonic() < deadline):
        store, shelf, needles = scans[behind := max(places, key=places.__getitem__)]
        ids, places[behind] = log_of(store).scan(shelf, places[behind], search.lowest, needles, most)
        found |= dict.fromkeys(ids, store)
        end = max(places.values())  # all of them have been searched down to here
    ids = sorted((one for one in found if one >= end), reverse=True)
    entries = [entry for one in ids[:most] if (entry := entry_of(found[one], one))]
    return Found(entries, ids[most - 1] if ids[most:] else end)


def entry_of(store: Store, call_id: str) -> Entry | None:
    (data,) = log_of(store).get("calls", [call_id])
    return Entry.of_bytes(data) if data else None


def text_of(store: Store, call_id: str) -> dict[str, Any]:
    (data,) = log_of(store).get("texts", [call_id])
    return dict(json.loads(zlib.decompress(data))) if data else {}


def question_of(store: Store, call_id: str) -> str:
    """Its start. It comes first in the text, so that a list of calls need not unpack all of each."""
    (data,) = log_of(store).get("texts", [call_id])
    start = zlib.decompressobj().decompress(data, 1500).decode() if data else ""
    quoted = re.match(r'\{"question": ("(?:[^"\\]|\\u\w{4}|\\[^u])*)', start)
    return str(json.loads(f'{quoted[1]}"')) if quoted else ""


def budgets_in(store: Store, most: int = 1000) -> dict[str, Budget]:
    """As each deployment last had them, in whatever process."""
    names, budgets = log_of(store).scan("budgets", _LAST, "", (), most)[0], {}
    for name, data in zip(names, log_of(store).get("budgets", names), strict=True):
        with suppress(ValueError):  # a later release has written settings that we do not know
            budgets[name] = Budget(**json.loads(data or b"{}"))
    return budgets
