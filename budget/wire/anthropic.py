"""Anthropic's Messages."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from ctxbudget.compressors.reading import Screen
from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.compressors.sentences import GAP
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Message, Role

from ..counting.meter import Meter
from ..counting.prices import Usage
from ..errors import InvalidRequest
from . import stored
from .base import PREAMBLE, Conversation, Wire
from .fields import Json, Path, amount, at, copied, dicts, expect, is_pinned, objects, output_limit, place
from .reply import Event, Reply

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_THINKING = ("thinking", "redacted_thinking")
_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "document", "image")
_SERVER_TOOLS = ("web_search", "web_fetch", "advisor", "mcp", "tool_search")
_EXECUTORS = ("code_execution", "bash_code_execution", "text_editor_code_execution")
# These hold for the rest of the conversation.
_LASTING = ("compaction", "container_upload", "mcp_tool_listing", "tool_addition", "tool_removal")
_FORGETS_THINKING = re.compile(r"claude-3|(?:sonnet|haiku)-4(?![-.][6-9]\b)|opus-4(?![-.][5-9]\b)")
# These bind each thinking block to everything before it.
_BINDS_THINKING = re.compile(r"(?:fable|mythos)-(?:5[-.][1-9]\b|[6-9])|(?:opus|sonnet|haiku)-(?:5[-.][5-9]\b|[6-9])")
_ERRORS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Anthropic(Wire):
    name = "anthropic"
    provider = "anthropic"
    key = "messages"
    route = re.compile(r"^(?!.*/threads/[^/]+/messages$).*/messages$")  # the other is OpenAI's, and calls no model
    metered_route = re.compile(r"/complete$")
    passing_blocks = frozenset(
        {"image", "document", "search_result", "browser_state", "server_tool_use", "mcp_tool_use", "fallback"}
        | {"tool_reference"}
        | {f"{tool}_tool_result" for tool in _SERVER_TOOLS + _EXECUTORS}
    )
    repeat_key = "fallback_credit_token"

    def recognises(self, request: Json) -> bool:
        """Claude is also served through Chat Completions, so its name decides only where the shape does not."""
        messages, tools = dicts(request.get("messages")), dicts(request.get("tools"))
        if any(m.get("role") in ("tool", "developer") or m.get("tool_calls") for m in messages) or any(
            "function" in tool for tool in tools
        ):
            return False
        if "system" in request or "anthropic_version" in request or any("input_schema" in tool for tool in tools):
            return True
        kinds = [block.get("type") for message in messages for block in _blocks(message)]
        if any(kind in _OWN_BLOCKS for kind in kinds):
            return True
        opens_with_system = bool(messages) and messages[0].get("role") == "system"
        return str(request.get("model")).startswith("claude") and not opens_with_system and "image_url" not in kinds

    def tool(self, named: dict[str, str], parameters: Json) -> Json:
        return {**named, "input_schema": parameters}

    def fill(self, conversation: Conversation, request: Json, meter: Meter) -> None:
        conversation.continued = at(request, "thread", "type") == "continue"
        if not expect(request.get("messages"), list, ("messages",)) and not conversation.continued:
            raise InvalidRequest("messages is empty")
        items = _in_sight(list(objects(request["messages"], ("messages",))))
        conversation.tool_tokens = self._schemas(request, [item for _, item in items], meter)
        conversation.output_tokens = output_limit(request, "max_tokens")
        conversation.compacts = bool(request.get("compaction"))
        conversation.bills_old_thinking = not _FORGETS_THINKING.search(meter.model)
        conversation.binds_thinking = bool(_BINDS_THINKING.search(meter.model))
        conversation.base_tokens += meter.family.thinking * (at(request, "thinking", "type") == "enabled")
        if request.get("system"):
            conversation.messages.append(system := Message("system", PREAMBLE))
            self.read_content(system, request["system"], ("system",), meter)
        self._read_items(conversation, items, meter)

    def screen(self, request: Json, screen: Screen) -> None:
        items = dicts(request.get("messages"))
        if start := _compacted_at(items):  # the model is not shown these, but the provider would still get them
            request["messages"] = items = items[start:]
        blocks = [block for item in items for block in _blocks(item)]
        inner = [part for block in blocks if block.get("type") == "tool_result" for part in _blocks(block)]
        for block in (*blocks, *inner):
            # Citations count the blocks, so one that is blocked keeps its place.
            if block.get("type") == "search_result" and screen.blocks(str(block.get("source"))):
                block.update(source=GAP, title=GAP, content=[{"type": "text", "text": GAP}])
            elif block.get("type") == "search_result":
                block.update(screen.data({key: block[key] for key in ("title", "content") if key in block}))
        for citation in (citation for block in blocks for citation in dicts(block.get("citations"))):
            if citation.get("type") == "search_result_location":
                is_blocked = screen.blocks(str(citation.get("source")))
                quoted = {key: citation[key] for key in ("source", "title", "cited_text") if key in citation}
                citation.update(dict.fromkeys(quoted, GAP) if is_blocked else screen.data(quoted))
        for block in inner:
            if block.get("type") == "document" and at(block, "source", "type") in ("text", "content"):
                block.update(screen.data(block))

    def _read_items(self, conversation: Conversation, items: list[tuple[Path, Json]], meter: Meter) -> None:
        blocks = (block for _, item in items for block in _blocks(item))
        # Such a call stays open, and gets more results later. Each id leads to the messages that hold them.
        running: dict[str, list[Message]] = {
            str(b.get("tool_use_id")): [] for b in blocks if b.get("status") == "running"
        }
        calls: dict[str, ToolCall] = {}
        last: Message | None = None
        for path, item in items:
            role = expect(item.get("role"), str, (*path, "role"))
            if role not in _ROLES:
                raise InvalidRequest(f"{place((*path, 'role'))} must be one of {', '.join(_ROLES)}, not {role!r}")
            if item.get("content") is None and role != "system":
                raise InvalidRequest(f"{place((*path, 'content'))} is missing")
            message = Message(_ROLES[role], int(path[-1]), fixed_tokens=meter.family.message)
            message.pinned, message.required = is_pinned(item, path), any(_loaded_tools(item))
            self.read_content(message, item.get("content"), (*path, "content"), meter)
            answers = self._read_results(message, item, path, calls, meter)
            if last and "system" in (role, last.role):  # a system message is only valid between its two neighbours
                last.required = message.required = True
            if role == "assistant":
                message.continues = bool(last and last.role == "assistant")
                calls = {key: call for key, call in calls.items() if message.continues or key in running}
                calls |= {call.id: call for call in message.calls}
            for key in {*answers, *(call.id for call in message.calls)} & running.keys():
                running[key].append(message)
            is_orphan = answers and not (answers & calls.keys() or any(text.spoken for text in message.texts))
            (conversation.orphans if is_orphan and not conversation.continued else conversation.messages).append(
                message
            )
            last = message
        for holders in filter(None, running.values()):
            _tie(holders, conversation.messages)

    def read_block(self, message: Message, block: Json, path: Path, meter: Meter) -> None:
        kind = block.get("type")
        if kind == "tool_use":
            arguments = json.dumps(block.get("input"), ensure_ascii=False, default=str)
            message.calls.append(
                call := ToolCall(expect(block.get("id"), str, (*path, "id")), str(block.get("name")), arguments)
            )
            message.fixed_tokens += meter.call(call.name, call.arguments, len(message.calls))
        elif kind in _THINKING:
            message.sealed = True
            hidden = len(str(block.get("data") or block.get("signature")))
            tokens = meter.text(str(block.get("thinking") or "")) or meter.encrypted(hidden)
            message.fixed_tokens += tokens
            message.thinking_tokens += tokens
        elif kind != "tool_result":
            message.required |= kind in _LASTING
            super().read_block(message, block, path, meter)

    def _read_results(
        self, message: Message, item: Json, path: Path, calls: dict[str, ToolCall], meter: Meter
    ) -> set[str]:
        """Returns the ids of the calls that the message answers."""
        results = [(i, block) for i, block in enumerate(_blocks(item)) if block.get("type") == "tool_result"]
        if results:
            message.role = "tool"
            for text in message.texts:
                text.spoken, text.locked = True, "the user's own words"
        spoken, message.texts = message.texts, []
        for i, block in results:
            key = expect(block.get("tool_use_id"), str, (*path, "content", i, "tool_use_id"))
            call = calls.get(key) or ToolCall(key, "", "")
            self.read_content(message, block.get("content"), (*path, "content", i, "content"), meter, call)
        message.texts += spoken
        return {block["tool_use_id"] for _, block in results}

    def _schemas(self, request: Json, items: list[Json], meter: Meter) -> int:
        loaded = {name for item in items for name in _loaded_tools(item)}
        tools = [
            {key: tool[key] for key in tool if key not in ("cache_control", "strict", "defer_loading")}
            for _, tool in objects(request.get("tools"), ("tools",))
            if not tool.get("defer_loading") or str(tool.get("name")) in loaded
        ]
        shape = at(request, "output_config", "format") or request.get("output_format")
        return meter.tools(tools, at(request, "tool_choice", "type") in ("any", "tool")) + meter.response_format(shape)

    def write(self, request: Json, conversation: Conversation, edits: Edits) -> Json:
        result = super().write(request, conversation, edits)
        if conversation.binds_thinking and not _drops_void_thinking(request):
            # An edit voids all later thinking. So does undoing one, for the thinking that was produced after it.
            # The thinking of the rounds that were only appended was signed over just what stands before it now.
            valid = edits.appended_from if conversation.may_try_thinking else None
            before = [message for message in conversation.messages if valid is None or message.index < valid]
            end = max((message.index for message in before if message.sealed), default=0)
            asked = max((message.index for message in conversation.messages if message.role == "user"), default=0)
            edited = (
                result.get("system") != request.get("system") or result["messages"][:end] != request["messages"][:end]
            )
            appended = len(request["messages"]) - valid if valid is not None else 0
            void = len(result["messages"]) - appended if edited else min(asked, end + 1) * edits.follows_edits
            _drop_thinking(result["messages"][:void])
        return result

    def without_void_thinking(self, request: Json, error: str) -> Json | None:
        if "bound to a different conversation" not in error:
            return None
        _drop_thinking((result := copied(request))["messages"])
        return None if result == request else result

    def without_thinking(self, request: Json) -> Json:
        _drop_thinking([] if _drops_void_thinking(result := copied(request)) else result["messages"])
        return result

    def takes_tool(self, request: Json) -> bool:
        """A `thread` would keep the discarded reply."""
        has_shape = at(request, "output_config", "format") or request.get("output_format")
        return not (has_shape or request.get("thread") or request.get("compaction")) and super().takes_tool(request)

    def name_of_history(self, request: Json, reply: Reply | None = None) -> str:
        name = reply.id if reply else at(request, "thread", "previous_message_id")
        return str(name or "") if request.get("thread") else ""

    def user(self, request: Json) -> str | None:
        """Claude Code's id names the session too, as JSON or after "_session_"."""
        if user := super().user(request):
            with suppress(ValueError, RecursionError):
                parts = json.loads(user)
                return str(at(parts, "account_uuid") or at(parts, "device_id") or user)
            return re.sub(r"^(user_\w{1,80}_account_[\w-]{0,40})_session_[\w-]+$", r"\1", user)
        return None

    def hear(self, reply: Reply, data: Json) -> Event:
        kind, delta = data.get("type"), data.get("delta")
        if kind == "error" or data.get("error"):
            return "error"
        reply.note(data.get("message") if kind == "message_start" else data)
        reply.is_final &= kind != "message_start"
        reply.stored.update([f"/messages/{reply.id}"] if reply.id else [])
        if container := data.get("container") or at(data, "message", "container") or at(delta, "container"):
            reply.stored |= stored.made_in({"container": container})
        for number, block in enumerate(dicts(data.get("content") or [data.get("content_block")])):
            reply.stored |= stored.made_in(block)
            reply.say(block.get("text"))
            reply.think(block.get("thinking"))
            if block.get("type") == "tool_use":
                reply.call(data.get("index", number), block.get("name"), block.get("input"), block.get("id"))
            elif block.get("type") == "web_search_tool_result" and isinstance(block.get("content"), list):
                reply.web_searches.add(str(block.get("tool_use_id")))
        reply.say(at(delta, "text"))
        reply.think(at(delta, "thinking"))
        if at(delta, "partial_json"):
            reply.call(data.get("index"), "", at(delta, "partial_json"))
        return "opening" if kind == "message_start" else "ping" if kind == "ping" else "output"

    def usage(self, reported: Json) -> Usage:
        """Its input leaves out the cached tokens."""
        read, written = amount(reported, "cache_read_input_tokens"), amount(reported, "cache_creation_input_tokens")
        total = amount(reported, "prompt_tokens") or amount(reported, "input_tokens") + read + written
        long = amount(reported.get("cache_creation"), "ephemeral_1h_input_tokens")
        output, searches = amount(reported, "output_tokens", "completion_tokens"), reported.get("server_tool_use")
        return Usage(total, output, read, written, long, web_searches=amount(searches, "web_search_requests"))

    def side_usage(self, reply: Reply) -> list[tuple[str, Usage]]:
        """The top-level figures leave out compaction, an advisor, and a model that began and then declined."""
        steps = dicts(reply.usage.get("iterations"))
        serving = [step.get("model") for step in steps if step.get("type") == "fallback_message"]
        return [
            (str(step.get("model") or ""), self.usage(step))
            for step in steps
            if step.get("type") not in ("message", "fallback_message")
            or (serving and step.get("model") not in serving and amount(step, "output_tokens"))
        ]

    def error(self, status: int, code: str, message: str) -> Json:
        kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def _blocks(item: Json) -> list[Json]:
    return dicts(item.get("content"))


def _compacted_at(items: list[Json]) -> int:
    def compacts(item: Json) -> bool:
        return any(block.get("type") == "compaction" and block.get("content") for block in _blocks(item))

    return max((index for index, item in enumerate(items) if compacts(item)), default=0)


def _in_sight(items: list[tuple[Path, Json]]) -> list[tuple[Path, Json]]:
    """Without what the model is not shown: all before a compaction, and system messages that have been cleared."""
    start = _compacted_at([item for _, item in items])
    asked = max((index for index, (_, item) in enumerate(items) if item.get("role") == "user"), default=0)

    def is_cleared(item: Json) -> bool:
        is_text = not item.get("output_config") and all(block.get("type") == "text" for block in _blocks(item))
        return item.get("role") == "system" and item.get("clear_at") == "next_user_message" and is_text

    return [
        listed for index, listed in enumerate(items) if index >= start and not (index < asked and is_cleared(listed[1]))
    ]


def _loaded_tools(item: Json) -> Iterator[str]:
    """The names of the deferred tools that a message brings into the context."""
    for block in _blocks(item):
        for inner in (*_blocks(block), *dicts(at(block, "content", "tool_references")), block.get("tool")):
            if at(inner, "type") == "tool_reference":
                yield str(at(inner, "tool_name") or at(inner, "name"))


def _tie(holders: list[Message], messages: list[Message]) -> None:
    """A call and all its results become one round. If a person spoke in between, each of them stays instead."""
    between = [message for message in messages if holders[0].index < message.index <= holders[-1].index]
    if any(message.role == "user" for message in between):
        for message in holders:
            message.required = True
    else:
        for message in between:
            message.continues = True


def _drops_void_thinking(request: Json) -> bool:
    """Whether the server has been told to do that."""
    return bool(at(request, "thinking", "block_binding", "prefix_mismatch_behavior") == "drop_block")


def _drop_thinking(items: list[Json]) -> None:
    for item in items:
        if any(block.get("type") in _THINKING for block in _blocks(item)):
            rest = [block for block in item["content"] if block.get("type") not in _THINKING]
            item["content"] = rest or [{"type": "text", "text": GAP}]
