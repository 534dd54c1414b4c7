"""Read the values of a request, with errors that name their place, and those of a reply, which never raise."""

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel

from ..errors import InvalidRequest

T = TypeVar("T")
Path = tuple[str | int, ...]
Json = dict[str, Any]

CONTROL_KEY = "ctxbudget"  # in a request or a message: meant for us, and never sent on
MAX_DEPTH = 100
MAX_MESSAGES = 50_000
MAX_CHARS = 64_000_000

_LISTS = ("messages", "input", "contents")
_CHARS_A_VALUE = 8
_KINDS = {str: "a string", list: "a list", dict: "an object", int: "a whole number"}


def checked_copy(request: object) -> Json:
    """A deep copy made of dicts and lists, whatever SDK objects the original held."""
    if not isinstance(request, Mapping):
        raise InvalidRequest(f"the request must be an object with a model and messages, not {type(request).__name__}")
    for key in _LISTS:
        if isinstance(items := request.get(key), list | tuple) and len(items) > MAX_MESSAGES:
            raise InvalidRequest(f"{key} has {len(items):,} items, and the limit is {MAX_MESSAGES:,}")
    result: Json = _plain(request, 0, [MAX_CHARS])
    return result


def copied(request: Json) -> Json:
    """A deep copy of one that has been checked."""
    result: Json = _plain(request, 0, [2 * MAX_CHARS])
    return result


def without_controls(request: Json) -> Json:
    """A shallow copy without the keys that were meant for us, in a batch's requests too."""

    def strip(item: Any) -> Any:
        if not isinstance(item, dict):
            return item
        inner = {"params": without_controls(item["params"])} if isinstance(item.get("params"), dict) else {}
        return {key: value for key, value in item.items() if key != CONTROL_KEY} | inner

    lists = {key: list(map(strip, request[key])) for key in (*_LISTS, "requests") if isinstance(request.get(key), list)}
    return {**strip(request), **lists}


def _plain(value: Any, depth: int, room: list[int]) -> Any:
    room[0] -= len(value) if isinstance(value, str) else _CHARS_A_VALUE
    if room[0] < 0:
        raise InvalidRequest(f"the request is larger than the limit of {MAX_CHARS:,} characters")
    if value is None or isinstance(value, str | int | float):
        return value
    if depth > MAX_DEPTH:
        raise InvalidRequest(f"the request is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1, room) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1, room) for item in value]
    if isinstance(value, BaseModel):
        local = getattr(value, "__api_exclude__", None)  # what an SDK adds on parsing, and would not send
        return _plain(value.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=local), depth, room)
    return value


def place(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def expect(value: object, kind: type[T], path: Path) -> T:
    if not isinstance(value, kind):
        found = "missing" if value is None else _KINDS.get(type(value), type(value).__name__)
        raise InvalidRequest(f"{place(path)} must be {_KINDS[kind]}, but is {found}")
    return value


def objects(value: object, path: Path) -> Iterator[tuple[Path, Json]]:
    """The objects in an optional list, each with its place."""
    for index, item in enumerate([] if value is None else expect(value, list, path)):
        yield (*path, index), expect(item, dict, (*path, index))


def is_pinned(item: Json, path: Path) -> bool:
    if item.get(CONTROL_KEY) not in (None, "pin"):
        raise InvalidRequest(f'{place((*path, CONTROL_KEY))} can only be "pin"')
    return CONTROL_KEY in item and item[CONTROL_KEY] == "pin"


def output_limit(holder: Json, *keys: str) -> int | None:
    """The largest of these, since servers differ in which they obey. Some take -1 for no limit."""
    return max((n for key in keys if (n := whole_number(holder, key)) and n > 0), default=None)


def whole_number(holder: Json, key: str) -> int | None:
    """However it is spelt. Lenient servers take "128" and 128.0, and some take a key in any case."""
    given = [value for name, value in holder.items() if str(name).lower() == key.lower() and value is not None]
    try:
        return max((int(float(value)) for value in given), default=None)
    except (TypeError, ValueError, OverflowError):
        raise InvalidRequest(f"{key} must be a whole number") from None


def at(value: object, *keys: str) -> Any:
    """What stands under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def dicts(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def amount(holder: object, *keys: str) -> int:
    """The first of these that is a count above 0, or else 0."""
    values = (at(holder, key) for key in keys)
    return next((int(min(value, 10**10)) for value in values if isinstance(value, int | float) and value > 0), 0)
