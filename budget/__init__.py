"""Send a search agent's LLM the fewest tokens that still answer the question."""

from importlib import import_module
from typing import TYPE_CHECKING

from ctxbudget.compressors.ranking import Ranker

from .compressing import Compression, Excerpt, compress
from .errors import BudgetError, CannotFit, InvalidRequest, SpendLimitReached
from .expanding import expand, expand_tool
from .fitting import Fitted, count, fit
from .report import Report
from .settings import Budget

if TYPE_CHECKING:
    from . import search
    from .clients import wrap
    from .spend import Alert

__all__ = [
    "Alert",
    "Budget",
    "BudgetError",
    "CannotFit",
    "Compression",
    "Excerpt",
    "Fitted",
    "InvalidRequest",
    "Ranker",
    "Report",
    "SpendLimitReached",
    "compress",
    "count",
    "expand",
    "expand_tool",
    "fit",
    "search",
    "wrap",
]

# These load on first use, so that a program which only fits starts sooner.
_LATE_MODULES = ("calls", "clients", "helper", "search", "spend")
_LATE_NAMES = {"wrap": "clients", "Alert": "spend"}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name in _LATE_MODULES:
            return import_module(f".{name}", __name__)
        if name in _LATE_NAMES:
            return getattr(__getattr__(_LATE_NAMES[name]), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
