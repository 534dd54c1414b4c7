"""Every setting, with its default."""

import difflib
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from ctxbudget.compressors.ranking import RANKERS, Ranker
from ctxbudget.compressors.ranking.vectors import MODEL

from .errors import BudgetError
from .files import read_deployments

T = TypeVar("T")

_OF_A_DEPLOYMENT = ("record", "log", "callers_may_adjust")

PRESETS: dict[str, dict[str, Any]] = {
    "concise": {"keep": 0.9, "max_results": 5, "max_turns": 6, "history": {"summary_tokens": 600}},
    "balanced": {"keep": 0.95, "max_results": None, "max_turns": None, "history": {"summary_tokens": None}},
    "detailed": {"keep": 0.99, "max_results": None, "max_turns": None, "history": {"summary_tokens": 3000}},
}


def _per_million(price: float) -> float:
    if price < 0 or 0 < price < 0.0005 or price > 5000:
        raise ValueError(f"{price} is no plausible price for a million tokens; is it for one token, or a thousand?")
    return price


def _share(keep: float) -> float:
    if not 0 <= keep <= 1:
        raise ValueError(f"{keep:g} is not a share from 0 to 1; for 95% of the needed facts, give 0.95")
    return keep


def _time_zone(name: str) -> str:
    try:
        return name if name == "UTC" else ZoneInfo(name).key
    except (KeyError, OSError, ValueError):
        raise ValueError(f"{name!r} is not a time zone such as 'Asia/Shanghai'") from None


def _tag_name(tag: str) -> str:
    if not re.fullmatch(r"[^\W\d][\w:.-]*", name := tag.removeprefix("<").removesuffix(">")):
        raise ValueError(f"{tag!r} is not the name of a tag, such as 'context'")
    return name


Price = Annotated[float, AfterValidator(_per_million)]
Weight = Annotated[float, Field(ge=0, le=10)]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True
    )


class ModelSettings(Settings):
    context_window: PositiveInt | None = None
    output_reserve: NonNegativeInt | None = None
    tokenizer: str | None = None


class WindowSettings(Settings):
    tokens: PositiveInt | None = None
    scale: PositiveFloat = 1.0


class ResultSettings(Settings):
    drop_duplicates: bool = True
    max_page_tokens: PositiveInt | None = None
    mask_numbers: bool = False
    context_tags: tuple[Annotated[str, AfterValidator(_tag_name)], ...] = ()


class ToolSettings(Settings):
    compress: Literal["auto", "always", "never"] = "auto"
    max_results: PositiveInt | None = None


class HistorySettings(Settings):
    relevant_only: bool = True
    summary_tokens: NonNegativeInt | None = None
    recall: bool = True


class RankingSettings(Settings):
    vectors: str = MODEL
    model: str | None = None
    time_limit_s: PositiveFloat = 10.0
    relevance: Weight = 1.0
    freshness: Weight = 1.0
    quality: Weight = 1.0
    prefer_domains: tuple[str, ...] = ()
    block_domains: tuple[str, ...] = ()


class HelperSettings(Settings):
    model: str
    client: Any = Field(default=None, exclude=True)
    base_url: str | None = None
    api_key_env: str | None = None
    tasks: tuple[Literal["pages", "history", "relevance", "search"], ...] = ("pages", "history", "relevance", "search")
    timeout_s: PositiveFloat = 10.0
    concurrency: PositiveInt = 4
    max_tokens: PositiveInt = 12_000

    @model_validator(mode="after")
    def _has_a_server(self) -> Self:
        if (self.client is None) == (self.base_url is None):
            raise ValueError("give either a client or a base_url")
        if self.client is not None and (not hasattr(self.client, "chat") or hasattr(self.client, "__aenter__")):
            raise ValueError("client must be a synchronous OpenAI-compatible client; it is called from worker threads")
        return self


class PriceSettings(Settings):
    input_usd_per_million_tokens: Price | None = None
    output_usd_per_million_tokens: Price | None = None
    cache_read_usd_per_million_tokens: Price | None = None
    cache_write_usd_per_million_tokens: Price | None = None
    min_cached_tokens: PositiveInt | None = None


class Limits(Settings):
    tokens_per_day: NonNegativeInt | None = None
    tokens_per_month: NonNegativeInt | None = None
    usd_per_day: Annotated[float, Field(ge=0, le=1e9)] | None = None
    usd_per_month: Annotated[float, Field(ge=0, le=1e9)] | None = None
    searches_per_day: NonNegativeInt | None = None


class SpendSettings(Settings):
    store: str | None = Field(default=None, repr=False)  # it may hold a password
    time_zone: Annotated[str, AfterValidator(_time_zone)] = "UTC"
    when_store_is_down: Literal["refuse", "allow"] = "refuse"
    default_output_tokens: NonNegativeInt = 500
    reservation_s: PositiveFloat = 600.0
    least_keep: Annotated[float, AfterValidator(_share)] = 0.8


class LogSettings(Settings):
    days: Annotated[float, Field(ge=0, le=3660)] = 30
    text_days: Annotated[float, Field(ge=0, le=3660)] = 0
    max_calls: PositiveInt | None = None


class SearchSettings(Settings):
    timeout_s: PositiveFloat = 5.0
    concurrency: PositiveInt = 4
    max_queries: PositiveInt = 3
    cache_s: Annotated[float, Field(ge=0)] = 600.0
    max_age_days: PositiveInt | None = None
    fetch_pages: PositiveInt = 3
    both_languages: bool = False
    mask_results: bool | None = None  # by default only identity and card numbers, since people search for phones
    mask_queries: bool = False
    blocked_words: tuple[str, ...] = ()
    share_cache: bool = False
    private_hosts: tuple[str, ...] = ()


class Budget(Limits):
    """What may be sent and spent. Groups are given as dicts: `Budget(history={"summary_tokens": 500})`."""

    max_input_tokens: PositiveInt | None = None
    keep: Annotated[float, AfterValidator(_share)] = 0.95
    max_results: PositiveInt | None = None
    max_turns: NonNegativeInt | None = None
    ranker: str | Ranker = "fast"
    auto_expand: bool = True
    cache_aware: bool = True
    larger_models: tuple[str, ...] = ()
    shadow: bool = False
    uncut_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    record: str | None = None
    callers_may_adjust: bool = False
    on_error: Literal["fall_back", "raise"] = "fall_back"
    deployment: str = "default"
    model: ModelSettings = Field(default_factory=ModelSettings)
    window: WindowSettings = Field(default_factory=WindowSettings)
    results: ResultSettings = Field(default_factory=ResultSettings)
    history: HistorySettings = Field(default_factory=HistorySettings)
    ranking: RankingSettings = Field(default_factory=RankingSettings)
    helper: HelperSettings | None = None
    prices: PriceSettings = Field(default_factory=PriceSettings)
    per_user: Limits = Field(default_factory=Limits)
    spend: SpendSettings = Field(default_factory=SpendSettings)
    log: LogSettings = Field(default_factory=LogSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    tools: dict[str, ToolSettings] = {}  # by name or pattern
    models: dict[str, dict[str, Any]] = {}  # the same, each with changes to this budget

    @model_validator(mode="before")
    @classmethod
    def _expand_preset(cls, fields: Any) -> Any:
        return _with_preset(fields) if isinstance(fields, Mapping) else fields

    @field_validator("ranker", mode="before")
    @classmethod
    def _known_ranker(cls, ranker: object) -> object:
        if not (ranker in RANKERS if isinstance(ranker, str) else isinstance(ranker, Ranker)):
            raise ValueError(f"use {', '.join(map(repr, RANKERS))}, or an object with score(question, passages)")
        return ranker

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        try:
            self.variants()
        except BudgetError as error:
            raise ValueError(str(error)) from None
        return self

    def replace(self, **changes: Any) -> Self:
        """A copy with these settings changed. In a group, the keys that are not named keep their values."""
        return self._changed(changes, "settings")

    def overridden(self, changes: Mapping[str, Any], place: str) -> Self:
        """The same for one model or one call, neither of which may change what the deployment spends."""
        if fixed := changes.keys() & {*Limits.model_fields, "per_user", "spend", "deployment", *_OF_A_DEPLOYMENT}:
            raise BudgetError(f"{place}: {min(fixed)} can only be set for a whole deployment")
        return self._changed(changes, place)

    def for_model(self, model: str) -> Self:
        changes = _closest(self.models, model)
        return self if changes is None else self._with_model_entry(changes, "models")

    def for_larger_models(self) -> Self:
        """The window, tokenizer and prices that were given for one model say nothing of another."""
        return self.replace(larger_models=(), model={"context_window": None, "tokenizer": None}, prices=PriceSettings())

    def variants(self) -> list[Self]:
        """This budget, and what it becomes for each entry of `models`."""
        return [
            self,
            *(self._with_model_entry(changes, f"models.{pattern}") for pattern, changes in self.models.items()),
        ]

    def for_tool(self, name: str) -> ToolSettings:
        return _closest(self.tools, name) or ToolSettings()

    def _with_model_entry(self, changes: Mapping[str, Any], place: str) -> Self:
        return self.model_copy(update={"models": {}}).overridden(changes, place)

    def _changed(self, changes: Mapping[str, Any], place: str) -> Self:
        try:
            return self.model_validate(_merged(dict(self), _with_preset(changes)))
        except ValueError as error:
            raise BudgetError(f"{place}: {explain(error, Budget)}") from None

    @classmethod
    def from_file(cls, path: str | Path | None, deployment: str = "default") -> Self:
        """The table `[deployments.NAME]` of a TOML file over `[deployments.default]`, each under its own variables."""
        budgets = cls.all_from_file(path)
        if deployment not in budgets:
            raise BudgetError(f"{path or 'without a file'}: no deployment {deployment!r}; it has {', '.join(budgets)}")
        return budgets[deployment]

    @classmethod
    def all_from_file(cls, path: str | Path | None) -> dict[str, Self]:
        budgets = {}
        for name, layers in read_deployments(path).items():
            budgets[name] = cls(deployment=name)
            for place, changes in layers:
                if "deployment" in changes:
                    raise BudgetError(f"{place}: a deployment takes its name from its table, so it cannot be set")
                budgets[name] = budgets[name]._changed(changes, place)
        return budgets


def _closest(table: Mapping[str, T], name: str) -> T | None:
    """The entry whose pattern spells out the most of `name`; of equals, the last."""
    matches = [pattern for pattern in reversed(list(table)) if fnmatchcase(name, pattern)]
    return table[max(matches, key=lambda pattern: len(pattern.replace("*", "")))] if matches else None


def _merged(fields: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Groups and tables merge key by key."""
    result = dict(fields)
    for key, value in changes.items():
        old = result.get(key)
        merges = isinstance(old, Settings | Mapping) and isinstance(value, Mapping)
        result[key] = _merged(dict(old or {}), value) if merges else value
    return result


def _with_preset(changes: Mapping[str, Any]) -> Mapping[str, Any]:
    if "preset" not in changes:
        return changes
    if not isinstance(name := changes["preset"], str) or name not in PRESETS:
        raise ValueError(f"preset: use {', '.join(map(repr, PRESETS))}, not {name!r}")
    return _merged(PRESETS[name], {key: value for key, value in changes.items() if key != "preset"})


def _keys(group: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in group.model_fields.items():
        yield prefix + name
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Settings):
                yield from _keys(inner, f"{name}.")


def explain(error: ValueError, group: type[Settings]) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    problem = next((p for p in error.errors() if p["type"] == "extra_forbidden"), error.errors()[0])
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] != "extra_forbidden":
        return f"{key}: {problem['msg'].removeprefix('Value error, ')}".removeprefix(": ")
    valid = [*_keys(group), "preset"]
    if problem["loc"][0] == "tools":
        valid = [f"tools.{problem['loc'][1]}.{name}" for name in ToolSettings.model_fields]
    inside = [name for name in valid if name.endswith(f".{key}")]
    return f"unknown key {key!r}; did you mean {(inside or difflib.get_close_matches(key, valid, 1, 0))[0]!r}?"


def without_helpers(budget: Budget) -> Budget:
    """One that calls no model, whichever entry of `models` applies."""
    return budget.replace(
        helper=None, models={name: {**changes, "helper": None} for name, changes in budget.models.items()}
    )
