"""OpenAI's Responses. The reasoning, text and calls of one response are one message, and stay or go together."""

import re

from ctxbudget.compressors.reading.calls import Call
from ctxbudget.history.turns import Message

from ..counting.meter import Meter
from ..errors import InvalidRequest
from .base import PREAMBLE, Conversation, Json, Path, Wire, expect, is_pinned, objects, output_limit, place

_BILLS_OLD_REASONING = re.compile(r"gpt-(5\.[6-9]|[6-9])|deepseek")
_ADDED_TOOLS_TOKENS = 85
_ALWAYS_SENT = ("compaction", "compaction_trigger", "additional_tools")


class Responses(Wire):
    name = "responses"
    key = "input"
    text_types = ("input_text", "output_text", "text")

    def read(self, request: Json, meter: Meter) -> Conversation:
        options = request["text"] if isinstance(request.get("text"), dict) else {}
        shape = options["format"] if isinstance(options.get("format"), dict) else {}
        tools = [tool for _, tool in objects(request.get("tools"), ("tools",))]
        conversation = Conversation(
            base_tokens=meter.family.request,
            tool_tokens=meter.tools(tools)
            + meter.response_format(
                shape.get("schema") and {key: shape[key] for key in shape if key not in ("type", "strict")}
            ),
            output_tokens=output_limit(request, "max_output_tokens"),
            bills_old_thinking=bool(_BILLS_OLD_REASONING.search(meter.model)),
            needs_word="json" if shape.get("type") == "json_object" else "",
            continued=bool(request.get("previous_response_id") or request.get("conversation")),
        )
        items = request.get("input")
        if items is None and not (conversation.continued or request.get("prompt")):
            raise InvalidRequest("input is missing")
        for index, key in ((PREAMBLE, "instructions"), (0, "input")):
            if request.get(key) and isinstance(request[key], str):
                message = Message("user" if key == "input" else "system", index, fixed_tokens=meter.family.message)
                self.read_content(message, request[key], (key,), meter)
                conversation.messages.append(message)
        if not isinstance(items, str):
            self._read_items(conversation, list(objects(items, ("input",))), meter)
        for message in conversation.messages if conversation.continued else ():
            message.required = message.continues = True
        if conversation.continued or request.get("prompt"):
            meter.estimated.add("what the server holds")
        return conversation

    def _read_items(self, conversation: Conversation, items: list[tuple[Path, Json]], meter: Meter) -> None:
        conversation.continued |= any(_kind(item) == "item_reference" for _, item in items)
        conversation.compacts = any(_kind(item) == "compaction_trigger" for _, item in items[-1:])
        reasons = any(item.get("type") == "reasoning" for _, item in items)
        calls: dict[str, Call] = {}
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
                key = str(item.get("call_id") or item.get("approval_request_id"))
                last = self._output(item, path, calls.get(key), meter)
                waiting.discard(key)
                orphan = kind == "function_call_output" and key not in calls and not conversation.continued
                (conversation.orphans if orphan else conversation.messages).append(last)
            else:
                if role != "assistant" or kind in _ALWAYS_SENT:
                    last = Message("user" if role == "user" else "system", index, continues=bool(waiting))
                    conversation.messages.append(last)
                elif last is None or last.role != "assistant":
                    # A call with an id and no reasoning of its own may lean on the reasoning before the last result.
                    leans = reasons and kind.endswith("_call") and "id" in item and bool(last and last.role == "tool")
                    last = Message(
                        "assistant", index, fixed_tokens=meter.family.message, continues=bool(waiting) or leans
                    )
                    conversation.messages.append(last)
                self._add(last, kind, item, path, meter)
                if kind.endswith("_call") and "call_id" in item:
                    calls[last.calls[-1].id] = last.calls[-1]
                    waiting.add(last.calls[-1].id)
            last.pinned |= is_pinned(item, path)

    def _add(self, message: Message, kind: str, item: Json, path: Path, meter: Meter) -> None:
        if kind == "message":
            message.fixed_tokens += meter.family.message * (message.role != "assistant")
            self.read_content(message, item.get("content"), (*path, "content"), meter)
        elif kind.endswith("_call") and "call_id" in item:
            arguments = item.get("arguments") or item.get("input") or item.get("action") or ""
            call = Call(expect(item["call_id"], str, (*path, "call_id")), str(item.get("name") or kind), str(arguments))
            message.calls.append(call)
            message.fixed_tokens += meter.call(call.name, call.arguments, len(message.calls))
        elif kind == "reasoning":
            meter.estimated.add(kind)
            hidden = len(str(item.get("encrypted_content") or ""))
            tokens = meter.data(item["content"]) if item.get("content") else meter.reasoning(hidden)
            message.fixed_tokens += tokens
            message.thinking_tokens += tokens
        elif kind == "additional_tools":
            tools = [tool for _, tool in objects(item.get("tools"), (*path, "tools"))]
            message.fixed_tokens += meter.tools(tools) + _ADDED_TOOLS_TOKENS
        else:
            message.fixed_tokens += meter.block(item)

    def _output(self, item: Json, path: Path, call: Call | None, meter: Meter) -> Message:
        message = Message("tool", int(path[-1]), fixed_tokens=meter.family.message)
        if item["type"] in ("function_call_output", "custom_tool_call_output"):
            call = call or Call(expect(item.get("call_id"), str, (*path, "call_id")), "", "")
            self.read_content(message, item.get("output"), (*path, "output"), meter, call)
        else:
            message.fixed_tokens += meter.block(item["output"] if isinstance(item.get("output"), dict) else item)
        return message


def _kind(item: Json) -> str:
    return str(item.get("type") or ("item_reference" if "id" in item and "role" not in item else "message"))
