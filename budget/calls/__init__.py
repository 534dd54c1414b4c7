"""The life of one call to a provider, the same for `wrap` and the proxy. Nothing here sends anything."""

from .gate import Call, Gate, api_of
from .replies import Watcher

__all__ = ["Call", "Gate", "Watcher", "api_of"]
