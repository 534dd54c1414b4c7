"""The common hand-written recipes. They get our reader of search replies, so that only the selection differs."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import ctxbudget
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.ranking import models, transformers, vectors
from ctxbudget.compressors.reading import Origin, read

from .cases import Request, content

Score = Callable[[str, Sequence[str]], Sequence[float]]

_CHUNK_CHARS = 500
_SNIPPET_CHARS = 300


def documents(message: dict[str, Any]) -> list[Document]:
    text = content(message)
    materials = read(text, Origin("search", rewrite=True))
    return [document for material in materials for document in material.documents] or [Document(text)]


def _asked_at(request: Request) -> int:
    return max(i for i, message in enumerate(request["messages"]) if message["role"] == "user")


def _size(text: str, request: Request) -> int:
    return ctxbudget.count({"model": request.get("model", ""), "messages": [{"role": "user", "content": text}]}) - 5


def _fill(request: Request, budget: int, pieces: Sequence[tuple[int, str]]) -> Request:
    """The system prompt, the last exchange and the current turn, with as many pieces as fit, best first.

    A piece is the index of its message and a text. Those from earlier turns go before the question.
    """
    messages, asked = request["messages"], _asked_at(request)
    last_exchange = [m for m in messages[max(1, asked - 2) : asked] if m["role"] != "tool" and not m.get("tool_calls")]
    if sum(_size(content(message), request) for message in last_exchange) > budget // 3:
        last_exchange = [message for message in last_exchange if message["role"] == "user"]

    def build(chosen: Sequence[tuple[int, str]]) -> Request:
        recalled = "\n".join(text for index, text in chosen if index < asked)
        current = [
            {**m, "content": "\n".join(text for index, text in chosen if index == i) or "-"}
            if m["role"] == "tool"
            else m
            for i, m in enumerate(messages[asked:], asked)
        ]
        notes = [{"role": "user", "content": recalled}] if recalled else []
        return {**request, "messages": [messages[0], *notes, *last_exchange, *current]}

    chosen, room = [], budget - ctxbudget.count(build([])) - 4
    for piece in pieces[:200]:
        if (size := _size(piece[1], request)) <= room:
            chosen.append(piece)
            room -= size
    return build(chosen)


def top_results(request: Request, budget: int) -> Request:
    """The start of each result in the engine's order, then the newest messages."""
    messages, asked = request["messages"], _asked_at(request)
    pieces = [
        (i, f"{document.title} {document.url}\n{document.text[:_SNIPPET_CHARS]}")
        for i in range(asked, len(messages))
        if messages[i]["role"] == "tool"
        for document in documents(messages[i])
    ]
    return _fill(request, budget, pieces + [(i, content(messages[i])) for i in range(asked - 3, 0, -1)])


def ranked_chunks(score: Score) -> Callable[[Request, int], Request]:
    remembered = cache(score)

    def fit(request: Request, budget: int) -> Request:
        messages, asked = request["messages"], _asked_at(request)
        results = [i for i in range(asked, len(messages)) if messages[i]["role"] == "tool"]
        chunks = [
            (i, document, document.text[start : start + _CHUNK_CHARS])
            for i in results or range(1, asked)
            for document in (
                documents(messages[i]) if messages[i]["role"] == "tool" else [Document(content(messages[i]))]
            )
            for start in range(0, len(document.text), _CHUNK_CHARS)
        ]
        scores = remembered(content(messages[asked]), tuple(text for _, _, text in chunks)) if chunks else []
        best = sorted(zip(scores, chunks, strict=True), key=lambda scored: -scored[0])
        return _fill(request, budget, [(i, f"{d.title} {d.url}\n{text}".strip()) for _, (i, d, text) in best])

    return fit


def bm25(question: str, passages: Sequence[str]) -> list[float]:
    def words(text: str) -> list[str]:
        return re.findall(r"[a-z0-9]+", text.lower()) + re.findall(r"(?=([\u4e00-\u9fff]{2}))", text)

    bags = [Counter(words(passage)) for passage in passages]
    mean = sum(bag.total() for bag in bags) / len(bags) or 1
    rarity = {word: math.log((len(bags) + 1) / (sum(word in bag for bag in bags) + 0.5)) for word in words(question)}
    return [
        sum(weight * bag[word] / (bag[word] + 0.3 + 0.9 * bag.total() / mean) for word, weight in rarity.items())
        for bag in bags
    ]


def embedding() -> Score:
    return transformers.BiEncoder(vectors.MODEL, download=True).score


def cross_encoder() -> Score:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(models.CROSS_ENCODER, max_length=512)
    return lambda question, passages: model.predict([(question, p) for p in passages], batch_size=8).tolist()
