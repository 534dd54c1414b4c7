"""Put advice into a file of deployments, with its other settings, its comments and its layout kept."""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit

from ctxbudget import Budget, BudgetError
from ctxbudget.files import read_text


def table(config: Path | None, deployment: str, changes: Mapping[str, Any]) -> str:
    """The deployment's whole table, to stand in the place of the one that the file has."""
    settings = _merged(config, {deployment: changes})["deployments"][deployment].unwrap()
    # A store's URL may hold a password, which stays where it is for those who use --apply.
    if "@" in str(settings.get("spend", {}).get("store")):
        settings["spend"]["store"] = "(as before)"
    return tomlkit.dumps({"deployments": {deployment: settings}})


def apply(config: Path, advice: Sequence[Mapping[str, Any]]) -> str:
    """A proxy that follows the file sees either the old one or the new."""
    tips = [tip for tip in advice if tip["toml"]]
    if len(changes := {tip["deployment"]: tip["changes"] for tip in tips}) < len(tips):
        raise BudgetError("--apply takes one ceiling and one model at most, so that each deployment has one advice")
    if not changes:
        return f"There is no advice, so {config} is as it was."
    real = config.resolve()
    new = real.with_name(f"{real.name}.{os.getpid()}.new")
    try:
        shutil.copy(real, new)  # for its permissions
        new.write_text(tomlkit.dumps(_merged(config, changes)), encoding="utf-8", newline="")
        Budget.all_from_file(new)
        new.replace(real)
    finally:
        new.unlink(missing_ok=True)
    return f"Changed {', '.join(changes)} in {config}."


def _merged(config: Path | None, changes: Mapping[str, Mapping[str, Any]]) -> Any:
    document = tomlkit.parse(read_text(config) if config else "")
    _update(document, {"deployments": changes})
    return document


def _update(settings: Any, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        if isinstance(value, Mapping) and key in settings:
            _update(settings[key], value)
        else:
            settings[key] = value
