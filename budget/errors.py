"""Our errors.

BudgetError          a bad setting or file, or any of the below
  InvalidRequest     the request is malformed
  CannotFit          the pinned parts alone pass the ceiling
"""


class BudgetError(Exception):
    pass


class InvalidRequest(BudgetError, ValueError):
    pass


class CannotFit(BudgetError):
    """`needed` tokens are pinned and `ceiling` are allowed. `parts` says where they are."""

    def __init__(self, needed: int, ceiling: int, parts: dict[str, int]) -> None:
        super().__init__(needed, ceiling, parts)
        self.needed, self.ceiling, self.parts = needed, ceiling, parts

    def __str__(self) -> str:
        parts = ", ".join(f"{name} {tokens}" for name, tokens in self.parts.items() if tokens)
        return f"the parts that cannot be cut need {self.needed} tokens ({parts}), and the ceiling is {self.ceiling}"
