"""What the MCP gateway changes: a question in the schema of a tool that has none, and shorter results."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ctxbudget import journal
from ctxbudget.compressors.reading.calls import ToolCall, origin_of
from ctxbudget.compressors.sentences import GAP
from ctxbudget.counting.limits import NO_CEILING
from ctxbudget.errors import CannotFit
from ctxbudget.fitting import fit_reading, uncut
from ctxbudget.kit import EXPAND, screen_of
from ctxbudget.reading import Caller, Reading, read
from ctxbudget.settings import Budget
from ctxbudget.wire import Json, checked_copy
from ctxbudget.wire.fields import at, dicts

from .common import excerpts
from .mcp_cuts import Cuts

_QUESTION = "question"
_ABOUT = "Optional: what you want to find out. Only the parts that bear on it are returned. Leave it out to get all."
# Stricter than for a wrapped agent, where the user's question is known too: here a wrong query would be the only one.
_QUERY_KEY = re.compile(
    r"q|\w*(?:quer(?:y|ies)|questions?|keywords?)|search(?:_?(?:terms?|text|string|phrase))?|goal|objective|prompt",
    re.I,
)
_ADDRESS = re.compile(r"url|uri|link", re.I)
# In structured content, a string that is short or holds no sentence is a value, such as a cursor or a query, and stays.
_PROSE_CHARS = 300
_SENTENCE_END = re.compile(r"\w[.!?](?:\s|$|\\n|\")|[。！？]")


class Tools:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget.replace(model={"context_window": NO_CEILING}, models={})  # the host knows its model
        self._extended: set[str] = set()
        self.blocking = screen_of(self._budget)
        self.cuts: Cuts | None = None  # from when we offer `expand`
        self._may_cut = self._has_own_expand = self._has_listed = False

    def listed(self, tools: list[Json], is_last_page: bool) -> list[Json]:
        offered = [*map(self._offer, tools)]
        self._has_own_expand |= any(tool.get("name") == EXPAND for tool in tools)
        self._has_listed |= is_last_page
        if self._has_own_expand or not (self._may_cut and self._budget.auto_expand):
            self.cuts = None
        elif is_last_page:
            self.cuts = self.cuts or Cuts()
            offered.append(Cuts.tool())
        return offered

    def must_list(self, params: object) -> bool:
        """Whether the call may use what we add to the list of tools, which we have not seen yet."""
        is_ours = at(params, "name") == EXPAND or at(params, "arguments", _QUESTION) is not None
        return is_ours and not self._has_listed

    def _offer(self, tool: Json) -> Json:
        name, schema = str(tool.get("name")), tool.get("inputSchema")
        properties, mode = at(schema, "properties") or {}, self._budget.for_tool(name).compress
        origin = origin_of(ToolCall("", name, "{}"), mode == "always")
        fetches = origin is not None and (origin.kind == "search" or any(map(_ADDRESS.search, properties)))
        has_query = any(map(_QUERY_KEY.fullmatch, properties))
        self._extended.discard(name)
        self._may_cut |= mode != "never" and (has_query or fetches)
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
            given = [value for key, value in arguments.items() if _QUERY_KEY.fullmatch(key)]
            queries = [query for value in given for query in (value if isinstance(value, list) else [value])]
            return params, " ".join(query for query in queries if isinstance(query, str))
        known = {key: value for key, value in arguments.items() if key != _QUESTION}
        return {**params, "arguments": known}, str(arguments.get(_QUESTION) or "")

    def shorten(self, params: Json, question: str, result: Json) -> Json:
        if not question.strip() or result.get("isError") or journal.is_off(self._budget):
            return result
        content = dicts(result.get("content"))
        texts = [{"type": "text", "text": block.get("text")} for block in content if block.get("type") == "text"]
        runs_of_text = sum(is_text for is_text, _ in groupby(block.get("type") == "text" for block in content))
        # Merging several runs would part each image from its caption.
        kept = self._shorter(params, question, texts, may_merge=runs_of_text <= 1)
        blocks = [self._resource(params, question, block) for block in _in_place_of_texts(content, kept)]
        shorter: Json = {"content": blocks} if blocks != content else {}
        if data := result.get("structuredContent"):
            as_text = [{"type": "text", "text": json.dumps(data, ensure_ascii=False)}]
            if kept != texts or self._shorter(params, question, as_text) != as_text:
                shorter["structuredContent"] = self._structured(question, checked_copy({"": data}), texts, kept)[""]
        return result | shorter

    def _shorter(self, params: Json, question: str, texts: list[Json], may_merge: bool = True) -> list[Json]:
        """`fit` decides what the text is, as it would for a wrapped agent, so that data and files stay exact."""
        try:
            fitted, record = fit_reading(reading := self._read(params, question, texts))
        except CannotFit:
            return texts
        kept: list[Json] = fitted.request["messages"][-1]["content"]
        if len(kept) < len(texts) and not may_merge:
            return texts
        if texts:
            journal.note_cut(self._budget, "MCP", fitted.report)
        if self.cuts and kept != texts:
            self.cuts.add(record.pieces(), reading.target.kit, question)
        return kept

    def _resource(self, params: Json, question: str, block: Json) -> Json:
        if not isinstance(text := at(block, "resource", "text"), str):
            return block
        (kept,) = self._shorter(params, question, [{"type": "text", "text": text}])
        return block | {"resource": block["resource"] | {"text": kept["text"]}}

    def screen(self, params: Json, result: Json) -> Json:
        """Whatever was or was not shortened, nothing that is blocked or masked is passed on."""
        if not self.blocking:
            return result

        def allowed(text: str) -> str:
            return str(uncut(self._read(params, "", text)).request["messages"][-1]["content"])

        def allowed_strings(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: allowed_strings(inner) for key, inner in value.items()}
            if isinstance(value, list):
                return [*map(allowed_strings, value)]
            return allowed(value) if isinstance(value, str) else value

        def allowed_data(value: Any) -> Any:
            """Any of its strings may hold a whole reply."""
            holds_results = allowed(text := json.dumps(value, ensure_ascii=False)) != text
            return allowed_strings(self.blocking.data(value) if holds_results else value)

        def allowed_block(block: Json) -> Json:
            if self.blocking.blocks(str(block.get("uri") or at(block, "resource", "uri") or "")):
                return {"type": "text", "text": GAP}
            if isinstance(text := at(block, "resource", "text"), str):
                return block | {"resource": block["resource"] | {"text": allowed(text)}}
            return block | {
                key: allowed(block[key]) for key in ("text", "name", "title", "description") if block.get(key)
            }

        data = {key: allowed_data(result[key]) for key in ("structuredContent",) if result.get(key)}
        return (
            result
            | data
            | ({"content": [*map(allowed_block, dicts(result["content"]))]} if "content" in result else {})
        )

    def _read(self, params: Json, question: str, content: object) -> Reading:
        arguments = json.dumps(params.get("arguments"), ensure_ascii=False)
        messages = [
            {"role": "user", "content": question},
            {
                "role": "assistant",
                "tool_calls": [{"id": "call", "function": {"name": str(params.get("name")), "arguments": arguments}}],
            },
            {"role": "tool", "tool_call_id": "call", "content": content},
        ]
        tools = {"tools": [{"type": "function", "function": {"name": EXPAND}}]} if self.cuts else {}
        return read({"messages": messages} | tools, self._budget, "chat", Caller())

    def _structured(self, question: str, data: Json, texts: list[Json], kept: list[Json]) -> Json:
        """Only its long strings change, so it still meets the tool's output schema."""
        places = list(_prose(data))
        if [holder[key] for holder, key in places] == [text["text"] for text in texts] and len(
            texts
        ) == 1:  # a copy of the text
            shorter = {0: kept[0]["text"]}
        else:
            documents = [(holder[key], holder if isinstance(holder, dict) else {}) for holder, key in places]
            shorter = {place: excerpt.text for place, excerpt in excerpts(question, documents, self._budget)[0].items()}
        for place, (holder, key) in enumerate(places):
            holder[key] = shorter.get(place, GAP)
        return data


def _in_place_of_texts(content: list[Json], kept: list[Json]) -> list[Json]:
    """Each text block keeps its place and its other fields. Where texts were merged, the later blocks go."""
    rest, blocks = iter(kept), []
    for block in content:
        if block.get("type") != "text":
            blocks.append(block)
        elif shorter := next(rest, None):
            blocks.append(block | shorter)
    return blocks


def _prose(holder: Any) -> Iterator[tuple[Any, Any]]:
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from _prose(value)
        elif isinstance(value, str) and len(value) > _PROSE_CHARS and _SENTENCE_END.search(value):
            yield holder, key
