"""OpenAI's Chat Completions, and the many servers that speak it."""

from ctxbudget.compressors.reading.calls import Call
from ctxbudget.history.turns import Message, Role

from ..counting.meter import Meter
from ..errors import InvalidRequest
from .base import Conversation, Json, Path, Wire, expect, is_pinned, objects, output_limit, place

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class Chat(Wire):
    name = "chat"
    key = "messages"

    def read(self, request: Json, meter: Meter) -> Conversation:
        if not expect(request.get("messages"), list, ("messages",)):
            raise InvalidRequest("messages is empty")
        conversation = Conversation(
            base_tokens=meter.family.request,
            tool_tokens=self._schemas(request, meter),
            output_tokens=output_limit(request, "max_completion_tokens", "max_tokens"),
        )
        if isinstance(shape := request.get("response_format"), dict) and shape.get("type") == "json_object":
            conversation.needs_word = "json"
        calls: dict[str, Call] = {}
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
            for key in ("reasoning_content", "refusal") if role == "tool" else ("reasoning_content", "refusal", "name"):
                if isinstance(item.get(key), str):
                    message.fixed_tokens += meter.text(item[key]) + (key == "name")
            (conversation.orphans if role == "tool" and call is None else conversation.messages).append(message)
        if (
            meter.family.typescript
            and request.get("tools", request.get("functions"))
            and conversation.messages[:1]
            and conversation.messages[0].role == "system"
        ):
            conversation.tool_tokens -= meter.family.message  # the tools are shown inside the system message
        return conversation

    def _calls(self, item: Json, path: Path) -> list[Call]:
        calls = []
        for at, call in objects(item.get("tool_calls"), (*path, "tool_calls")):
            kind = "custom" if "custom" in call else "function"
            body = expect(call.get(kind), dict, (*at, kind))
            name = expect(body.get("name"), str, (*at, kind, "name"))
            calls.append(
                Call(
                    expect(call.get("id"), str, (*at, "id")),
                    name,
                    str(body.get("arguments") or body.get("input") or ""),
                )
            )
        if isinstance(legacy := item.get("function_call"), dict):
            calls.append(Call(str(legacy.get("name")), str(legacy.get("name")), str(legacy.get("arguments") or "")))
        return calls

    def _schemas(self, request: Json, meter: Meter) -> int:
        tools = [tool for key in ("tools", "functions") for _, tool in objects(request.get(key), (key,))]
        tokens = meter.tools([tool["function"] if isinstance(tool.get("function"), dict) else tool for tool in tools])
        shape = request.get("response_format")
        return tokens + meter.response_format(shape.get("json_schema") if isinstance(shape, dict) else None)
