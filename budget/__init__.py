"""Send a search agent's LLM the fewest tokens that still answer the question."""

from ctxbudget.compressors.ranking import Ranker

from . import search
from .clients import wrap
from .compressing import Compression, Excerpt, compress
from .errors import BudgetError, CannotFit, InvalidRequest, SpendLimitReached
from .expanding import expand, expand_tool
from .fitting import Fitted, count, fit
from .report import Report
from .settings import Budget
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
