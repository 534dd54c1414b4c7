"""Replay traces through a simulated prompt cache, with and without fitting. No model is called."""

import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import product
from statistics import fmean, median
from typing import Any

from cachetools import LRUCache
from rich.table import Table

import ctxbudget
from ctxbudget.counting import prices
from ctxbudget.kit import scorer_for
from ctxbudget.settings import without_helpers
from ctxbudget.wire import wire_for
from ctxbudget.wire.base import CACHE_MARKS

from .cases import Request
from .traces import Traced

_LIFETIME_S = 300
_MAX_TURN = 200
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

    def bill(
        self, request: Request, api: str | None, budget: ctxbudget.Budget, now: float | None = None
    ) -> prices.Usage:
        wire = wire_for(request, api)
        tokens, items = ctxbudget.count(request, budget, api=wire.name), request.get(wire.key)
        caching = prices.caching(str(request.get("model")), budget.prices, wire.asks_for_caching(request))
        key = hash(json.dumps(_unmarked([request.get(name) for name in ("model", "tools", "system", "instructions")])))
        shared = 0
        for place, item in enumerate(items if isinstance(items, list) else ()):
            key = hash((key, json.dumps(_unmarked(item), sort_keys=True)))
            if shared == place and key in self._last_used and (now or 0) - self._last_used[key] <= _LIFETIME_S:
                shared += 1
            self._last_used[key] = now or 0
        if caching.read == 1 or tokens < caching.min_tokens:
            return prices.Usage(tokens)
        cached = (
            ctxbudget.count({**request, wire.key: request[wire.key][:shared]}, budget, api=wire.name) if shared else 0
        )
        cached = min(cached, tokens) if cached >= caching.min_tokens else 0
        return prices.Usage(tokens, 0, cached, tokens - cached)


@dataclass
class Scenario:
    """One budget and model over a whole trace."""

    name: str
    budget: ctxbudget.Budget
    model: str | None = None
    totals: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    _caches: tuple[PrefixCache, PrefixCache] = field(default_factory=lambda: (PrefixCache(), PrefixCache()))
    _parts: dict[str, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0]))
    _turns: dict[int, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    _saved: Counter[str] = field(default_factory=Counter)
    _milliseconds: list[float] = field(default_factory=list)
    _unpriced: set[str] = field(default_factory=set)

    def add(self, traced: Traced) -> Request:
        """Returns what would be sent. A request that cannot fit is charged as it came."""
        request = {**traced.request, "model": self.model} if self.model else traced.request
        start = time.perf_counter()
        try:
            fitted = ctxbudget.fit(request, self.budget, api=traced.api)
        except ctxbudget.CannotFit:
            self.totals["cannot_fit"] += 1
            fitted = ctxbudget.fit({**request, "ctxbudget": False}, self.budget, api=traced.api)
        self._milliseconds.append(1000 * (time.perf_counter() - start))
        for side, body, cache in zip(("before", "after"), (request, fitted.request), self._caches, strict=True):
            model = str(body.get("model"))
            own = self.budget.for_model(model)
            usage = cache.bill(body, traced.api, own, traced.time)
            cached, uncached = (prices.usd(model, u, own.prices) for u in (usage, prices.Usage(usage.input_tokens)))
            self._unpriced |= {model} if cached is None else set()
            self.totals[f"tokens_{side}"] += usage.input_tokens
            self.totals[f"cached_tokens_{side}"] += usage.cache_read_tokens
            self.totals[f"usd_{side}"] += cached or 0
            self.totals[f"uncached_usd_{side}"] += uncached or 0
        self._tally(request, fitted.report)
        return fitted.request

    def _tally(self, request: Request, report: ctxbudget.Report) -> None:
        items = request.get("messages") or request.get("input")
        asked = (
            [m for m in items if m.get("role") == "user" and "tool_use_id" not in str(m)[:200]]
            if isinstance(items, list)
            else [items]
        )
        turn = self._turns[min(len(asked), _MAX_TURN)]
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

        def saving(baseline: str) -> float | None:
            return 1 - totals["usd_after"] / totals[baseline] if totals[baseline] else None

        return {
            "name": self.name,
            "calls": len(times),
            "cannot_fit": 0,
            **{key: value if "usd" in key else int(value) for key, value in totals.items()},
            "saving_against_cached": saving("usd_before"),
            "saving_against_uncached": saving("uncached_usd_before"),
            "unpriced_models": sorted(self._unpriced),
            "added_ms": {"median": median(times), "mean": fmean(times), "p95": times[len(times) * 95 // 100]},
            "tokens_by_turn": [
                [turn, before / n, after / n] for turn, (n, before, after) in sorted(self._turns.items())
            ],
            "tokens_by_part": dict(self._parts),
            "tokens_saved_by": dict(self._saved.most_common()),
        }


def scenarios(deployments: dict[str, ctxbudget.Budget], ceilings: list[int], models: list[str]) -> list[Scenario]:
    """Every combination. A helper is left out, as it would call a model."""
    result = []
    for (name, budget), ceiling, model in product(deployments.items(), ceilings or [0], models or [""]):
        own = without_helpers(budget).replace(max_input_tokens=ceiling or budget.max_input_tokens, shadow=False)
        scorer_for(own).load()
        result.append(Scenario(", ".join(filter(None, (name, f"≤{ceiling:,}" * bool(ceiling), model))), own, model))
    return result


def table(results: list[dict[str, Any]]) -> Table:
    notes = {f"{model} has no price, so its cost is left out." for r in results for model in r["unpriced_models"]}
    notes |= {
        f"{r['name']}: {r['cannot_fit']} calls cannot fit, and count as they came." for r in results if r["cannot_fit"]
    }
    heads = (
        "scenario",
        "calls",
        "tokens",
        "sent",
        "$ uncached",
        "$ cached",
        "$ fitted",
        "saved vs cached",
        "vs uncached",
        "added ms",
    )
    shown = Table(*heads, caption=" ".join(["Input only.", *sorted(notes)]))
    for r in results:
        shown.add_row(
            r["name"],
            *(f"{r[key]:,}" for key in ("calls", "tokens_before", "tokens_after")),
            *(f"{r[key]:.4f}" for key in ("uncached_usd_before", "usd_before", "usd_after")),
            *(
                "" if r[key] is None else f"{r[key]:.1%}"
                for key in ("saving_against_cached", "saving_against_uncached")
            ),
            f"{r['added_ms']['median']:.1f}",
        )
    return shown
