"""The same conversation in each format, and a checker of the rules by which providers refuse requests."""

import json
import re
from itertools import pairwise

from builders import assert_paired


def as_responses(request, reasoning=False):
    system, *messages = request["messages"]
    items = []
    for n, message in enumerate(messages):
        if message["role"] == "tool":
            items.append(
                {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
            )
        elif message["role"] == "user":
            items.append(message)
        else:
            items += [
                {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": "gAAA" * 300}
            ] * reasoning
            if message["content"]:
                items.append(
                    {
                        "type": "message",
                        "role": "assistant",
                        "id": f"msg_{n}",
                        "phase": "final_answer",
                        "content": [{"type": "output_text", "text": message["content"], "annotations": []}],
                    }
                )
            items += [
                {"type": "function_call", "id": f"fc_{n}_{i}", "call_id": call["id"], **call["function"]}
                for i, call in enumerate(message.get("tool_calls", []))
            ]
    return {"model": "gpt-5", "instructions": system["content"], "input": items}


def as_anthropic(request, thinking=False, model="claude-sonnet-4-5"):
    system, *messages = request["messages"]
    items = []
    for n, message in enumerate(messages):
        if message["role"] == "tool":
            if items[-1]["role"] != "user":
                items.append({"role": "user", "content": []})
            items[-1]["content"].append(
                {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            )
        elif message["role"] == "user":
            items.append(dict(message))
        else:
            blocks = [{"type": "thinking", "thinking": f"Step {n}.", "signature": f"sig{n}"}] * thinking
            blocks += [{"type": "text", "text": message["content"]}] if message["content"] else []
            blocks += [
                {
                    "type": "tool_use",
                    "id": c["id"],
                    "name": c["function"]["name"],
                    "input": json.loads(c["function"]["arguments"]),
                }
                for c in message.get("tool_calls", [])
            ]
            items.append({"role": "assistant", "content": blocks})
    return {"model": model, "max_tokens": 100, "system": system["content"], "messages": items}


def as_gemini(request):
    system, *messages = request["messages"]
    contents, names = [], {}
    for n, message in enumerate(messages):
        if message["role"] == "tool":
            if contents[-1]["role"] != "user":
                contents.append({"role": "user", "parts": []})
            result = {"name": names[message["tool_call_id"]], "response": {"result": message["content"]}}
            contents[-1]["parts"].append({"functionResponse": result})
            continue
        parts = [{"text": message["content"]}] if message["content"] else []
        for call in message.get("tool_calls", []):
            names[call["id"]] = name = call["function"]["name"]
            parts.append({"functionCall": {"name": name, "args": json.loads(call["function"]["arguments"])}})
        if message["role"] == "assistant":
            parts[0]["thoughtSignature"] = f"c2ln{n:04}"
        contents.append({"role": "user" if message["role"] == "user" else "model", "parts": parts})
    return {
        "model": "gemini-2.5-flash",
        "systemInstruction": {"parts": [{"text": system["content"]}]},
        "contents": contents,
    }


def blocks(message, *kinds):
    content = message.get("content")
    return [block for block in content if not kinds or block.get("type") in kinds] if isinstance(content, list) else []


def check(api, sent, original):
    """`sent` breaks no rule that `original` kept."""
    listed = "input" if api == "responses" else "messages"
    assert {k: v for k, v in sent.items() if k not in (listed, "system")} == {
        k: v for k, v in original.items() if k not in (listed, "system")
    }
    if (
        '"json_object"' in json.dumps([original.get("response_format"), original.get("text")])
        and "json" in json.dumps(original[listed]).lower()
    ):
        assert "json" in json.dumps(sent[listed]).lower()
    {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[api](sent, original)


def _neighbours(messages):
    return {(a["role"], b["role"]) for a, b in pairwise(messages)} | {("user", "assistant"), ("assistant", "user")}


def _chat(sent, original):
    messages, before = sent["messages"], original["messages"]
    assert_paired(messages)
    assert _neighbours(messages) <= _neighbours(before) | {
        ("system", "user"),
        ("developer", "user"),
        ("system", "system"),
    }
    assert next(m["role"] for m in messages if m["role"] not in ("system", "developer")) == "user"
    for message in messages:
        if message.get("tool_calls"):  # with its reasoning_content and thought_signature
            assert {**message, "content": None} in [{**m, "content": None} for m in before]


def _responses(sent, original):
    items, before = sent["input"], original["input"]
    kept = {item["id"] for item in items if "id" in item}
    for first, second in pairwise(before):
        if first.get("type") == "reasoning" and "id" in second:
            assert (first["id"] in kept) == (second["id"] in kept)
    for item in items:
        if item.get("type") in ("reasoning", "compaction", "function_call"):
            assert item in before
        elif item.get("role") == "assistant" and "id" in item:
            assert {**item, "content": None} in [{**other, "content": None} for other in before]
    assert [item for item in items if item.get("type") == "compaction"] == [
        item for item in before if item.get("type") == "compaction"
    ]
    calls, outputs, given = (
        {i["call_id"] for i in listed if i.get("type") == kind}
        for listed, kind in (
            (items, "function_call"),
            (items, "function_call_output"),
            (before, "function_call_output"),
        )
    )
    assert outputs == (given if original.get("previous_response_id") else calls)


def _anthropic(sent, original):
    messages, before = sent["messages"], original["messages"]
    assert messages[0]["role"] == "user" and not blocks(messages[0], "tool_result")
    for message, following in pairwise([*messages, {"role": "end"}]):
        wanted = [block["id"] for block in blocks(message, "tool_use")]
        assert (
            sorted(b["tool_use_id"] for b in blocks(following)[: len(wanted)])
            == sorted(wanted)
            == sorted(b["tool_use_id"] for b in blocks(following, "tool_result"))
        )
        assert message["content"] and all(block["text"].strip() for block in blocks(message, "text"))
        if "system" in (message["role"], following["role"]):
            assert (message["role"], following["role"]) in {
                ("user", "system"),
                ("system", "assistant"),
                ("system", "end"),
            } | _neighbours(before)
    originals = [block for message in before for block in blocks(message)]
    sealed = [
        b
        for m in messages
        for b in blocks(m, "thinking", "redacted_thinking", "server_tool_use", "web_search_tool_result", "compaction")
    ]
    assert all(block in originals for block in sealed)
    assert {b["id"] for b in sealed if b["type"] == "server_tool_use"} == {
        b["tool_use_id"] for b in sealed if "tool_use_id" in b
    }
    assert json.dumps(sent).count('"cache_control"') <= json.dumps(original).count('"cache_control"')
    if re.search(r"5-5|fable", sent["model"]) and "block_binding" not in sent.get("thinking", {}):
        assert all(messages[:i] == before[:i] for i, m in enumerate(messages) if blocks(m, "thinking"))
    else:
        asked = max(i for i, m in enumerate(before) if m["role"] == "user" and not blocks(m, "tool_result"))
        assert all(block in sealed for m in before[asked:] for block in blocks(m, "thinking", "redacted_thinking"))
