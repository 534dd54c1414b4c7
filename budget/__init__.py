"""Send a search agent's LLM the fewest tokens that still answer the question."""

from ctxbudget.compressors.ranking import Ranker

from . import search
from .clients import wrap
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
    "Fitted",
    "InvalidRequest",
    "Ranker",
    "Report",
    "SpendLimitReached",
    "count",
    "expand",
    "expand_tool",
    "fit",
    "search",
    "wrap",
]
