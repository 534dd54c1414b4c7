"""OpenAI's Responses. The reasoning, text and calls of one response are one message, and stay or go together."""

import re

from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.history.turns import Message

from ..counting.meter import Meter
from ..counting.prices import Usage
from ..errors import InvalidRequest
from . import stored
from .base import PREAMBLE, Conversation, Wire
from .fields import Json, Path, amount, at, dicts, expect, is_pinned, objects, output_limit, place
from .reply import UNFINISHED, Event, Reply

_BILLS_OLD_REASONING = re.compile(r"gpt-(5\.[6-9]|[6-9])|deepseek")
_ADDED_TOOLS_TOKENS = 85
# These hold for the rest of the conversation. The first kinds stand alone, and the others need the items beside them.
_STANDING = ("compaction", "compaction_trigger", "additional_tools", "configuration_update")
_LASTING = ("tool_search_call", "tool_search_output", "mcp_list_tools")
_PASSING = re.compile(
    r"message|reasoning(?:_deadline)?|current_time_reminder|item_reference|program(?:_output)?|mcp_approval_re\w+"
    r"|(?:function|custom_tool|computer|(?:local_)?shell|apply_patch|clock|video_(?:metadata|read)|mcp|(?:file|web)_search"
    r"|image_generation|code_interpreter)_call(?:_output)?"
)
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_CAN_LOSE_ID = ("message", "function_call", "custom_tool_call")
_OPENING = ("response.created", "response.in_progress", "response.queued")


class Responses(Wire):
    name = "responses"
    key = "input"
    route = re.compile(r"/responses$")
    metered_route = re.compile(r"/responses/compact$")
    lookup_route = re.compile(r"/responses/[^/]+(?:/cancel)?$")
    text_types = ("input_text", "output_text", "text")
    passing_blocks = frozenset({"input_image", "input_file", "input_audio", "input_video", "refusal"})

    def recognises(self, request: Json) -> bool:
        keys = {"input", "previous_response_id", "conversation"}
        return "messages" not in request and bool(request.keys() & keys or isinstance(request.get("prompt"), dict))

    def tool(self, named: dict[str, str], parameters: Json) -> Json:
        return {"type": "function", **named, "parameters": parameters, "strict": False}

    def fill(self, conversation: Conversation, request: Json, meter: Meter) -> None:
        shape = at(request, "text", "format")
        shown = at(shape, "schema") and {key: shape[key] for key in shape if key not in ("type", "strict")}
        conversation.tool_tokens = meter.tools(_shown(request.get("tools"), ("tools",))) + meter.response_format(shown)
        conversation.output_tokens = output_limit(request, "max_output_tokens")
        conversation.bills_old_thinking = bool(_BILLS_OLD_REASONING.search(meter.model))
        conversation.needs_word = "json" if at(shape, "type") == "json_object" else ""
        conversation.continued = bool(request.get("previous_response_id") or request.get("conversation"))
        for index, key in ((PREAMBLE, "instructions"), (0, "input")):
            if request.get(key) and isinstance(request[key], str):
                message = Message("user" if key == "input" else "system", index, fixed_tokens=meter.family.message)
                self.read_content(message, request[key], (key,), meter)
                conversation.messages.append(message)
        if not isinstance(items := request.get("input"), str):
            self._read_items(conversation, list(objects(items, ("input",))), meter)
        if request.get("prompt"):
            meter.estimated.add("what the server holds")

    def _read_items(self, conversation: Conversation, items: list[tuple[Path, Json]], meter: Meter) -> None:
        conversation.continued |= any(_kind(item) == "item_reference" for _, item in items)
        conversation.compacts = any(_kind(item) == "compaction_trigger" for _, item in items[-1:])
        reasons = any(item.get("type") == "reasoning" for _, item in items)
        calls: dict[str, ToolCall] = {}
        waiting: set[str] = set()
        last: Message | None = None
        for index, (path, item) in enumerate(items):
            kind = _kind(item)
            role = expect(item.get("role"), str, (*path, "role")) if kind == "message" else "assistant"
            if role not in ("user", "assistant", "system", "developer"):
                raise InvalidRequest(
                    f"{place((*path, 'role'))} must be user, assistant, system or developer, not {role!r}"
                )
            if kind.endswith(("_output", "_response")):
                key = str(item.get("call_id") or item.get("id"))
                last = self._output(item, path, calls.get(key), meter)
                waiting.discard(key)
                is_orphan = kind == "function_call_output" and item.get("call_id") and key not in calls
                (conversation.orphans if is_orphan and not conversation.continued else conversation.messages).append(
                    last
                )
            else:
                if role != "assistant" or kind in _STANDING:
                    last = Message("user" if role == "user" else "system", index, continues=bool(waiting))
                    conversation.messages.append(last)
                elif last is None or last.role != "assistant":
                    # A call with an id and no reasoning of its own may lean on the reasoning before the last result.
                    leans = reasons and kind.endswith("_call") and "id" in item and bool(last and last.role == "tool")
                    continues = bool(waiting or leans or item.get("approval_request_id"))
                    last = Message("assistant", index, fixed_tokens=meter.family.message, continues=continues)
                    conversation.messages.append(last)
                if call := self._add(last, kind, item, path, meter):
                    calls[call.id] = call
                    waiting.add(call.id)
            last.pinned |= is_pinned(item, path)
            last.required |= kind in _LASTING
            last.unknown |= kind not in _STANDING + _LASTING and not _PASSING.fullmatch(kind)

    def _add(self, message: Message, kind: str, item: Json, path: Path, meter: Meter) -> ToolCall | None:
        if kind == "message":
            message.fixed_tokens += meter.family.message * (message.role != "assistant")
            self.read_content(message, item.get("content"), (*path, "content"), meter)
        elif (kind.endswith("_call") or kind == "program") and item.get("call_id") is not None:
            arguments = next(filter(None, map(item.get, ("arguments", "input", "action", "operation", "code"))), "")
            call = ToolCall(
                expect(item["call_id"], str, (*path, "call_id")), str(item.get("name") or kind), str(arguments)
            )
            message.calls.append(call)
            message.fixed_tokens += meter.call(call.name, call.arguments, len(message.calls))
            return call
        elif kind == "reasoning":
            meter.estimated.add(kind)
            hidden = len(str(item.get("encrypted_content") or ""))
            tokens = meter.data(item["content"]) if item.get("content") else meter.reasoning(hidden)
            message.fixed_tokens += tokens
            message.thinking_tokens += tokens
        elif kind == "additional_tools":
            message.fixed_tokens += meter.tools(_shown(item.get("tools"), (*path, "tools"))) + _ADDED_TOOLS_TOKENS
        else:
            message.fixed_tokens += meter.block(item)
        return None

    def _output(self, item: Json, path: Path, call: ToolCall | None, meter: Meter) -> Message:
        message = Message("tool", int(path[-1]), fixed_tokens=meter.family.message)
        if item["type"] in _TEXT_OUTPUTS:
            call = call or ToolCall(str(item.get("call_id")), str(item.get("name") or ""), "")
            self.read_content(message, item.get("output"), (*path, "output"), meter, call)
        else:
            message.fixed_tokens += meter.block(item["output"] if isinstance(item.get("output"), dict) else item)
        return message

    def name_of_history(self, request: Json, reply: Reply | None = None) -> str:
        conversation = at(request, "conversation", "id") or request.get("conversation")
        return str(conversation or (reply.id if reply else request.get("previous_response_id")) or "")

    def takes_tool(self, request: Json) -> bool:
        """A `conversation` would keep the discarded reply, and a stored `prompt` has tools that ours would replace."""
        is_plain = at(request, "text", "format", "type") in (None, "text") and bool(request.get("input"))
        return (
            is_plain
            and not any(map(request.get, ("background", "conversation", "prompt")))
            and super().takes_tool(request)
        )

    def appended(self, request: Json, text: str, blocks: list[Json]) -> Json:
        items = request["input"]
        *before, last = [{"role": "user", "content": items}] if isinstance(items, str) else items
        key = "output" if _kind(last) in _TEXT_OUTPUTS else "content"
        if key == "content" and last.get("role") != "user":
            before, last = [*before, last], {"role": "user", "content": []}
        return request | {"input": [*before, last | {key: self._joined(last.get(key), text, blocks)}]}

    def without_void_thinking(self, request: Json, error: str) -> Json | None:
        """Reasoning that led to a call of ours has lost the item after it. Items without ids need no reasoning."""
        if "was provided without its required" not in error or not (items := dicts(request.get("input"))):
            return None
        kept = [
            {key: value for key, value in item.items() if key != "id" or _kind(item) not in _CAN_LOSE_ID}
            for item in items
            if _kind(item) != "reasoning"
        ]
        return None if kept == items else request | {"input": kept}

    def error_event(self, status: int, code: str, message: str) -> Json:
        return {"type": "error", "code": code, "message": message, "param": None, **self.error(status, code, message)}

    def hear(self, reply: Reply, data: Json) -> Event:
        kind, response = str(data.get("type")), data.get("response", data)
        reply.note(response)
        reply.is_final &= at(response, "status") not in UNFINISHED
        if kind == "error" or data.get("error") or at(response, "error"):
            return "error"
        if items := dicts(at(response, "output") or [data.get("item")]):
            reply.stored |= stored.made_in(items) | {f"/responses/{item['id']}" for item in items if item.get("id")}
        for item in items if kind != "response.output_item.added" else ():
            if item.get("type") == "web_search_call" and at(item, "action", "type") in (None, "search"):
                reply.web_searches.add(str(item.get("id")))  # opening a page has no fee
            elif item.get("type") == "file_search_call":
                reply.file_searches.add(str(item.get("id")))
        reply.stored.update([f"/responses/{reply.id}"] if reply.id else [])
        if kind == "response.output_text.delta":
            reply.say(data.get("delta"))
        elif kind in ("response.function_call_arguments.delta", "response.custom_tool_call_input.delta"):
            reply.call(data.get("output_index"), "", data.get("delta"))
        elif kind == "response.output_item.added" and at(data, "item", "call_id"):
            reply.call(data.get("output_index"), at(data, "item", "name"), "", at(data, "item", "call_id"))
        elif kind.endswith(".delta"):
            reply.think(data.get("delta"))
        elif not reply.output_estimate:  # a whole body, or a stream that had no pieces
            for number, item in enumerate(dicts(at(response, "output"))):
                for block in dicts(item.get("content")):
                    (reply.say if block.get("type") == "output_text" else reply.think)(block.get("text"))
                if item.get("call_id"):
                    reply.call(number, item.get("name"), item.get("arguments") or item.get("input"), item["call_id"])
        return "opening" if kind in _OPENING else "ping" if kind == "keepalive" else "output"

    def usage(self, reported: Json) -> Usage:
        details, total = reported.get("input_tokens_details"), amount(reported, "input_tokens", "prompt_tokens")
        return Usage(
            total,
            max(amount(reported, "output_tokens"), amount(reported, "total_tokens") - total),
            amount(details, "cached_tokens"),
            amount(details, "cache_write_tokens"),
            amount(at(details, "cache_write_tokens_details"), "ttl_12h_tokens"),
        )


def _kind(item: Json) -> str:
    return str(item.get("type") or ("item_reference" if "id" in item and "role" not in item else "message"))


def _shown(tools: object, path: Path) -> list[Json]:
    """What the model sees. Of a deferred tool that is its name and description, and inside a namespace nothing."""
    shown: list[Json] = []
    for tool_path, tool in objects(tools, path):
        if tool.get("type") == "namespace":
            members = [member for _, member in objects(tool.get("tools"), (*tool_path, "tools"))]
            shown.append({"name": tool.get("name"), "description": tool.get("description")})
            shown += [member for member in members if not member.get("defer_loading")]
        else:
            shown.append(tool | {"parameters": None} if tool.get("defer_loading") else tool)
    return shown
