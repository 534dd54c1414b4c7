"""Daily and monthly limits, held in a store that processes and hosts share."""

from .account import NEARLY_SPENT, Account, Alert, Amounts, revise

__all__ = ["NEARLY_SPENT", "Account", "Alert", "Amounts", "revise"]
