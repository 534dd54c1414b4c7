"""Put `fit` between an SDK client and the network."""

from .wrapping import wrap

__all__ = ["wrap"]
