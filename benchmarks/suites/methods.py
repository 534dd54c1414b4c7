"""Every way of fitting that can be measured: ours, the common recipes, and other packages. Each loads on demand."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ctxbudget
from ctxbudget.benchmarks.suites import recipes
from ctxbudget.compressors.ranking import models
from ctxbudget.kit import scorer_for

from ..cases import Request, content

Fit = Callable[[Request, int], Request]

# Set before a peer is imported: no telemetry, and no fetching of anything but models.
QUIET = {
    "HEADROOM_OFFLINE": "1",
    "HEADROOM_TELEMETRY": "off",
    "HEADROOM_BEACON": "off",
    "HEADROOM_UPDATE_CHECK": "off",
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
    handicap: str = ""  # why it cannot run at full strength here, which keeps it out of the table and the plot


def _ours(ranker: str = "fast", ceiling: bool = True, **settings: Any) -> Callable[[], Fit]:
    def load() -> Fit:
        budget = ctxbudget.Budget(ranker=ranker, **settings)
        scorer = scorer_for(budget)
        scorer.load()
        if scorer.warnings:
            raise RuntimeError(scorer.warnings[0])
        return lambda request, tokens: (
            ctxbudget.fit(request, budget.replace(max_input_tokens=tokens if ceiling else None)).request
        )

    return load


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


def _litellm() -> Fit:
    import litellm

    def fit(request: Request, budget: int) -> Request:
        result = litellm.compress(
            request["messages"], request["model"], compression_trigger=budget, compression_target=budget
        )
        return {**request, "messages": result["messages"]}

    return fit


def _headroom() -> Fit:
    from headroom import compress
    from headroom.transforms.kompress_compressor import HF_MODEL_ID

    try:
        models.locate(HF_MODEL_ID, ["config.json"], download=True)
    except Exception:
        raise RuntimeError(f"its text model {HF_MODEL_ID} cannot be fetched, and without it prose is not cut") from None

    def fit(request: Request, budget: int) -> Request:
        for call in (call for message in request["messages"] for call in message.get("tool_calls") or ()):
            call["function"]["name"] = "find"  # by default it leaves tools named web_search and web_fetch alone
        ratio = max(0.05, min(1.0, budget / ctxbudget.count(request)))
        options = {"compress_system_messages": False, "protect_recent": 0, "target_ratio": ratio}
        return {**request, "messages": compress(request["messages"], request["model"], budget, **options).messages}

    return fit


def _llmlingua() -> Fit:
    from llmlingua import PromptCompressor

    model = "microsoft/llmlingua-2-xlm-roberta-large-meetingbank"
    compressor = PromptCompressor(model, device_map="cpu", use_llmlingua2=True, llmlingua2_config={"max_batch_size": 4})

    def fit(request: Request, budget: int) -> Request:
        messages = request["messages"]
        asked = max(i for i, message in enumerate(messages) if message["role"] == "user")
        results = [message for message in messages[asked:] if message["role"] == "tool"]
        texts = [f"{s.title}\n{s.text}" for message in results for s in recipes.documents(message)]
        texts = texts or ["\n".join(map(content, messages[i : min(i + 8, asked)])) for i in range(1, asked, 8)]
        head = [messages[0], *(messages[max(1, asked - 2) : asked - 1] if results else [])]
        current = [{**m, "content": "-"} if m["role"] == "tool" else m for m in messages[asked:]]
        room = budget - ctxbudget.count({**request, "messages": head + current}) - 10
        kept = compressor.compress_prompt(
            texts, target_token=max(room, 20), force_tokens=["\n", "?"], use_context_level_filter=True
        )
        if results:
            return {
                **request,
                "messages": [*head, *current[:-1], {**current[-1], "content": kept["compressed_prompt"]}],
            }
        return {**request, "messages": [*head, {"role": "user", "content": kept["compressed_prompt"]}, *current]}

    return fit


METHODS = {
    "fast": Method('ctxbudget "fast"', _ours()),
    "lexical": Method('ctxbudget "lexical"', _ours("lexical")),
    "accurate": Method('ctxbudget "accurate"', _ours("accurate"), slow=True),
    "embedding": Method('ctxbudget "embedding"', _ours("embedding"), slow=True),
    "window": Method("ctxbudget, no ceiling", _ours(ceiling=False), takes_budget=False),
    "top-n": Method("top N, FIFO", lambda: recipes.top_results),
    "bm25-chunks": Method("chunks by BM25", lambda: recipes.ranked_chunks(recipes.bm25)),
    "embedded-chunks": Method("chunks by embedding", lambda: recipes.ranked_chunks(recipes.embedding()), slow=True),
    "reranked-chunks": Method(
        "chunks by cross-encoder", lambda: recipes.ranked_chunks(recipes.cross_encoder()), slow=True
    ),
    "langchain": Method("LangChain trim_messages", _langchain),
    "litellm": Method(
        "LiteLLM compress", _litellm, handicap="it needs a model that can call its tool to get text back"
    ),
    "headroom": Method("Headroom", _headroom),
    "llmlingua": Method("LLMLingua-2", _llmlingua, slow=True),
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
