"""From whatever a backend returned to the results that are worth showing."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, is_dataclass, replace
from datetime import date
from typing import Any

import numpy as np

from ctxbudget.compressors.masking import masked
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Scorer, signals
from ctxbudget.compressors.replies import Origin, find_replies
from ctxbudget.compressors.sources import Source, drop_duplicates, in_domains

from ..settings import Budget

_WEAK_MATCH = 0.15
_STALE_DAYS = 730  # for a question about the present, when newer results are at hand
_KEPT_WHEN_WEAK = 3


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    return list(value) if hasattr(value, "__iter__") else getattr(value, "__dict__", None) or str(value)


def read(reply: Any, url: str = "") -> tuple[Source, ...]:
    """Takes text, bytes, data, an SDK's objects, or an HTTP response."""
    if hasattr(reply, "raise_for_status"):
        reply.raise_for_status()
        reply = reply.text
    if isinstance(reply, bytes):
        reply = reply.decode(errors="replace")
    text = reply if isinstance(reply, str) else json.dumps(reply or [], ensure_ascii=False, default=_plain)
    is_data = bool(re.match(r'\s*(?:\{|\[\s*[]{"[])', text))
    found = find_replies(text, Origin("search" if is_data else "declared", url))
    found = tuple(own for own in found if not (is_data and own.form == "page"))
    if not found and isinstance(reply, dict) and reply.get("error"):
        raise RuntimeError(str(reply["error"]))
    return tuple(source for own in found for source in own.sources)


def allowed(
    sources: Sequence[Source], question: Question, budget: Budget, accept: Callable[[Source], bool] | None
) -> list[Source]:
    words = [word.casefold() for word in budget.search.blocked_words]
    kept = [
        masked(source) if budget.search.mask_results else source
        for source in sources
        if not in_domains(source.url, budget.ranking.block_domains)
        and not any(word in f"{source.title}\n{source.text}".casefold() for word in words)
        and (accept is None or accept(source))
    ]
    ages = [signals.age_in_days(source, date.today().toordinal()) for source in kept]
    has_newer = question.about_present and any(age is not None and age <= _STALE_DAYS for age in ages)
    most = budget.search.max_age_days or (_STALE_DAYS if has_newer else None)
    fresh = [source for source, age in zip(kept, ages, strict=True) if most is None or age is None or age <= most]
    return [source for source in drop_duplicates([[replace(source, number="") for source in fresh]])[0] if source]


def best(sources: Sequence[Source], question: Question, scorer: Scorer, most: int) -> tuple[list[Source], bool]:
    """The best first, and whether they look relevant.

    The queries take turns, so that each side of a comparison has a place.
    """
    if not sources:
        return [], False
    asks = [question] if len(question.queries) < 2 else [Question(query, (query,)) for query in question.queries]
    rankings = [scorer.rank(ask, sources) for ask in asks]
    relevant = not all(ranking.looks_irrelevant for ranking in rankings)
    orders = [np.argsort(-np.bincount(r.source, r.value, len(sources)), kind="stable").tolist() for r in rankings]
    order = dict.fromkeys(i for places in zip(*orders, strict=True) for i in places)
    strong = [i for i in order if not relevant or any(ranking.match[i] >= _WEAK_MATCH for ranking in rankings)]
    return [sources[i] for i in strong[: most if relevant else min(most, _KEPT_WHEN_WEAK)]], relevant
