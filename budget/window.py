"""How much a question gets. `keep` sets a price for each block, and a share of the facts to reach."""

from collections.abc import Sequence
from math import prod

import numpy as np

from ctxbudget.compressors.compressing import PAST_THE_CAP, Window
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.question import Question

from .settings import Budget

SMALL = 250  # tokens; compressing a clean reply of this size would save next to nothing

# The price at which each share of the facts was kept. `ctxbudget-bench window` measures it.
_PRICES = {0.0: 0.1, 0.5: 3e-3, 0.8: 7.6e-4, 0.9: 2.9e-4, 0.95: 1.5e-4, 0.99: 3.5e-5, 0.9999: 1e-8}
_MOST, _MOST_FOR_A_REPORT = 5000, 14_000  # tokens that the price may send of one search, at the default `keep`
# Multiples of the price. One fact is seldom missed, one part of several more often, and a real explanation draws on
# more than the training sets mark.
_BY_KIND = {"fact": 1.8, "several facts": 0.2, "explanation": 0.26}
_FOR_HISTORY = 0.45  # of the way from a lower `keep` to the default
_LEAST_PART, _OVERLAP = 0.2, 0.4  # for a late search: the part of its window, and how much surer its ranking is


def size(question: Question, ceiling: int, budget: Budget, nth: int = 1) -> Window:
    """For the `nth` search of a turn. The later it comes, the likelier an earlier one has found what it misses."""
    part = max(_LEAST_PART, 1 / nth)
    if budget.window.tokens:
        return Window(round(budget.window.tokens * part))
    if question.whole_text or budget.keep == 1:
        return Window(ceiling)
    # Between the measured points, the log of the price follows the log of the share that is lost.
    lost, prices = -np.log1p(-np.array([*_PRICES])), np.log([*_PRICES.values()])
    price = float(np.exp(np.interp(-np.log1p(-budget.keep), lost, prices)))
    price *= prod(factor ** question.kinds[kind] for kind, factor in _BY_KIND.items())
    most = (_MOST_FOR_A_REPORT if question.kind == "report" and nth == 1 else _MOST) * max(
        1, 0.05 / (1 - budget.keep)
    ) ** 0.7
    return Window(round(most * part), price, budget.keep, budget.window.scale, 1 + _OVERLAP * (1 - 1 / nth))


def for_history(question: Question, ceiling: int, budget: Budget) -> Window:
    """Recall has no estimate that could widen its window, so a low `keep` counts for less there."""
    keep = max(budget.keep, budget.keep + (0.95 - budget.keep) * _FOR_HISTORY)
    return size(question, ceiling, budget if keep == budget.keep else budget.model_copy(update={"keep": keep}))


def shortfall(expected: float, budget: Budget) -> list[str]:
    """The warning for a share of the facts that the ceiling has pushed down."""
    warning = f"the ceiling leaves room for about {expected:.0%} of what the question needs, and keep is {budget.keep}"
    return [warning] * (expected < budget.keep - 0.15)


def past_the_cap(pieces: Sequence[Piece]) -> str:
    """The warning for results that the question may need, and that `max_results` keeps out."""
    count = sum(piece.reason.startswith(PAST_THE_CAP) for piece in pieces)
    return f"max_results leaves out {count} of {len(pieces)} results that the question may need" if count else ""
