"""Read text and configuration files as people save them."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from ctxbudget.compressors import decoding
from ctxbudget.compressors.cache import Lock

from .errors import BudgetError

_PREFIX = "CTXBUDGET__"
_END_MARK = "# end"
# Without these, more is sent, spent or shown. One client key is not among them, since revoking it must never wait.
_SAFEGUARD = re.compile(
    r"deployments\..*\.(?:\w+_per_(?:day|month)|max_input_tokens|store|mask_\w+|block\w+|context_tags|compress)"
    r"|proxy\.(?:keys|pass_through|\w*upstream\w*)"
)

_last_read: LRUCache[str, str] = LRUCache(64)  # the text of each file, for a program that reads it before every call
_lock = Lock()


def decode(data: bytes, name: str) -> str:
    try:
        return decoding.decode_file(data)
    except decoding.AmbiguousEncoding:
        raise BudgetError(
            f"{name}: its encoding is ambiguous, as it could be GBK or another such as Windows-1252; save it as UTF-8"
        ) from None
    except UnicodeDecodeError:
        raise BudgetError(f"{name}: not UTF-8, UTF-16 or GBK text; save it as UTF-8") from None


def read_text(path: str | Path) -> str:
    try:
        return decode(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise BudgetError(f"{path}: {error.strerror}") from None


def parse_config(text: str, path: str | Path | None) -> dict[str, Any]:
    try:
        document = tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise BudgetError(f"{path}: not valid TOML: {error}") from None
    if stray := document.keys() - {"deployments", "proxy"}:
        raise BudgetError(
            f"{path}: settings belong in tables named [deployments.NAME] or [proxy] (found {min(stray)!r})"
        )
    return document


def check_whole(old: str, new: str, path: str | Path | None) -> None:
    """A file that was emptied, or written only in part, is valid TOML too. It shows by having lost its last setting."""
    before, after = ([line.strip() for line in text.splitlines() if line.strip()] for text in (old, new))
    last = next((line for line in reversed(before) if not line.startswith("#")), "")
    if after[-1:] == [_END_MARK] or after.count(last) >= before.count(last):
        return
    kept = set(_names(parse_config(new, path)))
    for name in _names(parse_config(old, path)):
        if name not in kept and _SAFEGUARD.fullmatch(name):
            raise BudgetError(
                f"{path}: it has lost its last setting and {name}, as if it were cut short; "
                f"if that is meant, restart, or end the file with the line '{_END_MARK}'"
            )


def _names(table: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """The dotted name of each setting, and of each table that holds any."""
    for key, value in table.items():
        if value != {}:
            yield prefix + key
        if isinstance(value, dict):
            yield from _names(value, f"{prefix}{key}.")


def _read_whole(path: str | Path) -> dict[str, Any]:
    place, text = os.path.abspath(path), read_text(path)
    if not (document := parse_config(text, path)) and text.strip().splitlines()[-1:] != [_END_MARK]:
        raise BudgetError(f"{path}: it has no settings; if that is meant, end it with the line '{_END_MARK}'")
    with _lock:
        old, names = _last_read.get(place, ""), list(_names(document))
        if list(_names(parse_config(old, path)))[: len(names)] == names:  # it was not written anew
            check_whole(old, text, path)
        _last_read[place] = text
    return document


def read_deployments(path: str | Path | None) -> dict[str, list[tuple[str, dict[str, Any]]]]:
    """For each deployment, its layers of settings from the weakest up, each with the place that it came from."""
    tables = _read_whole(path).get("deployments", {}) if path else {}
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise BudgetError(f"{path}: settings belong in tables named [deployments.NAME]")
    names = {name: re.sub(r"\W", "_", name.upper()) for name in ("default", *tables)}
    variables = sorted(key for key in os.environ if key.startswith(_PREFIX))
    for key in variables:
        owner, _, setting = key.removeprefix(_PREFIX).partition("__")
        if owner not in names.values() or not setting:
            raise BudgetError(f"{key}: the form is {_PREFIX}DEPLOYMENT__KEY, for one of {', '.join(names.values())}")

    def layers(name: str) -> list[tuple[str, dict[str, Any]]]:
        of_environment = [(key, _setting(key)) for key in variables if key.startswith(f"{_PREFIX}{names[name]}__")]
        return [(f"{path}: deployments.{name}", tables.get(name, {})), *of_environment]

    return {name: layers("default") + (layers(name) if name != "default" else []) for name in names}


def _setting(variable: str) -> dict[str, Any]:
    """CTXBUDGET__FREE__HISTORY__RECALL=false as {"history": {"recall": False}}."""
    value: Any = os.environ[variable]
    with contextlib.suppress(ValueError):
        value = json.loads(value)
    for key in reversed(variable.lower().split("__")[2:]):
        value = {key: value}
    return dict(value)
