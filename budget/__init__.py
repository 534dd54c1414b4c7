"""Send a search agent's LLM the fewest tokens that still answer the question."""

from ctxbudget.compressors.ranking import Ranker

from .clients import wrap
from .errors import BudgetError, CannotFit, InvalidRequest
from .fitting import Fitted, count, fit
from .report import Report
from .settings import Budget

__all__ = [
    "Budget",
    "BudgetError",
    "CannotFit",
    "Fitted",
    "InvalidRequest",
    "Ranker",
    "Report",
    "count",
    "fit",
    "wrap",
]
