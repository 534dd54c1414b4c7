"""Our errors.

BudgetError          a bad setting or file, or any of the below
  InvalidRequest     the request is malformed
  CannotFit          the pinned parts alone pass the ceiling
  SpendLimitReached  a daily or monthly limit leaves no room for the call
"""

import logging
import traceback


class BudgetError(Exception):
    pass


class InvalidRequest(BudgetError, ValueError):
    pass


class CannotFit(BudgetError):
    """`needed` tokens are pinned and `ceiling` are allowed. `parts` says where they are."""

    def __init__(self, needed: int, ceiling: int, parts: dict[str, int], output_reserve: int = 0) -> None:
        super().__init__(needed, ceiling, parts, output_reserve)
        self.needed, self.ceiling, self.parts = needed, ceiling, parts

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {tokens}" for name, tokens in self.parts.items() if tokens)
        why = f", as {self.args[3]} of the model's window are kept for the output (max_tokens)" * bool(self.args[3])
        return (
            f"the parts that cannot be cut need {self.needed} tokens ({parts}), and the ceiling is {self.ceiling}{why}"
        )


class SpendLimitReached(BudgetError):
    """`limit` names the setting. `in_flight` says that only other calls' reservations are in the way."""

    def __init__(self, message: str, limit: str, in_flight: bool, retry_after_s: float) -> None:
        super().__init__(message, limit, in_flight, retry_after_s)
        self.limit, self.in_flight, self.retry_after_s = limit, in_flight, retry_after_s

    def __str__(self) -> str:
        return str(self.args[0])


class StoreUnavailable(BudgetError):
    """The spend store cannot be reached or read."""


def internal_error(error: Exception) -> str:
    """Log a failure of ours with where it happened, but not its message, which may quote the conversation."""
    warning = f"ctxbudget failed with {type(error).__name__} and did not compress this request; please report it"
    logging.getLogger("ctxbudget").error("%s\n%s", warning, "".join(traceback.format_tb(error.__traceback__)))
    return warning
