"""Every way of fitting that can be measured: ours, the common recipes, and LangChain's. Each loads on demand."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ctxbudget
from ctxbudget.benchmarks.suites import recipes
from ctxbudget.kit import scorer_for

from ..cases import Request

Fit = Callable[[Request, int], Request]

# Set before a peer is imported: no telemetry, and no fetching of anything but models.
QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LANGSMITH_TRACING": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


@dataclass(frozen=True)
class Method:
    label: str
    load: Callable[[], Fit]
    slow: bool = False  # it runs a transformer
    takes_budget: bool = True


def _ours(ranker: str, ceiling: bool = True) -> Fit:
    budget = ctxbudget.Budget(ranker=ranker)
    scorer = scorer_for(budget)
    scorer.load()
    if scorer.warnings:
        raise RuntimeError(scorer.warnings[0])

    def fit(request: Request, tokens: int) -> Request:
        return ctxbudget.fit(request, budget.replace(max_input_tokens=tokens if ceiling else None)).request

    return fit


def _langchain() -> Fit:
    from langchain_core.messages import convert_to_openai_messages, trim_messages

    def fit(request: Request, budget: int) -> Request:
        def count(messages: list[Any]) -> int:
            return ctxbudget.count({**request, "messages": convert_to_openai_messages(messages)}) if messages else 0

        kept = trim_messages(
            request["messages"],
            max_tokens=budget,
            token_counter=count,
            strategy="last",
            start_on="human",
            include_system=True,
        )
        return {**request, "messages": convert_to_openai_messages(kept)}

    return fit


METHODS = {
    "fast": Method('ctxbudget "fast"', lambda: _ours("fast")),
    "lexical": Method('ctxbudget "lexical"', lambda: _ours("lexical")),
    "accurate": Method('ctxbudget "accurate"', lambda: _ours("accurate"), slow=True),
    "embedding": Method('ctxbudget "embedding"', lambda: _ours("embedding"), slow=True),
    "window": Method("ctxbudget, no ceiling", lambda: _ours("fast", ceiling=False), takes_budget=False),
    "top-n": Method("top N, FIFO", lambda: recipes.top_results),
    "bm25-chunks": Method("chunks by BM25", lambda: recipes.ranked_chunks(recipes.bm25)),
    "reranked-chunks": Method("chunks by cross-encoder", recipes.reranked_chunks, slow=True),
    "langchain": Method("LangChain trim_messages", _langchain),
}


def load(name: str) -> Fit | str:
    """The method, or the reason why it cannot run here."""
    os.environ.update(QUIET)
    try:
        return METHODS[name].load()
    except ImportError as error:
        return f"{error.name or error} is not installed; pip install 'ctxbudget[peers]'"
    except Exception as error:
        return " ".join(str(error).split())[:200]
