"""OpenAI's Chat Completions, and the many servers that speak it."""

import re

from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.history.turns import Message, Role

from ..counting.meter import Meter
from ..counting.prices import Usage
from ..errors import InvalidRequest
from .base import Conversation, Wire
from .fields import Json, Path, amount, at, dicts, expect, is_pinned, objects, output_limit, place
from .reply import Event, Reply

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}

# The older form of tools, speech, a predicted output, and the ways in which vLLM and llama.cpp constrain a reply.
_NO_TOOLS = (
    *("functions", "audio", "prediction", "web_search_options", "grammar", "json_schema", "structured_outputs"),
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
)
_OF_THINKING = ("thinking_blocks", "reasoning_content", "provider_specific_fields")
_REASONS_WITHOUT_TOOLS = re.compile(r"^gpt-(?:5\.[4-9]|[6-9])")


class Chat(Wire):
    name = "chat"
    key = "messages"
    route = re.compile(r"/chat/completions$")
    metered_route = re.compile(r"/completions?$")
    passing_blocks = frozenset(
        {"image_url", "input_audio", "audio_url", "video_url", "file", "document_url", "refusal", "thinking"}
    )

    def recognises(self, request: Json) -> bool:
        return True  # it is asked last

    def tool(self, named: dict[str, str], parameters: Json) -> Json:
        return {"type": "function", "function": {**named, "parameters": parameters}}

    def fill(self, conversation: Conversation, request: Json, meter: Meter) -> None:
        if not expect(request.get("messages"), list, ("messages",)):
            raise InvalidRequest("messages is empty")
        conversation.tool_tokens = self._schemas(request, meter)
        conversation.output_tokens = output_limit(request, "max_completion_tokens", "max_tokens")
        if isinstance(shape := request.get("response_format"), dict) and shape.get("type") == "json_object":
            conversation.needs_word = "json"
        calls: dict[str, ToolCall] = {}
        for index, (path, item) in enumerate(objects(request["messages"], ("messages",))):
            role = expect(item.get("role"), str, (*path, "role"))
            if role not in _ROLES:
                raise InvalidRequest(f"{place((*path, 'role'))} must be one of {', '.join(_ROLES)}, not {role!r}")
            message = Message(_ROLES[role], index, fixed_tokens=meter.family.message, pinned=is_pinned(item, path))
            call = None
            if message.role == "tool":
                id_key = "tool_call_id" if role == "tool" else "name"
                call = calls.get(expect(item.get(id_key), str, (*path, id_key)))
            elif message.role != "system":
                message.calls = self._calls(item, path)
                message.fixed_tokens += sum(meter.call(c.name, c.arguments, i) for i, c in enumerate(message.calls, 1))
                calls = {made.id: made for made in message.calls}
            if role in ("user", "system") and item.get("content") is None:
                raise InvalidRequest(f"{place((*path, 'content'))} is missing")
            self.read_content(message, item.get("content"), (*path, "content"), meter, call)
            for text in (_reasoning(item), item.get("refusal")):
                message.fixed_tokens += meter.text(text) if isinstance(text, str) else 0
            if role != "tool" and isinstance(item.get("name"), str):
                message.fixed_tokens += meter.text(item["name"]) + 1
                message.name = item["name"] if item["name"] != role else ""
            (conversation.orphans if role == "tool" and call is None else conversation.messages).append(message)
        if (
            meter.family.typescript
            and request.get("tools", request.get("functions"))
            and conversation.messages[:1]
            and conversation.messages[0].role == "system"
        ):
            conversation.tool_tokens -= meter.family.message  # the tools are shown inside the system message

    def _calls(self, item: Json, path: Path) -> list[ToolCall]:
        calls = []
        for call_path, call in objects(item.get("tool_calls"), (*path, "tool_calls")):
            kind = "custom" if call.get("custom") else "function"
            body = expect(call.get(kind), dict, (*call_path, kind))
            name, arguments = expect(body.get("name"), str, (*call_path, kind, "name")), _arguments(body)
            calls.append(ToolCall(expect(call.get("id"), str, (*call_path, "id")), name, str(arguments or "")))
        if isinstance(legacy := item.get("function_call"), dict):
            calls.append(ToolCall(str(legacy.get("name")), str(legacy.get("name")), str(legacy.get("arguments") or "")))
        return calls

    def _schemas(self, request: Json, meter: Meter) -> int:
        tools = [tool for key in ("tools", "functions") for _, tool in objects(request.get(key), (key,))]
        tokens = meter.tools([tool["function"] if isinstance(tool.get("function"), dict) else tool for tool in tools])
        return tokens + meter.response_format(at(request, "response_format", "json_schema"))

    def takes_tool(self, request: Json) -> bool:
        is_plain = at(request, "response_format", "type") in (None, "text") and not any(map(request.get, _NO_TOOLS))
        reasons = request.get("reasoning_effort") not in (None, "none")
        is_refused = reasons and not request.get("tools") and _REASONS_WITHOUT_TOOLS.search(str(request.get("model")))
        return is_plain and not is_refused and super().takes_tool(request)

    def _extended(self, item: Json, text: str, blocks: list[Json]) -> list[Json]:
        if blocks and item.get("role") != "user":  # only a user's message can hold pictures
            return [*super()._extended(item, text, []), {"role": "user", "content": blocks}]
        return super()._extended(item, text, blocks)

    def without_void_thinking(self, request: Json, error: str) -> Json | None:
        """LiteLLM carries Claude's thinking in these fields."""
        if "bound to a different conversation" not in error:
            return None
        given = dicts(request.get("messages"))
        kept = [{key: value for key, value in message.items() if key not in _OF_THINKING} for message in given]
        return None if kept == given else request | {"messages": kept}

    def asking_for_usage(self, request: Json) -> Json | None:
        options = request.get("stream_options") or {}
        if not request.get("stream") or not isinstance(options, dict) or options.get("include_usage") is True:
            return None
        return {**request, "stream_options": {**options, "include_usage": True}}

    def hear(self, reply: Reply, data: Json) -> Event:
        if data.get("error") or data.get("object") == "error":
            return "error"
        reply.note(data)
        for choice in dicts(data.get("choices")):
            reply.note(choice)  # Moonshot streams its usage here
            part = choice.get("message") or choice.get("delta")
            reply.say(at(part, "content") or choice.get("text"))
            reply.think(_reasoning(part))
            reply.stored.update([f"/audio/{spoken}"] if (spoken := at(part, "audio", "id")) else [])
            for number, call in enumerate(dicts(at(part, "tool_calls"))):
                body = call.get("function") or call.get("custom")
                reply.call((choice.get("index"), call.get("index", number)), at(body, "name"), _arguments(body))
        return "output" if data.get("choices") != [] else "usage" if data.get("usage") else "opening"

    def usage(self, reported: Json) -> Usage:
        """The fields of OpenAI, DeepSeek, Moonshot, and gateways in front of Claude."""
        details, total = reported.get("prompt_tokens_details"), amount(reported, "prompt_tokens", "input_tokens")
        read = amount(reported, "cache_read_input_tokens", "prompt_cache_hit_tokens", "cached_tokens")
        return Usage(
            total,
            # Some servers count thinking in the total alone.
            max(amount(reported, "completion_tokens", "output_tokens"), amount(reported, "total_tokens") - total),
            amount(details, "cached_tokens") or read,
            amount(details, "cache_write_tokens") or amount(reported, "cache_creation_input_tokens"),
            amount(at(details, "cache_write_tokens_details"), "ttl_12h_tokens")
            or amount(reported.get("cache_creation"), "ephemeral_1h_input_tokens")
            or amount(at(details, "cache_creation_token_details"), "ephemeral_1h_input_tokens"),
            audio_input_tokens=amount(details, "audio_tokens"),
            audio_output_tokens=amount(reported.get("completion_tokens_details"), "audio_tokens"),
            web_searches=amount(reported.get("server_tool_use"), "web_search_requests")
            or amount(details, "web_search_requests"),
        )


def _reasoning(message: object) -> object:
    return at(message, "reasoning_content") or at(message, "reasoning")


def _arguments(function: object) -> object:
    return at(function, "arguments") or at(function, "input")
