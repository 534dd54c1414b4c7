"""The admin key, without which the console is closed."""

import os

from ctxbudget.errors import BudgetError

VARIABLE = "CTXBUDGET_ADMIN_KEY"
_LEAST_CHARS = 16


def admin_key() -> str | None:
    if (key := os.environ.get(VARIABLE, "").strip()) and len(key) < _LEAST_CHARS:
        raise BudgetError(f"{VARIABLE} must have at least {_LEAST_CHARS} characters")
    return key or None
