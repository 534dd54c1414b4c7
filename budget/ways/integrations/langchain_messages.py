"""Carry the call of a model that has no SDK client of ours to wrap. Its messages are read as one of our formats."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.utils.function_calling import convert_to_openai_tool

from ctxbudget.calls import Answer, Call, Hear, Steps, life
from ctxbudget.clients.wrapper import Wrapper
from ctxbudget.errors import BudgetError
from ctxbudget.expanding import expand_tool
from ctxbudget.wire import CONTROL_KEY, Json, Route, wire_named
from ctxbudget.wire.fields import dicts

from .langchain_reply import OneReply, calls_of

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_OF_CLAUDE = re.compile(r"(?:redacted_)?thinking|\w*tool_use|\w+_tool_result")
_PLACE = "place"  # of a message among LangChain's; a key that we do not know stays with its message


def life_of(wrapper: Wrapper, request: Any, handler: Callable[[Any], Any]) -> Steps[None]:
    messages = [*filter(None, [request.system_message]), *request.messages]
    # Claude's blocks have rules of their own, which its format knows.
    is_claude = any(_OF_CLAUDE.fullmatch(str(b.get("type"))) for m in messages for b in dicts(m.content))
    body = _body(request, messages, is_claude)
    server = _setting(request, "openai_api_base", "anthropic_api_url", "base_url")
    route = Route(wire_named("anthropic" if is_claude else "chat"))
    call = wrapper.call(body, route, str(server or ""), offers_tool=_takes_tool(request))
    return life(call, partial(_send, call, OneReply(), request, handler, messages, body))


def _send(
    call: Call,
    reply: OneReply,
    request: Any,
    handler: Callable[[Any], Any],
    messages: list[Any],
    body: Json,
    fitted: Json,
    hear: Hear,
) -> Steps[Answer]:
    if fitted["model"] != body["model"]:
        raise BudgetError("the middleware cannot change an agent's model, so it cannot use larger_models")
    given = _contents(body)
    sent = [
        HumanMessage(new) if i is None else messages[i] if new == given[i] else _with_content(messages[i], new)
        for i, new in _contents(fitted).items()
    ]
    system = sent.pop(0) if request.system_message else None
    reply.may_ask = call.outgoing.has_tool
    tools = [*request.tools, expand_tool()] if reply.may_ask else request.tools
    try:
        with reply.filtering_streams(call.reply.think, hides_calls=bool(call.splice)):
            response = yield partial(handler, request.override(messages=sent, system_message=system, tools=tools))
    except Exception as error:
        if message := getattr(error, "ai_message", None):  # it was billed, though it is not in the format asked for
            hear(_as_reply(message))
        raise
    hear(_as_reply(message := response.result[0]))
    is_cached = (message.usage_metadata or {}).get("total_cost") == 0  # so LangChain marks a hit in its own cache
    if call.splice and reply.is_discarded(message):
        reply.discard(message)
        call.splice.said = reply.said
    elif call.splice:
        response = replace(response, result=[reply.given(message), *response.result[1:]])
    return Answer(response, is_billed=not is_cached)


def _takes_tool(request: Any) -> bool:
    """To bind tools to a wrapped model loses what was bound before, and a server's history would keep our call."""
    binds = isinstance(request.model, BaseChatModel) and type(request.model).bind_tools is not BaseChatModel.bind_tools
    return (
        bool(request.tools or (binds and not _setting(request, "tools")))
        and not any(isinstance(tool, dict) and not tool.keys() & {"type", "name", "title"} for tool in request.tools)
        and not request.response_format
        and request.tool_choice in (None, "auto")
        and not _setting(request, "use_previous_response_id", "response_format", "response_schema", "cached_content")
    )


def _contents(body: Json) -> dict[int | None, Any]:
    """A message of recalled pictures has no place."""
    system: dict[int | None, Any] = {0: body["system"]} if "system" in body else {}
    return system | {item.get(_PLACE): item["content"] for item in body["messages"]}


def _setting(request: Any, *names: str) -> Any:
    holders = (request.model_settings, *_settings_of(request.model))
    return next((holder[name] for holder in holders for name in names if holder.get(name)), None)


def _settings_of(model: Any) -> Iterator[Json]:
    """From the outside in, through `bind`, `with_fallbacks` and a configurable model."""
    fields = vars(model)
    if (named := fields.get("_default_config")) and "model_provider" not in named:  # as in "openai:gpt-4o"
        yield {"model": str(named.get("model") or "").split(":", 1)[-1]}
    yield from (
        fields[key] for key in ("kwargs", "_default_config", "model_kwargs") if isinstance(fields.get(key), dict)
    )
    inner = fields.get("bound") or fields.get("runnable") or fields.get("default")
    yield from _settings_of(inner) if inner else [fields]


def _tools(request: Any) -> Iterator[Json]:
    """The schema of a structured reply is counted as a tool, which it becomes for many providers."""
    strategy = request.response_format
    specs = getattr(strategy, "schema_specs", None) or filter(None, [getattr(strategy, "schema_spec", None)])
    schemas = [spec.json_schema for spec in specs] or [*filter(None, [getattr(strategy, "schema", None)])]
    for tool in [*request.tools, *schemas]:
        try:
            yield convert_to_openai_tool(tool)
        except ValueError:  # a provider's own tool, or a schema with no name
            yield {
                "type": "function",
                "function": {"name": "tool", "parameters": tool if isinstance(tool, dict) else {}},
            }


def _body(request: Any, messages: list[Any], is_claude: bool) -> Json:
    items = [{**_item(message, is_claude), _PLACE: place} for place, message in enumerate(messages)]
    system = {"system": items.pop(0)["content"]} if is_claude and request.system_message else {}
    tools = list(_tools(request))
    return system | {
        "model": str(_setting(request, "model_name", "model", "model_id") or ""),
        "messages": items,
        "tools": [tool.get("function", tool) for tool in tools] if is_claude else tools,
        "max_tokens": _setting(request, "max_tokens", "max_completion_tokens", "max_output_tokens"),
        **{key: value for key in ("user", "n", "thinking") if (value := _setting(request, key))},
    }


def _item(message: Any, is_claude: bool) -> Json:
    role, content = _ROLES.get(message.type) or getattr(message, "role", "user"), message.content
    if isinstance(content, list):
        content = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    item = {"role": role, "content": content}
    item |= {CONTROL_KEY: "pin"} if message.additional_kwargs.get(CONTROL_KEY) == "pin" else {}
    calls = calls_of(message)
    if role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": content}
        return item | ({"role": "user", "content": [result]} if is_claude else {"tool_call_id": message.tool_call_id})
    if role == "assistant" and is_claude:
        blocks = [b for b in dicts(content) if b.get("type") != "tool_use"] or [{"type": "text", "text": message.text}]
        uses = [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["args"]} for c in calls]
        return item | {"content": blocks + uses}
    return item | ({"content": message.text, "tool_calls": list(map(_as_call, calls))} if role == "assistant" else {})


def _as_call(call: Json) -> Json:
    arguments = json.dumps(call["args"], ensure_ascii=False, default=str)
    return {
        "id": call["id"] or "",
        "type": "function",
        "function": {"name": call["name"] or "", "arguments": arguments},
    }


def _with_content(message: Any, content: Any) -> Any:
    if results := [block for block in dicts(content) if block.get("type") == "tool_result" and message.type == "tool"]:
        result, recalled = results[0]["content"], [block for block in content if block is not results[0]]
        content = [{"type": "text", "text": result}] if recalled and isinstance(result, str) else result
        content = content + recalled if recalled else content
    elif message.type == "ai" and isinstance(content, list):
        content = [block for block in content if block.get("text") != ""]
    elif message.type == "ai" and (others := [b for b in dicts(message.content) if b.get("type") != "text"]):
        content = [*others, {"type": "text", "text": content}]
    return message.model_copy(update={"content": content})


def _as_reply(message: Any) -> Json:
    """In the fields of both formats."""
    usage, calls = getattr(message, "usage_metadata", None) or {}, calls_of(message)
    given = usage.get("input_token_details") or {}  # at some tiers, the names begin with the tier's
    details = {re.sub("^(?:priority|flex)_", "", name): tokens for name, tokens in given.items()}
    return {
        "model": message.response_metadata.get("model_name"),
        "service_tier": message.response_metadata.get("service_tier"),
        "choices": [{"message": {"content": message.text, "tool_calls": list(map(_as_call, calls))}}],
        "content": _item(message, is_claude=True)["content"],
        "usage": {
            "prompt_tokens": usage.get("input_tokens"),
            "completion_tokens": usage.get("output_tokens"),
            "cache_read_input_tokens": details.get("cache_read"),
            "cache_creation_input_tokens": details.get("cache_creation") or details.get("ephemeral_5m_input_tokens"),
            "cache_creation": details,
        },
    }
