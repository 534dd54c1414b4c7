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

_FAILURE = re.compile(
    r'^\W*(?:error|exception|错误)\b|"error": ?(?:["{][^"}]|"\w|\{"|true)|"(?:code|status)": ?"?[45]\d\d\b', re.I
)
_WEAK_MATCH = 0.15
_STALE_DAYS = 730  # for a question about the present, when a newer result is as relevant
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
    is_bare = not found or (len(text) < 300 and not any(source.url for own in found for source in own.sources))
    if is_bare and _FAILURE.search(text[:2000]):
        raise RuntimeError(text[:200])
    return tuple(source for own in found for source in own.sources)


def allowed(sources: Sequence[Source], budget: Budget, accept: Callable[[Source], bool] | None) -> list[Source]:
    words = "|".join(
        rf"(?<![a-z]){re.escape(w)}(?![a-z])" if w.isascii() else re.escape(w) for w in budget.search.blocked_words if w
    )
    kept = [
        masked(source) if budget.search.mask_results else source
        for source in sources
        if not in_domains(source.url, budget.ranking.block_domains)
        and not (words and re.search(words, f"{source.title}\n{source.text}", re.I))
        and (accept is None or accept(source))
    ]
    fresh = [replace(s, number="") for s in kept if not _is_older(s, budget.search.max_age_days)]
    return [source for source in drop_duplicates([fresh])[0] if source]


def _is_older(source: Source, days: int | None) -> bool:
    return days is not None and (signals.age_in_days(source, date.today().toordinal()) or 0) > days


def best(sources: Sequence[Source], question: Question, scorer: Scorer, most: int) -> tuple[list[Source], list[str]]:
    """The best first, and the queries that none of them answers. Queries take turns, so that each side has a place."""
    if not sources:
        return [], list(question.queries)
    asks = [question] if len(question.queries) < 2 else [Question(query, (query,)) for query in question.queries]
    rankings = [scorer.rank(ask, sources) for ask in asks]
    everything = " ".join(f"{source.title} {source.text}" for source in sources).casefold()
    # The sides of a comparison share most of their words, so a side is missing if its own first word is.
    missing = [
        query
        for query, ranking in zip(question.queries, rankings, strict=False)
        if ranking.looks_irrelevant or (len(asks) > 1 and _is_absent(query, question.queries, everything))
    ]
    orders = [np.argsort(-np.bincount(r.source, r.value, len(sources)), kind="stable").tolist() for r in rankings]
    order = list(dict.fromkeys(i for places in zip(*orders, strict=True) for i in places))
    if all(ranking.looks_irrelevant for ranking in rankings):
        return [sources[i] for i in order[: min(most, _KEPT_WHEN_WEAK)]], missing
    match = np.max([ranking.match for ranking in rankings], axis=0)
    stale = [question.about_present and _is_older(source, _STALE_DAYS) for source in sources]
    newer = max((match[i] for i in order if not stale[i] and sources[i].date), default=0)
    return [sources[i] for i in order if match[i] >= _WEAK_MATCH and not (stale[i] and newer >= match[i])][
        :most
    ], missing


def _is_absent(query: str, queries: Sequence[str], text: str) -> bool:
    words = query.casefold().split()
    is_side = all(other.casefold().split()[-1] == words[-1] for other in queries) and len(words) > 1
    return is_side and words[0] not in text
