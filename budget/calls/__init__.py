"""The life of one call to a provider, the same for `wrap` and the proxy. Nothing here sends anything."""

from .call import Call, Gate, end_all
from .watching import Watcher

__all__ = ["Call", "Gate", "Watcher", "end_all"]
