"""What the MCP gateway changes: a question in the schema of a tool that has none, and shorter results."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ctxbudget.compressors.reading.calls import Call, origin_of, queries_of
from ctxbudget.compressors.sentences import GAP

from ..counting.limits import NO_CEILING, Learned
from ..errors import CannotFit
from ..fitting import Job
from ..settings import Budget
from ..wire import Json, checked_copy
from ..wire.fields import at, dicts
from .common import excerpts

_QUESTION = "question"
_ABOUT = "Optional: what you want to find out. Only the parts that bear on it are returned. Leave it out to get all."
_ADDRESS = re.compile(r"url|uri|link", re.I)
_PROSE_CHARS = 300  # a shorter string in structured content is a value, and stays


class Tools:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget.replace(model={"context_window": NO_CEILING}, models={})  # the host knows its model
        self._extended: set[str] = set()

    def offer(self, tool: Json) -> Json:
        name, schema = str(tool.get("name")), tool.get("inputSchema")
        properties, mode = at(schema, "properties") or {}, self._budget.for_tool(name).compress
        origin = origin_of(Call("", name, "{}"), mode == "always")
        fetches = origin is not None and (origin.kind == "search" or any(map(_ADDRESS.search, properties)))
        has_query = _QUESTION in properties or queries_of(Call("", name, json.dumps(dict.fromkeys(properties, "a"))))
        self._extended.discard(name)
        if mode == "never" or has_query or not fetches or not isinstance(schema, dict):
            return tool
        self._extended.add(name)
        question = {_QUESTION: {"type": "string", "description": _ABOUT}}
        return {**tool, "inputSchema": {**schema, "properties": properties | question}}

    def split(self, params: Json) -> tuple[Json, str]:
        """The call as its server knows it, and what its result is to be ranked against."""
        name, arguments = str(params.get("name")), params.get("arguments")
        if not isinstance(arguments, dict):
            return params, ""
        if name not in self._extended:
            return params, " ".join(queries_of(Call("", name, json.dumps(arguments))))
        own = {key: value for key, value in arguments.items() if key != _QUESTION}
        return {**params, "arguments": own}, str(arguments.get(_QUESTION) or "")

    def shorten(self, params: Json, question: str, result: Json) -> Json:
        """`fit` decides what the text is, as it would for a wrapped agent, so that data and files stay exact."""
        content = dicts(result.get("content"))
        texts = [{"type": "text", "text": block.get("text")} for block in content if block.get("type") == "text"]
        if not question.strip() or result.get("isError") or not texts:
            return result
        function = {"name": params["name"], "arguments": json.dumps(params["arguments"], ensure_ascii=False)}
        messages = [
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [{"id": "call", "function": function}]},
            {"role": "tool", "tool_call_id": "call", "content": texts},
        ]
        try:
            fitted = Job({"messages": messages}, self._budget, "chat", lambda _: Learned()).run()
        except CannotFit:
            return result
        if (kept := fitted.request["messages"][-1]["content"]) == texts:
            return result
        shorter = {"content": kept + [block for block in content if block.get("type") != "text"]}
        if data := result.get("structuredContent"):
            shorter["structuredContent"] = self._structured(question, checked_copy({"": data}), texts, kept)[""]
        return result | shorter

    def _structured(self, question: str, data: Json, texts: list[Json], kept: list[Json]) -> Json:
        """Only its long strings change, so it still meets the tool's output schema."""
        places = list(_prose(data))
        if [holder[key] for holder, key in places] == [texts[0]["text"]] and len(texts) == 1:  # a copy of the text
            shorter = {0: kept[0]["text"]}
        else:
            documents = [(holder[key], holder if isinstance(holder, dict) else {}) for holder, key in places]
            shorter = {place: own.text for place, own in excerpts(question, documents, self._budget).items()}
        for place, (holder, key) in enumerate(places):
            holder[key] = shorter.get(place, GAP)
        return data


def _prose(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _prose(value)
        elif isinstance(value, str) and len(value) > _PROSE_CHARS and re.search(r"\s|[^\x00-\x7f]", value):
            yield holder, key
