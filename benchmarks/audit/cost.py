"""Replay traces through a simulated prompt cache, with and without fitting. No model is called."""

import json
import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import MutableSequence, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from statistics import fmean, median
from typing import Any

from cachetools import LRUCache

import ctxbudget
from ctxbudget.counting.prices import Tariff, Usage
from ctxbudget.fitting import fit_reading
from ctxbudget.kit import scorer_for
from ctxbudget.plan.labels import label
from ctxbudget.plan.record import Record
from ctxbudget.reading import Reading, read
from ctxbudget.settings import without_helpers
from ctxbudget.wire import wire_for
from ctxbudget.wire.base import CACHE_MARKS

from ..cases import Request
from .traces import PROMPT_KEYS, Traced

_LIFETIME_S = 300
_MAX_TURN = 200
_LEAST_DAYS = 1 / 24  # a shorter recording says nothing of a month
_SOURCE_STRATEGIES = {"a duplicate": "duplicates", "not in the top": "top N", "its domain": "blocked domains"}
_STRATEGIES = {
    "compressed": "page summaries",
    "summarised": "turn summaries",
    "shortened": "shortened turns",
    "evicted": "eviction",
    "recalled": "recall",
    "cut": "cuts at the ceiling",
    "dropped": "cuts at the ceiling",
}


def _unmarked(value: Any) -> Any:
    """Moving a cache mark does not change the prefix."""
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key not in CACHE_MARKS}
    return [_unmarked(item) for item in value] if isinstance(value, list) else value


class PrefixCache:
    """Serves the longest run of whole messages that an earlier request began with."""

    def __init__(self) -> None:
        self._last_used: LRUCache[int, float] = LRUCache(500_000)

    def bill(self, request: Request, api: str | None, budget: ctxbudget.Budget, now: float | None = None) -> Usage:
        wire = wire_for(request, api)
        tokens, items = ctxbudget.count(request, budget, api=wire.name), request.get(wire.key)
        caching = Tariff(str(request.get("model")), budget.prices).caching(wire.asks_for_caching(request))
        key = hash(json.dumps(_unmarked([request.get(name) for name in ("model", "tools", *PROMPT_KEYS)])))
        shared = 0
        for place, item in enumerate(items if isinstance(items, list) else ()):
            key = hash((key, json.dumps(_unmarked(item), sort_keys=True)))
            if shared == place and key in self._last_used and (now or 0) - self._last_used[key] <= _LIFETIME_S:
                shared += 1
            self._last_used[key] = now or 0
        if caching.read == 1 or tokens < caching.min_tokens:
            return Usage(tokens)
        cached = (
            ctxbudget.count({**request, wire.key: request[wire.key][:shared]}, budget, api=wire.name) if shared else 0
        )
        cached = min(cached, tokens) if cached >= caching.min_tokens else 0
        return Usage(tokens, 0, cached, tokens - cached)


@dataclass(frozen=True)
class Replayed:
    request: Request  # as it would be sent
    report: ctxbudget.Report
    reading: Reading
    record: Record
    fits: bool
    usd: tuple[float, float]  # before and after, with the cache


@dataclass
class Scenario:
    """One budget and model over a whole trace."""

    name: str
    budget: ctxbudget.Budget
    model: str | None = None
    family: str = ""  # the name of all that differ from it only in `keep`
    is_own_only: bool = False  # it takes only the calls that were recorded for its deployment
    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    _caches: tuple[PrefixCache, PrefixCache] = field(default_factory=lambda: (PrefixCache(), PrefixCache()))
    _parts: dict[str, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    _turns: dict[int, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    _saved: Counter[str] = field(default_factory=Counter)
    _milliseconds: MutableSequence[float] = field(default_factory=lambda: array("f"))
    _unpriced: set[str] = field(default_factory=set)
    _times: tuple[float, float] = (math.inf, -math.inf)  # of the first call and the last

    def takes(self, traced: Traced) -> bool:
        return not self.is_own_only or traced.deployment == self.budget.deployment

    def add(self, traced: Traced) -> Replayed:
        """A request that cannot fit is charged as it came."""
        request = {**traced.request, "model": self.model} if self.model else traced.request
        start, fits = time.perf_counter(), True
        reading = read(request, self.budget, traced.api)
        try:
            fitted, record = fit_reading(reading)
        except ctxbudget.CannotFit:
            self.totals["cannot_fit"] += 1
            (fitted, record), fits = fit_reading(replace(reading, is_bypassed=True)), False
            record = replace(record, sources=label(reading.conversation, reading.target.kit))
        self._milliseconds.append(1000 * (time.perf_counter() - start))
        bills = []
        for side, body, cache in zip(("before", "after"), (request, fitted.request), self._caches, strict=True):
            model = str(body.get("model"))
            budget = self.budget.for_model(model)
            usage = cache.bill(body, traced.api, budget, traced.time)
            cached, uncached = map(Tariff(model, budget.prices).usd, (usage, Usage(usage.input_tokens)))
            bills.append(cached or 0)
            self._unpriced |= {model} if cached is None else set()
            self.totals[f"tokens_{side}"] += usage.input_tokens
            self.totals[f"cached_tokens_{side}"] += usage.cache_read_tokens
            self.totals[f"usd_{side}"] += cached or 0
            self.totals[f"uncached_usd_{side}"] += uncached or 0
        if traced.time is not None:
            self._times = min(self._times[0], traced.time), max(self._times[1], traced.time)
        self._tally(record.sources.turn.number, fitted.report)
        return Replayed(fitted.request, fitted.report, reading, record, fits, (bills[0], bills[1]))

    def _tally(self, turn_number: int, report: ctxbudget.Report) -> None:
        turn = self._turns[min(turn_number, _MAX_TURN)]
        turn[:] = turn[0] + 1, turn[1] + report.tokens_before, turn[2] + report.tokens_after
        for name, part in report.parts.items():
            self._parts[name][0] += part.tokens_before
            self._parts[name][1] += part.tokens_after
        for decision in report.decisions:
            if decision.action in _STRATEGIES:
                self._saved[_STRATEGIES[decision.action]] += decision.tokens_before - decision.tokens_after
        compressed = {decision.first for decision in report.decisions if decision.action == "compressed"}
        for source in report.sources:
            for reason, strategy in _SOURCE_STRATEGIES.items():
                if source.reason.startswith(reason) and source.message in compressed:
                    self._saved[strategy] += source.tokens_before
                    self._saved["page summaries"] -= source.tokens_before

    def result(self) -> dict[str, Any]:
        totals, times = self.totals, sorted(self._milliseconds)
        days = (self._times[1] - self._times[0]) / 86_400 * len(times) / max(1, len(times) - 1)

        def saving(baseline: str) -> float | None:
            return 1 - totals["usd_after"] / totals[baseline] if totals[baseline] else None

        return {
            "name": self.name,
            "deployment": self.budget.deployment,
            "keep": self.budget.keep,
            "max_input_tokens": self.budget.max_input_tokens,
            "calls": len(times),
            "cannot_fit": 0,
            **{key: value if "usd" in key else int(value) for key, value in totals.items()},
            "saving_against_cached": saving("usd_before"),
            "saving_against_uncached": saving("uncached_usd_before"),
            "days": days if days >= _LEAST_DAYS else None,
            "usd_saved_a_month": (totals["usd_before"] - totals["usd_after"]) * 30 / days
            if days >= _LEAST_DAYS
            else None,
            "unpriced_models": sorted(self._unpriced),
            "added_ms": {"median": median(times), "mean": fmean(times), "p95": times[len(times) * 95 // 100]},
            "tokens_by_turn": [
                [turn, before / n, after / n] for turn, (n, before, after) in sorted(self._turns.items())
            ],
            "tokens_by_part": dict(self._parts),
            "tokens_saved_by": dict(self._saved.most_common()),
        }


def scenarios(
    deployments: dict[str, ctxbudget.Budget],
    ceilings: Sequence[int],
    models: Sequence[str],
    keeps: Sequence[float] = (),
) -> list[Scenario]:
    """Every combination. A helper is left out, as it would call a model."""
    result = []
    each_ceiling: Sequence[int | None] = ceilings or [None]
    each_keep: Sequence[float | None] = keeps or [None]
    for (name, budget), ceiling, model, keep in product(deployments.items(), each_ceiling, models or [""], each_keep):
        given = {key: value for key, value in {"max_input_tokens": ceiling, "keep": keep}.items() if value is not None}
        entries = {pattern: {**entry, **given} for pattern, entry in budget.models.items()}  # or an entry would win
        tried = without_helpers(budget.replace(**given, models=entries, shadow=False))
        scorer_for(tried).load()
        family = ", ".join(filter(None, (name, f"≤{ceiling:,}" if ceiling else "", model)))
        result.append(Scenario(family if keep is None else f"{family}, keep {keep:g}", tried, model, family))
    return result
