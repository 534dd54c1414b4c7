"""The providers' request formats, read into one neutral form and written back."""

from typing import Any

from ..errors import InvalidRequest
from .base import CONTROL_KEY, Conversation, Wire, plain
from .chat import Chat

__all__ = ["CONTROL_KEY", "Conversation", "Wire", "plain", "wire_for"]

_WIRES: dict[str, Wire] = {"chat": Chat()}


def wire_for(request: dict[str, Any], api: str | None) -> Wire:
    if api is not None and api not in _WIRES:
        raise InvalidRequest(f"api must be one of {', '.join(map(repr, _WIRES))}, not {api!r}")
    return _WIRES[api or "chat"]
