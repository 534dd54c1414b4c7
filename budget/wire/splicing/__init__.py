"""Make one reply of the replies to all the requests of a call, without the calls of our own tool."""

from ..fields import Json
from .anthropic import AnthropicSplice
from .base import Splice
from .chat import ChatSplice
from .gemini import GeminiSplice
from .interactions import InteractionsSplice
from .responses import ResponsesSplice

__all__ = ["Splice", "splice_for"]

_SPLICES: dict[str, type[Splice]] = {
    "anthropic": AnthropicSplice,
    "chat": ChatSplice,
    "gemini": GeminiSplice,
    "interactions": InteractionsSplice,
    "responses": ResponsesSplice,
}


def splice_for(api: str, tool: str, request: Json) -> Splice:
    """`request` is the app's, without the tool of that name."""
    return _SPLICES[api](tool, request)
