"""The common hand-written recipes. They get our reader of search replies, so that only the selection differs."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import ctxbudget
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.ranking import models
from ctxbudget.compressors.reading import Origin, read
from ctxbudget.compressors.reading.calls import ToolCall, queries_of
from ctxbudget.compressors.sentences import sentences

from ..cases import Request, content

Score = Callable[[str, Sequence[str]], Sequence[float]]


class Snippet(NamedTuple):
    message: int
    header: str  # which, with the message, tells its source
    start: int
    text: str


_CHUNK_BYTES = 500  # about 120 tokens, in either language
_SNIPPET_CHARS = 300


def documents(message: dict[str, Any]) -> list[Document]:
    text = content(message)
    materials = read(text, Origin("search", rewrite=True))
    return [document for material in materials for document in material.documents] or [Document(text)]


def _asked_at(request: Request) -> int:
    return max(i for i, message in enumerate(request["messages"]) if message["role"] == "user")


def _size(text: str, request: Request) -> int:
    return ctxbudget.count({"model": request.get("model", ""), "messages": [{"role": "user", "content": text}]}) - 5


def _fill(request: Request, budget: int, snippets: Sequence[Snippet]) -> Request:
    """The system prompt, the last exchange and the current turn, with as many snippets as fit, best first.

    Those from earlier turns go before the question. The snippets of one source share its header, and keep its order.
    """
    messages, asked = request["messages"], _asked_at(request)
    last_exchange = [m for m in messages[max(1, asked - 2) : asked] if m["role"] != "tool" and not m.get("tool_calls")]
    if sum(_size(content(message), request) for message in last_exchange) > budget // 3:
        last_exchange = [message for message in last_exchange if message["role"] == "user"]

    def build(chosen: Sequence[Snippet]) -> Request:
        recalled = _joined([s for s in chosen if s.message < asked])
        current = [
            {**m, "content": _joined([s for s in chosen if s.message == i]) or "-"} if m["role"] == "tool" else m
            for i, m in enumerate(messages[asked:], asked)
        ]
        notes = [{"role": "user", "content": recalled}] if recalled else []
        return {**request, "messages": [messages[0], *notes, *last_exchange, *current]}

    chosen, room = list[Snippet](), budget - ctxbudget.count(build([])) - 4
    for snippet in snippets[:200]:
        has_header = any(taken[:2] == snippet[:2] for taken in chosen)
        if (size := _size(snippet.text if has_header else f"{snippet.header}\n{snippet.text}", request)) <= room:
            chosen.append(snippet)
            room -= size
    return build(chosen)


def _joined(snippets: Sequence[Snippet]) -> str:
    sources = groupby(sorted(snippets), lambda snippet: snippet[:2])
    return "\n".join("\n".join([header, *(s.text for s in source)]).strip() for (_, header), source in sources)


def top_results(request: Request, budget: int) -> Request:
    """The start of each result in the engine's order, then the newest messages."""
    messages, asked = request["messages"], _asked_at(request)
    snippets = [
        Snippet(i, f"{document.title} {document.url}", 0, document.text[:_SNIPPET_CHARS])
        for i in range(asked, len(messages))
        if messages[i]["role"] == "tool"
        for document in documents(messages[i])
    ]
    return _fill(request, budget, snippets + [Snippet(i, "", 0, content(messages[i])) for i in range(asked - 3, 0, -1)])


def _chunks(text: str) -> list[tuple[int, str]]:
    """Runs of whole sentences, each with its offset."""
    spans: list[tuple[int, int]] = []
    for line in re.finditer(".+", text):
        for start, end in sentences(text, *line.span()):
            joins = spans and len(text[spans[-1][0] : end].encode(errors="ignore")) <= _CHUNK_BYTES
            spans.append((spans.pop()[0] if joins else start, end))
    return [(start, text[start:end]) for start, end in spans]


def ranked_chunks(score: Score) -> Callable[[Request, int], Request]:
    """Each chunk is scored with its title, and against the agent's query too if the question is a follow-up."""
    remembered = cache(score)

    def fit(request: Request, budget: int) -> Request:
        messages, asked = request["messages"], _asked_at(request)
        results = [i for i in range(asked, len(messages)) if messages[i]["role"] == "tool"]
        chunks = [
            (Snippet(i, f"{document.title} {document.url}".strip(), *chunk), document.title)
            for i in results or range(1, asked)
            for document in (
                documents(messages[i]) if messages[i]["role"] == "tool" else [Document(content(messages[i]))]
            )
            for chunk in _chunks(document.text)
        ]
        calls = [call["function"] for message in messages[asked:] for call in message.get("tool_calls") or ()]
        queries = [query for call in calls for query in queries_of(ToolCall("", call["name"], call["arguments"]))]
        question = " ".join(dict.fromkeys([content(messages[asked]), *queries[-1:] * (asked > 1)]))
        passages = tuple(f"{title}: {snippet.text}" if title else snippet.text for snippet, title in chunks)
        scores = remembered(question, passages) if chunks else []
        return _fill(request, budget, [chunks[i][0] for i in sorted(range(len(chunks)), key=lambda i: -scores[i])])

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


def reranked_chunks() -> Callable[[Request, int], Request]:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(models.CROSS_ENCODER, max_length=512)
    return ranked_chunks(lambda question, texts: model.predict([(question, t) for t in texts], batch_size=8).tolist())
