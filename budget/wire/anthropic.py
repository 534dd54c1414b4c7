"""Anthropic's Messages."""

import json
import re

from ctxbudget.compressors.reading.calls import Call
from ctxbudget.compressors.sentences import GAP
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Message, Role

from ..counting.meter import Meter
from ..errors import InvalidRequest
from .base import PREAMBLE, Conversation, Json, Path, Wire, expect, is_pinned, objects, output_limit, place

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_THINKING = ("thinking", "redacted_thinking")
_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "document", "image")
_FORGETS_THINKING = re.compile(r"claude-3|(?:sonnet|haiku)-4(?![-.][6-9]\b)|opus-4(?![-.][5-9]\b)")
# These bind each thinking block to everything before it.
_BINDS_THINKING = re.compile(r"(?:fable|mythos)-(?:5[-.][1-9]\b|[6-9])|(?:opus|sonnet|haiku)-(?:5[-.][5-9]\b|[6-9])")


def looks_anthropic(request: Json) -> bool:
    """Claude is also served through Chat Completions, so its name decides only where the shape does not."""
    messages, tools = (
        [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
        for value in (request.get("messages"), request.get("tools"))
    )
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


class Anthropic(Wire):
    name = "anthropic"
    key = "messages"

    def read(self, request: Json, meter: Meter) -> Conversation:
        if not expect(request.get("messages"), list, ("messages",)):
            raise InvalidRequest("messages is empty")
        conversation = Conversation(
            base_tokens=meter.family.request,
            tool_tokens=self._schemas(request, meter),
            output_tokens=output_limit(request, "max_tokens"),
            compacts=bool(request.get("compaction")),
        )
        conversation.bills_old_thinking = not _FORGETS_THINKING.search(meter.model)
        if _option(request, "thinking", "type") == "enabled":
            conversation.base_tokens += meter.family.thinking
        if request.get("system"):
            conversation.messages.append(system := Message("system", PREAMBLE))
            self.read_content(system, request["system"], ("system",), meter)
        calls: dict[str, Call] = {}
        last: Message | None = None
        for index, (path, item) in enumerate(objects(request["messages"], ("messages",))):
            role = expect(item.get("role"), str, (*path, "role"))
            if role not in _ROLES:
                raise InvalidRequest(f"{place((*path, 'role'))} must be one of {', '.join(_ROLES)}, not {role!r}")
            if item.get("content") is None:
                raise InvalidRequest(f"{place((*path, 'content'))} is missing")
            message = Message(_ROLES[role], index, fixed_tokens=meter.family.message, pinned=is_pinned(item, path))
            self.read_content(message, item["content"], (*path, "content"), meter)
            answered = self._read_results(message, item, path, calls, meter)
            if last and "system" in (role, last.role):  # a system message is only valid between its two neighbours
                last.required = message.required = True
            if role == "assistant":
                message.continues = bool(last and last.role == "assistant")
                calls = (calls if message.continues else {}) | {call.id: call for call in message.calls}
            orphan = bool(answered) and not any(answered) and not any(text.spoken for text in message.texts)
            (conversation.orphans if orphan else conversation.messages).append(message)
            last = message
        return conversation

    def read_block(self, message: Message, block: Json, path: Path, meter: Meter) -> None:
        kind = block.get("type")
        if kind == "tool_use":
            arguments = json.dumps(block.get("input"), ensure_ascii=False, default=str)
            message.calls.append(
                call := Call(expect(block.get("id"), str, (*path, "id")), str(block.get("name")), arguments)
            )
            message.fixed_tokens += meter.call(call.name, call.arguments, len(message.calls))
        elif kind in _THINKING:
            message.sealed = True
            hidden = len(str(block.get("data") or block.get("signature")))
            tokens = meter.text(str(block.get("thinking") or "")) or meter.encrypted(hidden)
            message.fixed_tokens += tokens
            message.thinking_tokens += tokens
        elif kind != "tool_result":
            message.required |= kind == "compaction"
            super().read_block(message, block, path, meter)

    def _read_results(
        self, message: Message, item: Json, path: Path, calls: dict[str, Call], meter: Meter
    ) -> list[bool]:
        """Whether each result in the message has its call."""
        results = [(i, block) for i, block in enumerate(_blocks(item)) if block.get("type") == "tool_result"]
        if results:
            message.role = "tool"
            for text in message.texts:
                text.spoken, text.locked = True, "the user's own words"
        spoken, message.texts = message.texts, []
        for i, block in results:
            key = expect(block.get("tool_use_id"), str, (*path, "content", i, "tool_use_id"))
            self.read_content(
                message,
                block.get("content"),
                (*path, "content", i, "content"),
                meter,
                calls.get(key) or Call(key, "", ""),
            )
        message.texts += spoken
        return [block["tool_use_id"] in calls for _, block in results]

    def _schemas(self, request: Json, meter: Meter) -> int:
        hidden = ("cache_control", "strict")
        tools = [
            {key: tool[key] for key in tool if key not in hidden}
            for _, tool in objects(request.get("tools"), ("tools",))
        ]
        shape = _option(request, "output_config", "format") or request.get("output_format")
        return meter.tools(tools, _option(request, "tool_choice", "type") in ("any", "tool")) + meter.response_format(
            shape
        )

    def write(self, request: Json, conversation: Conversation, edits: Edits) -> Json:
        result = super().write(request, conversation, edits)
        drops_itself = _option(request, "thinking", "block_binding", "prefix_mismatch_behavior") == "drop_block"
        if _BINDS_THINKING.search(str(request.get("model"))) and not drops_itself:
            # An edit voids all later thinking. So does undoing one, for the thinking that was produced after it.
            end = max((message.index for message in conversation.messages if message.sealed), default=0)
            asked = max((message.index for message in conversation.messages if message.role == "user"), default=0)
            edited = (
                result.get("system") != request.get("system") or result["messages"][:end] != request["messages"][:end]
            )
            for item in result["messages"][: None if edited else min(asked, end + 1) * edits.follows_edits]:
                if any(block.get("type") in _THINKING for block in _blocks(item)):
                    rest = [block for block in item["content"] if block.get("type") not in _THINKING]
                    item["content"] = rest or [{"type": "text", "text": GAP}]
        return result


def _blocks(item: Json) -> list[Json]:
    content = item.get("content")
    return [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []


def _option(request: Json, *keys: str) -> object:
    value: object = request
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
