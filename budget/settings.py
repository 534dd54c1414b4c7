"""Every setting, with its default."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt, ValidationError, field_validator

from ctxbudget.compressors.ranking import RANKERS, Ranker
from ctxbudget.compressors.ranking.vectors import MODEL

from .errors import BudgetError
from .files import read_text


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)


class ModelSettings(_Settings):
    context_window: PositiveInt | None = None
    output_reserve: NonNegativeInt | None = None
    tokenizer: str | None = None


class WindowSettings(_Settings):
    tokens: PositiveInt | None = None
    scale: float = Field(default=1.0, gt=0)


class ResultSettings(_Settings):
    drop_duplicates: bool = True
    max_page_tokens: PositiveInt | None = None
    always_compress: tuple[str, ...] = ()
    never_touch: tuple[str, ...] = ()


class HistorySettings(_Settings):
    relevant_only: bool = True
    summary_tokens: NonNegativeInt = 250
    recall: bool = True


class RankingSettings(_Settings):
    vectors: str = MODEL
    model: str | None = None
    time_limit_s: float = Field(default=10.0, gt=0)
    relevance: float = Field(default=1.0, ge=0, le=10)
    freshness: float = Field(default=1.0, ge=0, le=10)
    quality: float = Field(default=1.0, ge=0, le=10)
    prefer_domains: tuple[str, ...] = ()
    block_domains: tuple[str, ...] = ()


class Budget(_Settings):
    """What may be sent. Groups are given as dicts: `Budget(history={"summary_tokens": 500})`."""

    max_input_tokens: PositiveInt | None = None
    max_results: PositiveInt = 8
    max_turns: NonNegativeInt = 10
    ranker: str | Ranker = "fast"
    shadow: bool = False
    model: ModelSettings = ModelSettings()
    window: WindowSettings = WindowSettings()
    results: ResultSettings = ResultSettings()
    history: HistorySettings = HistorySettings()
    ranking: RankingSettings = RankingSettings()

    @field_validator("ranker", mode="before")
    @classmethod
    def _known_ranker(cls, ranker: object) -> object:
        if not (ranker in RANKERS if isinstance(ranker, str) else isinstance(ranker, Ranker)):
            raise ValueError(f"use {', '.join(map(repr, RANKERS))}, or an object with score(question, passages)")
        return ranker

    def replace(self, **changes: Any) -> Self:
        """A copy with these settings changed. In a group, the keys that are not named keep their values."""
        return self._changed(changes, "settings")

    def _changed(self, changes: Mapping[str, Any], place: str) -> Self:
        fields = dict(self)
        for key, value in changes.items():
            group = fields.get(key)
            fields[key] = (
                {**dict(group), **value} if isinstance(group, _Settings) and isinstance(value, Mapping) else value
            )
        try:
            return self.model_validate(fields)
        except ValidationError as error:
            raise BudgetError(f"{place}: {_explain(error)}") from None

    @classmethod
    def from_file(cls, path: str | Path, deployment: str = "default") -> Self:
        """The table `[deployments.NAME]` of a TOML file, over `[deployments.default]`."""
        try:
            document = tomllib.loads(read_text(path))
        except tomllib.TOMLDecodeError as error:
            raise BudgetError(f"{path}: not valid TOML: {error}") from None
        tables = document.pop("deployments", {})
        if document or not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            stray = f" (found {next(iter(document))!r})" if document else ""
            raise BudgetError(f"{path}: settings belong in tables named [deployments.NAME]{stray}")
        if deployment not in {"default", *tables}:
            raise BudgetError(f"{path}: no deployment {deployment!r}; it has {', '.join(tables) or 'none'}")
        default = cls()._changed(tables.get("default", {}), f"{path}: deployments.default")
        budgets = {name: default._changed(table, f"{path}: deployments.{name}") for name, table in tables.items()}
        return budgets.get(deployment, default)


def _explain(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg']}"
    valid = list(Budget.model_fields)
    valid += [f"{name}.{inner}" for name, group in Budget() if isinstance(group, _Settings) for inner, _ in group]
    inside = [name for name in valid if name.endswith(f".{key}")]
    return f"unknown key {key!r}; did you mean {(inside or difflib.get_close_matches(key, valid, 1, 0))[0]!r}?"
