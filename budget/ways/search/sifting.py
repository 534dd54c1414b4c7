"""From whatever a backend returned to the results that are worth showing."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date
from typing import Any

import numpy as np

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Scorer, signals
from ctxbudget.compressors.reading import Screen, mark_duplicates
from ctxbudget.compressors.reading.given import as_text, read_reply
from ctxbudget.settings import Budget

_FAILURE = re.compile(
    r'^\W*(?:error|exception|错误)\b|"error": ?(?:["{][^"}]|"\w|\{"|true)|"(?:code|status)": ?"?[45]\d\d\b', re.I
)
_WEAK_MATCH = 0.15
_STALE_DAYS = 730  # for a question about the present, an older result goes if a newer one is as relevant
_KEPT_WHEN_WEAK = 3


def read(reply: Any, url: str = "") -> tuple[Document, ...]:
    """Takes text, bytes, data, an SDK's objects, or an HTTP response."""
    text = as_text(reply)
    documents = found.documents if (found := read_reply(text, url)) else ()
    is_bare = not documents or (len(text) < 300 and not any(document.url for document in documents))
    if is_bare and _FAILURE.search(text[:2000]):
        raise RuntimeError(text[:200])
    return documents


def allowed(documents: Sequence[Document], budget: Budget, accept: Callable[[Document], bool] | None) -> list[Document]:
    words = "|".join(
        rf"(?<![a-z]){re.escape(w)}(?![a-z])" if w.isascii() else re.escape(w) for w in budget.search.blocked_words if w
    )
    masks_all = bool(budget.search.mask_results) or budget.results.mask_numbers
    screen = Screen(budget.ranking.block_domains, masks_all or budget.search.mask_results is None, phones=masks_all)
    kept = [
        replace(screened, number="", ids="", stays=False)  # the Searcher numbers them itself
        for document in documents
        if not (screened := screen.document(document)).refused
        and not (words and re.search(words, f"{document.title}\n{document.text}", re.I))
        and (accept is None or accept(document))
        and not _is_older(document, budget.search.max_age_days)
    ]
    return [document for document in mark_duplicates(kept) if not document.refused]


def _is_older(document: Document, days: int | None) -> bool:
    return days is not None and (signals.age_in_days(document, date.today().toordinal()) or 0) > days


def best(
    documents: Sequence[Document], question: Question, scorer: Scorer, most: int
) -> tuple[list[Document], list[str]]:
    """The best documents in order, and the queries that none of them answers.

    The queries take turns to pick, so that each side of a comparison gets a place.
    """
    if not documents:
        return [], list(question.queries)
    asks = [question] if len(question.queries) < 2 else [Question(query, (query,)) for query in question.queries]
    rankings = [scorer.rank(ask, documents) for ask in asks]
    everything = " ".join(f"{document.title} {document.text}" for document in documents).casefold()
    # The queries of a comparison differ mainly in their first word, so one is unanswered if no result has that word.
    missing = [
        query
        for query, ranking in zip(question.queries, rankings, strict=False)
        if ranking.looks_irrelevant or (len(asks) > 1 and _is_absent(query, question.queries, everything))
    ]
    orders = [np.argsort(-np.bincount(r.document, r.value, len(documents)), kind="stable").tolist() for r in rankings]
    order = list(dict.fromkeys(i for places in zip(*orders, strict=True) for i in places))
    if all(ranking.looks_irrelevant for ranking in rankings):
        return [documents[i] for i in order[: min(most, _KEPT_WHEN_WEAK)]], missing
    match = np.max([ranking.match for ranking in rankings], axis=0)
    stale = [question.about_present and _is_older(document, _STALE_DAYS) for document in documents]
    newer = max((match[i] for i in order if not stale[i] and documents[i].date), default=0)
    worthy = [documents[i] for i in order if match[i] >= _WEAK_MATCH and not (stale[i] and newer >= match[i])]
    return worthy[:most], missing


def _is_absent(query: str, queries: Sequence[str], text: str) -> bool:
    words = query.casefold().split()
    is_side = all(other.casefold().split()[-1] == words[-1] for other in queries) and len(words) > 1
    return is_side and words[0] not in text
