"""Record a query's nodes with its answer. A postprocessor never sees that, so it is taken from LlamaIndex's events."""

import json
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any

from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.instrumentation.events.query import QueryEndEvent, QueryStartEvent

from ctxbudget.calls.recording import recorder_at
from ctxbudget.compressors.reading.roles import describe
from ctxbudget.settings import Budget

_MODEL = "gpt-5"  # a postprocessor is not told; the audit's --model names another

# For each query that is open, what is waiting for its answer. A list, since a postprocessor may run in another thread.
_open: ContextVar[tuple[list[Callable[[str], None]], ...]] = ContextVar("ctxbudget_queries", default=())


def record_at_its_answer(
    budget: Budget, question: str, nodes: Sequence[tuple[str, Mapping[str, Any]]], sent: Mapping[int, str]
) -> None:
    """As a search and its results. Of a node's metadata, only the title and the URL are kept."""
    abouts = (describe([(str(k), v) for k, v in about.items() if isinstance(v, str)])[0] for _, about in nodes)
    results = [
        {"title": about.title, "url": about.url, "text": text} for about, (text, _) in zip(abouts, nodes, strict=True)
    ]
    call = {
        "id": "nodes",
        "type": "function",
        "function": {"name": "search", "arguments": json.dumps({"query": question})},
    }
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "nodes", "content": json.dumps(results, ensure_ascii=False)},
    ]
    began, is_uncut = time.time(), all(sent.get(place, "") == text for place, (text, _) in enumerate(nodes))

    def write(answer: str | None) -> None:
        if recorder := recorder_at(budget.record):
            reply = None if answer is None else {"id": "", "text": answer, "calls": []}
            request = {"model": _MODEL, "messages": messages}
            recorder.write(request, "chat", began, budget.deployment, reply, is_uncut, budget.shadow)

    _open.get()[-1].append(write) if _open.get() else write(None)  # outside a query engine, no answer will come


@cache
def listen() -> None:
    get_dispatcher().add_event_handler(_Answers())


class _Answers(BaseEventHandler):
    def handle(self, event: Any, **_: Any) -> None:
        if isinstance(event, QueryStartEvent):
            _open.set((*_open.get()[-20:], []))  # a query that fails has no end
        elif isinstance(event, QueryEndEvent) and _open.get():
            *outer, writers = _open.get()
            _open.set(tuple(outer))
            if writers:
                _when_whole(event.response, writers[0])


def _when_whole(response: Any, write: Callable[[str], None]) -> None:
    def pieces(stream: Iterator[str]) -> Iterator[str]:
        said = []
        for piece in stream:
            said.append(piece)
            yield piece
        write("".join(said))

    async def pieces_async(stream: AsyncIterator[str]) -> AsyncIterator[str]:
        said = []
        async for piece in stream:
            said.append(piece)
            yield piece
        write("".join(said))

    if (stream := getattr(response, "response_gen", None)) is None:
        return write(str(response))
    response.response_gen = pieces_async(stream) if hasattr(stream, "__aiter__") else pieces(stream)
