"""The providers' formats, read into one neutral form and written back."""

from typing import NamedTuple

from ..errors import InvalidRequest
from .anthropic import Anthropic
from .base import Conversation, Wire
from .chat import Chat
from .fields import CONTROL_KEY, Json, checked_copy, without_controls
from .gemini import Gemini
from .interactions import Interactions
from .responses import Responses

__all__ = [
    "CONTROL_KEY",
    "Conversation",
    "Json",
    "Route",
    "Wire",
    "checked_copy",
    "lookup_of",
    "route_of",
    "wire_for",
    "wire_named",
    "without_controls",
]

_WIRES: dict[str, Wire] = {wire.name: wire for wire in (Gemini(), Interactions(), Responses(), Anthropic(), Chat())}


class Route(NamedTuple):
    wire: Wire
    is_fitted: bool = True  # otherwise it is only paid for
    model: str = ""  # where the path names it

    def with_model(self, body: Json) -> Json:
        return {**body, "model": self.model} if self.model else body


def wire_named(api: str) -> Wire:
    if api not in _WIRES:
        raise InvalidRequest(f"api must be one of {', '.join(map(repr, sorted(_WIRES)))}, not {api!r}")
    return _WIRES[api]


def wire_for(request: Json, api: str | None) -> Wire:
    return next(wire for wire in _WIRES.values() if wire.recognises(request)) if api is None else wire_named(api)


def route_of(method: str, path: str) -> Route | None:
    """A route is known by the end of its path, since gateways serve it under many prefixes."""
    path = path.partition("?")[0].rstrip("/").lower()
    for wire in _WIRES.values() if method.lower() == "post" else ():
        if match := wire.route.search(path):
            return Route(wire, model=match.groupdict().get("model", ""))
        if wire.metered_route and wire.metered_route.search(path):
            return Route(wire, is_fitted=False)
    return None


def lookup_of(method: str, path: str) -> Wire | None:
    """The format of a request that reads or cancels a stored reply."""
    path = path.partition("?")[0].rstrip("/").lower()
    is_lookup = method.lower() == ("post" if path.endswith("/cancel") else "get")
    return next((w for w in _WIRES.values() if is_lookup and w.lookup_route and w.lookup_route.search(path)), None)
