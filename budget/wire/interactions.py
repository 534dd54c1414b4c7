"""Gemini's Interactions. The thoughts, text and calls of one reply are one message, and stay or go together."""

import json
import re
from contextlib import suppress
from typing import Any

from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.history.turns import Message, Text

from ..counting.meter import Meter
from ..counting.prices import Usage
from . import stored
from .base import PREAMBLE, Conversation, Wire
from .fields import Json, Path, amount, at, dicts, expect, is_pinned, objects, output_limit
from .reply import UNFINISHED, Event, Reply

_CONTENT = ("text", "image", "audio", "video", "document")
_STEPS = ("user_input", "model_output", "thought", "function_result")
_OWN_KEYS = {"previous_interaction_id", "system_instruction", "generation_config", "continuation_token", "agent"}


class Interactions(Wire):
    name = "interactions"
    provider = "gemini"
    key = "input"
    route = re.compile(r"/interactions$")
    lookup_route = re.compile(r"/interactions/[^/]+(?:/cancel)?$")
    passing_blocks = frozenset(_CONTENT)
    continuation_key = "continuation_token"

    def recognises(self, request: Json) -> bool:
        has_steps = any(item.get("type") in (*_STEPS, "text") for item in dicts(request.get("input")))
        return not request.keys() & {"messages", "contents"} and bool(has_steps or request.keys() & _OWN_KEYS)

    def tool(self, named: dict[str, str], parameters: Json) -> Json:
        return {"type": "function", **named, "parameters": parameters}

    def user(self, request: Json) -> str | None:
        return super().user({"user": at(request, "labels", "user")})

    def name_of_history(self, request: Json, reply: Reply | None = None) -> str:
        return reply.id if reply else str(request.get("previous_interaction_id") or "")

    def takes_tool(self, request: Json) -> bool:
        is_text = set(request.get("response_modalities") or ()) <= {"text"} and bool(request.get("input"))
        others = ("background", "agent", "cached_content", "response_format", "response_mime_type")
        return is_text and not any(map(request.get, others)) and _choice(request) in ("auto", "none")

    def may_call(self, request: Json) -> bool:
        return _choice(request) != "none"

    def fill(self, conversation: Conversation, request: Json, meter: Meter) -> None:
        tools = [tool for _, tool in objects(request.get("tools"), ("tools",))]
        conversation.tool_tokens = meter.tools(tools) + meter.response_format(request.get("response_format"))
        config = expect(request.get("generation_config") or {}, dict, ("generation_config",))
        conversation.output_tokens = output_limit(config, "max_output_tokens")
        conversation.continued = bool(request.get("previous_interaction_id"))
        if request.get("cached_content") or request.get("agent"):
            meter.estimated.add("what the server holds")
        if request.get("system_instruction"):
            conversation.messages.append(system := Message("system", PREAMBLE))
            self.read_content(system, request["system_instruction"], ("system_instruction",), meter)
        given = request.get("input")
        if _has_steps(given):
            self._read_steps(conversation, list(objects(given, ("input",))), meter)
        elif given:  # one message of the user's
            conversation.messages.append(message := Message("user", 0, fixed_tokens=meter.family.message))
            if not isinstance(given, dict):
                self.read_content(message, given, ("input",), meter)
            elif given.get("type") == "text":
                self.read_content(message, given.get("text"), ("input", "text"), meter)
            else:
                self.read_block(message, given, ("input",), meter)

    def _read_steps(self, conversation: Conversation, steps: list[tuple[Path, Json]], meter: Meter) -> None:
        calls: dict[str, ToolCall] = {}
        last: Message | None = None
        for index, (path, step) in enumerate(steps):
            kind = str(step.get("type"))
            if kind == "function_result":
                key = expect(step.get("call_id"), str, (*path, "call_id"))
                last = Message("tool", index, fixed_tokens=meter.family.message)
                self._read_result(last, step, path, calls.get(key) or ToolCall(key, str(step.get("name")), ""), meter)
                is_known = key in calls or conversation.continued
                (conversation.messages if is_known else conversation.orphans).append(last)
            else:
                is_users = kind == "user_input" or step.get("role") == "user"
                if is_users or last is None or last.role != "assistant":
                    last = Message("user" if is_users else "assistant", index, fixed_tokens=meter.family.message)
                    conversation.messages.append(last)
                self._add(last, step, path, meter)
                calls |= {call.id: call for call in last.calls}
            last.pinned |= is_pinned(step, path)

    def _add(self, message: Message, step: Json, path: Path, meter: Meter) -> None:
        kind = str(step.get("type"))
        if kind == "function_call":
            arguments = json.dumps(step.get("arguments") or {}, ensure_ascii=False, default=str)
            call = ToolCall(expect(step.get("id"), str, (*path, "id")), str(step.get("name")), arguments)
            message.calls.append(call)
            message.fixed_tokens += meter.call(call.name, call.arguments, len(message.calls))
        elif kind == "thought":
            message.fixed_tokens += meter.signature(step.get("signature"))
        elif kind in ("user_input", "model_output") or "role" in step:
            self.read_content(message, step.get("content"), (*path, "content"), meter)
        else:
            message.fixed_tokens += meter.block(step)
            message.unknown |= not kind.endswith(("_call", "_result"))  # those are of the tools that Google runs

    def _read_result(self, message: Message, step: Json, path: Path, call: ToolCall, meter: Meter) -> None:
        result = step.get("result")
        if isinstance(result, str) or (dicts(result) and all(block.get("type") in _CONTENT for block in dicts(result))):
            return self.read_content(message, result, (*path, "result"), meter, call)
        text = json.dumps(result, ensure_ascii=False, default=str)
        message.texts.append(Text(text, (*path, "result"), call, meter.text(text)))

    def put(self, holder: Any, path: Path, text: str) -> None:
        """A result that was an object stays one if it still can."""
        value: object = text
        if isinstance(holder[path[-1]], dict):
            with suppress(ValueError, RecursionError):
                value = json.loads(text)
        holder[path[-1]] = value if isinstance(value, dict) else text

    def appended(self, request: Json, text: str, blocks: list[Json]) -> Json:
        given = request["input"]
        content = [{"type": "text", "text": given}] if isinstance(given, str) else dicts(given) or [given]
        *before, last = given if _has_steps(given) else [{"type": "user_input", "content": content}]
        key = "result" if last.get("type") == "function_result" else "content"
        if key == "content" and last.get("type") != "user_input" and last.get("role") != "user":
            before, last = [*before, last], {"type": "user_input", "content": []}
        old = last.get(key)
        is_content = isinstance(old, str) or all(at(block, "type") in _CONTENT for block in old or ())
        joined = self._joined(old if is_content else json.dumps(old, ensure_ascii=False), text, blocks)
        return request | {"input": [*before, last | {key: joined}]}

    def hear(self, reply: Reply, data: Json) -> Event:
        kind, interaction = data.get("event_type"), data.get("interaction", data)
        if kind == "error" or data.get("error"):
            return "error"
        reply.note(interaction)
        reply.is_final &= kind not in ("step.stop", "interaction.created")
        reply.is_final &= at(interaction, "status") not in UNFINISHED
        reply.continuation = str(at(interaction, "continuation_token") or reply.continuation)
        reply.stored.update([f"/interactions/{reply.id}"] if reply.id else [])
        reply.stored |= stored.made_in({"environment_id": at(interaction, "environment_id")})
        steps = dicts([data.get("step")] if kind or reply.output_estimate else at(interaction, "steps"))
        for number, step in enumerate(steps):
            for block in dicts(step.get("content")) if step.get("type") == "model_output" else ():
                reply.say(block.get("text"))
            if step.get("type") == "function_call":
                reply.call(data.get("index", number), step.get("name"), step.get("arguments"), step.get("id"))
        reply.say(at(data, "delta", "text"))
        if at(data, "delta", "type") == "arguments_delta":
            reply.call(data.get("index"), "", at(data, "delta", "arguments"))
        return "opening" if kind in ("interaction.created", "interaction.status_update") else "output"

    def usage(self, reported: Json) -> Usage:
        def of(key: str, name: str, kind: str, count: str = "tokens") -> int:
            return sum(amount(detail, count) for detail in dicts(reported.get(key)) if detail.get(name) == kind)

        return Usage(
            amount(reported, "total_input_tokens") + amount(reported, "total_tool_use_tokens"),
            amount(reported, "total_output_tokens") + amount(reported, "total_thought_tokens"),
            amount(reported, "total_cached_tokens"),
            audio_input_tokens=of("input_tokens_by_modality", "modality", "audio"),
            audio_output_tokens=of("output_tokens_by_modality", "modality", "audio"),
            image_output_tokens=of("output_tokens_by_modality", "modality", "image"),
            video_output_tokens=of("output_tokens_by_modality", "modality", "video"),
            web_searches=of("grounding_tool_count", "type", "google_search", "count"),
        )

    def error(self, status: int, code: str, message: str) -> Json:
        return {"error": {"code": code, "message": message}}

    def error_event(self, status: int, code: str, message: str) -> Json:
        return {"event_type": "error", **self.error(status, code, message)}


def _has_steps(given: object) -> bool:
    """Otherwise the input is the content of one message."""
    return isinstance(given, list) and not all(at(item, "type") in _CONTENT for item in given)


def _choice(request: Json) -> object:
    return at(request, "generation_config", "tool_choice") or "auto"
