"""Read text and configuration files as people save them."""

import contextlib
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from ctxbudget.compressors import decoding

from .errors import BudgetError

_PREFIX = "CTXBUDGET__"


def decode(data: bytes, name: str) -> str:
    try:
        return decoding.decode(data, strict=True)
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


def read_deployments(path: str | Path | None) -> dict[str, list[tuple[str, dict[str, Any]]]]:
    """For each deployment, its layers of settings from the weakest up, each with the place that it came from."""
    tables = parse_config(read_text(path), path).get("deployments", {}) if path else {}
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise BudgetError(f"{path}: settings belong in tables named [deployments.NAME]")
    names = {name: re.sub(r"\W", "_", name.upper()) for name in ("default", *tables)}
    variables = sorted(key for key in os.environ if key.startswith(_PREFIX))
    for key in variables:
        owner, _, setting = key.removeprefix(_PREFIX).partition("__")
        if owner not in names.values() or not setting:
            raise BudgetError(f"{key}: the form is {_PREFIX}DEPLOYMENT__KEY, for one of {', '.join(names.values())}")

    def layers(name: str) -> list[tuple[str, dict[str, Any]]]:
        own = [(key, _setting(key)) for key in variables if key.startswith(f"{_PREFIX}{names[name]}__")]
        return [(f"{path}: deployments.{name}", tables.get(name, {})), *own]

    return {name: layers("default") + (layers(name) if name != "default" else []) for name in names}


def _setting(variable: str) -> dict[str, Any]:
    """CTXBUDGET__FREE__HISTORY__RECALL=false as {"history": {"recall": False}}."""
    value: Any = os.environ[variable]
    with contextlib.suppress(ValueError):
        value = json.loads(value)
    for key in reversed(variable.lower().split("__")[2:]):
        value = {key: value}
    return dict(value)
