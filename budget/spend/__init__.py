"""Daily and monthly limits, held in a store that processes and hosts share."""

from .account import Account, Alert, Amounts, tightened

__all__ = ["Account", "Alert", "Amounts", "tightened"]
