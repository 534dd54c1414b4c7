"""An LLM as helper. It is asked through schemas, and nothing that it says is trusted."""

from .tasks import Helper

__all__ = ["Helper"]
