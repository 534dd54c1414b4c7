"""The providers' request formats, read into one neutral form and written back."""

from typing import Any

from ..errors import InvalidRequest
from .anthropic import Anthropic, looks_anthropic
from .base import CONTROL_KEY, Conversation, Wire, checked_copy, without_controls
from .chat import Chat
from .responses import Responses

__all__ = ["CONTROL_KEY", "Conversation", "Wire", "checked_copy", "tool_schema", "wire_for", "without_controls"]

_WIRES: dict[str, Wire] = {wire.name: wire for wire in (Chat(), Responses(), Anthropic())}


def wire_for(request: dict[str, Any], api: str | None) -> Wire:
    if api is None:
        if "messages" not in request and request.keys() & {"input", "previous_response_id", "conversation"}:
            api = "responses"
        else:
            api = "anthropic" if looks_anthropic(request) else "chat"
    if api not in _WIRES:
        raise InvalidRequest(f"api must be one of {', '.join(map(repr, _WIRES))}, not {api!r}")
    return _WIRES[api]


def tool_schema(named: dict[str, str], parameters: dict[str, Any], api: str) -> dict[str, Any]:
    forms: dict[str, dict[str, Any]] = {
        "chat": {"type": "function", "function": {**named, "parameters": parameters}},
        "responses": {"type": "function", **named, "parameters": parameters, "strict": False},
        "anthropic": {**named, "input_schema": parameters},
    }
    if api not in forms:
        raise InvalidRequest(f"api must be one of {', '.join(map(repr, forms))}, not {api!r}")
    return forms[api]
