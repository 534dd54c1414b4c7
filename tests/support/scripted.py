"""A model that follows a script in any of the four formats, and the real SDKs' ways of reading its replies.

A reply is a list of parts: a string is text, and `Think` and `Use` are the others. Each bills 10 tokens in and 2 out.
"""

import json
from itertools import count
from typing import NamedTuple

import anthropic
import openai
from formats import as_anthropic, as_gemini, as_responses
from google import genai
from loopback import USAGE, completion, generated, message, response

APIS = ("chat", "responses", "anthropic", "gemini")
TOOL = {"name": "web_search", "description": "Search the web.", "parameters": {"type": "object", "properties": {}}}


class Think(NamedTuple):
    text: str


class Use(NamedTuple):
    name: str
    arguments: dict


class Heard(NamedTuple):
    text: str
    calls: list
    tokens: int


def follow(server, *replies):
    """The last reply is repeated. A function stands for the server's whole answer."""
    hops = count()

    def reply(path, body):
        parts = replies[min(hop := next(hops), len(replies) - 1)]
        if callable(parts):
            return parts(path, body)
        parts = [
            part
            for part in parts
            if not isinstance(part, Use) or f'"{part.name}"' in str(json.dumps(body.get("tools")))
        ]
        return 200, written(path, body, parts or ["I cannot tell."], hop)

    server.reply = reply


def written(path, body, parts, hop=0):
    write = _gemini if "enerateContent" in path else _responses if "/responses" in path else _chat
    whole, events = (_anthropic if "/messages" in path else write)(parts, hop, body)
    return events if body.get("stream") or ":stream" in path else whole


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(parts, hop, body):
    uses = [part for part in parts if isinstance(part, Use)]
    calls = [
        {"id": f"c{hop}{i}", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for i, (name, arguments) in enumerate(uses)
    ]
    text = "".join(part for part in parts if isinstance(part, str))
    whole = completion({"content": text or None} | ({"tool_calls": calls} if calls else {})) | {"id": f"c{hop}"}
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(text) if half)]
    for i, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": i, "function": call["function"] | {"arguments": ""}}]})
        deltas += [
            {"tool_calls": [{"index": i, "function": {"arguments": half}}]}
            for half in _halves(call["function"]["arguments"])
        ]
    base = {"id": whole["id"], "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [
        *({"delta": delta} for delta in deltas),
        {"delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]},
    ]
    usage = [base | {"choices": [], "usage": USAGE}] * bool(body.get("stream_options"))
    return whole, [*(base | {"choices": [choice | {"index": 0}]} for choice in choices), *usage, b"data: [DONE]\n\n"]


def _responses(parts, hop, _):
    items, events = [], []
    for i, part in enumerate(parts):
        place = {"output_index": i, "item_id": f"item{hop}{i}"}
        if isinstance(part, Use):
            item = {
                "type": "function_call",
                "call_id": f"c{hop}{i}",
                "name": part.name,
                "arguments": json.dumps(part.arguments),
            }
            empty = {"arguments": ""}
            deltas = [
                {"type": "response.function_call_arguments.delta", "delta": half} for half in _halves(item["arguments"])
            ]
        elif isinstance(part, Think):
            item, empty, deltas = {"type": "reasoning", "summary": [], "encrypted_content": part.text}, {}, []
        else:
            text = {"type": "output_text", "text": part, "annotations": []}
            item, empty = {"type": "message", "role": "assistant", "content": [text]}, {"content": []}
            deltas = [{"type": "response.content_part.added", "content_index": 0, "part": text | {"text": ""}}]
            deltas += [
                {"type": "response.output_text.delta", "content_index": 0, "delta": half, "logprobs": []}
                for half in _halves(part)
            ]
        items.append(item := item | {"id": place["item_id"], "status": "completed"})
        events += [{"type": "response.output_item.added", "output_index": i, "item": item | empty}]
        events += [
            *(delta | place for delta in deltas),
            {"type": "response.output_item.done", "output_index": i, "item": item},
        ]
    whole = response(items) | {"id": f"resp_{hop}"}
    opening = {"type": "response.created", "response": whole | {"output": [], "usage": None, "status": "in_progress"}}
    events = [opening, *events, {"type": "response.completed", "response": whole}]
    return whole, [event | {"sequence_number": n} for n, event in enumerate(events)]


def _anthropic(parts, hop, _):
    blocks, events = [], []
    for i, part in enumerate(parts):
        if isinstance(part, Use):
            block = {"type": "tool_use", "id": f"c{hop}{i}", "name": part.name, "input": part.arguments}
            empty, deltas = (
                {"input": {}},
                [{"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(part.arguments))],
            )
        elif isinstance(part, Think):
            block, empty = (
                {"type": "thinking", "thinking": part.text, "signature": f"sig{hop}"},
                {"thinking": "", "signature": ""},
            )
            deltas = [
                {"type": "thinking_delta", "thinking": part.text},
                {"type": "signature_delta", "signature": f"sig{hop}"},
            ]
        else:
            block, empty = {"type": "text", "text": part}, {"text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(part)]
        blocks.append(block)
        events.append({"type": "content_block_start", "index": i, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": i, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": i})
    stop = {"stop_reason": "tool_use" if any(isinstance(part, Use) for part in parts) else "end_turn"}
    whole = message() | {"id": f"m{hop}", "content": blocks} | stop
    opening = whole | {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
    ending = [{"type": "message_delta", "delta": stop, "usage": whole["usage"]}, {"type": "message_stop"}]
    return whole, [{"type": "message_start", "message": opening}, *events, *ending]


def _gemini(parts, hop, _):
    """Only the first call is signed."""
    parts = [
        {"functionCall": {"name": part.name, "args": part.arguments}} if isinstance(part, Use) else {"text": part}
        for part in parts
        if not isinstance(part, Think)
    ]
    for part in [part for part in parts if "functionCall" in part][:1]:
        part["thoughtSignature"] = f"c2ln{hop:04}"
    whole = generated({})
    whole["candidates"][0]["content"]["parts"] = parts
    events = [generated(part, is_last=part is parts[-1]) for part in parts]
    for body in (whole, *events):
        usage = body["usageMetadata"]
        usage["totalTokenCount"] = sum(usage.values())
    return whole, events


def arguments_for(api, request, has_tools=False):
    """Of the SDK's method, for a request in the chat format."""
    if api == "gemini":
        tools = {"tools": [{"function_declarations": [TOOL]}]} if has_tools else {}
        return {"model": "gemini-2.5-flash", "contents": as_gemini(request)["contents"], "config": tools}
    tool, converted = {
        "chat": ({"type": "function", "function": TOOL | {"strict": True}}, dict),
        "responses": ({"type": "function", **TOOL}, lambda given: as_responses(given) | {"store": False}),
        "anthropic": ({"name": TOOL["name"], "input_schema": TOOL["parameters"]}, as_anthropic),
    }[api]
    return converted(request) | ({"tools": [tool]} if has_tools else {})


def client_for(api, root, is_async=False, key="k"):
    if api == "gemini":
        return genai.Client(api_key=key, http_options={"base_url": root})
    if api == "anthropic":
        return (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
            base_url=root, api_key=key, max_retries=0
        )
    return (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{root}/v1", api_key=key, max_retries=0)


_FINAL = {"chat": "get_final_completion", "responses": "get_final_response", "anthropic": "get_final_message"}


def resource_of(api, client):
    return client.chat.completions if api == "chat" else client.responses if api == "responses" else client.messages


def ask(api, client, arguments, streams):
    """A stream goes through the SDK's own accumulator."""
    if api == "gemini":
        models = client.models
        return list(models.generate_content_stream(**arguments)) if streams else [models.generate_content(**arguments)]
    if not streams:
        return resource_of(api, client).create(**arguments)
    with resource_of(api, client).stream(**arguments, **_usage_option(api)) as stream:
        return getattr(stream, _FINAL[api])()


async def ask_async(api, client, arguments, streams):
    if api == "gemini" and streams:
        return [piece async for piece in await client.aio.models.generate_content_stream(**arguments)]
    if api == "gemini":
        return [await client.aio.models.generate_content(**arguments)]
    if not streams:
        return await resource_of(api, client).create(**arguments)
    async with resource_of(api, client).stream(**arguments, **_usage_option(api)) as stream:
        return await getattr(stream, _FINAL[api])()


def _usage_option(api):
    return {"stream_options": {"include_usage": True}} if api == "chat" else {}


def heard(api, reply):
    if api == "chat":
        said = reply.choices[0].message
        assert (reply.choices[0].finish_reason == "tool_calls") == bool(said.tool_calls)
        return Heard(
            said.content or "", [call.function.name for call in said.tool_calls or ()], reply.usage.total_tokens
        )
    if api == "responses":
        calls = [item.name for item in reply.output if item.type == "function_call"]
        return Heard(reply.output_text, calls, reply.usage.total_tokens)
    if api == "anthropic":
        calls, usage = [block.name for block in reply.content if block.type == "tool_use"], reply.usage
        assert (reply.stop_reason == "tool_use") == bool(calls)
        tokens = (
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens + usage.output_tokens
        )
        return Heard("".join(block.text for block in reply.content if block.type == "text"), calls, tokens)
    parts = [part for piece in reply for part in piece.candidates[0].content.parts]
    assert [bool(piece.candidates[0].finish_reason) for piece in reply] == [False] * (len(reply) - 1) + [True]
    calls = [part.function_call.name for part in parts if part.function_call]
    return Heard("".join(part.text or "" for part in parts), calls, reply[-1].usage_metadata.total_token_count)
