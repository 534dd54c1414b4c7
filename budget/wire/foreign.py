"""Formats that we do not read, and the OpenAI-compatible route that each of their servers has."""

import re

from .fields import Json, dicts

_DASHSCOPE = "DashScope's own format; use its OpenAI-compatible route, /compatible-mode/v1/chat/completions"
_OLLAMA = "Ollama's own format; use its OpenAI-compatible route, /v1/chat/completions"
_BEDROCK = "Bedrock's Converse format; use its OpenAI-compatible route, /openai/v1/chat/completions"
_OTHER = "a format without messages, input or contents; use the server's OpenAI-compatible route, /v1/chat/completions"
_PATHS = (
    (r"/services/aigc/", _DASHSCOPE),
    (r"/api/(?:chat|generate)$", _OLLAMA),
    (r"/converse(?:-stream)?$", _BEDROCK),
)


def of_path(path: str) -> str | None:
    return next((f"ctxbudget does not read {name}" for pattern, name in _PATHS if re.search(pattern, path)), None)


def of_request(request: Json) -> str | None:
    """Why a request could not be read, if its format is the likely cause."""
    messages = dicts(request.get("messages"))
    blocks = [block for message in messages for block in dicts(message.get("content"))]
    calls = [call for message in messages for call in dicts(message.get("tool_calls"))]
    signs = {
        _DASHSCOPE: isinstance(request.get("input"), dict) and request["input"].keys() & {"messages", "prompt"},
        _OLLAMA: request.keys() & {"options", "keep_alive", "think"}
        or any("id" not in call and "type" not in call for call in calls)
        or any("tool_name" in message for message in messages),
        _BEDROCK: request.keys() & {"modelId", "inferenceConfig"}
        or any(block.keys() & {"toolUse", "toolResult"} for block in blocks),
        _OTHER: request.keys() & {"prompt", "inputs", "message", "instances"} and "messages" not in request,
    }
    return next((f"ctxbudget does not read {name}" for name, is_shown in signs.items() if is_shown), None)
