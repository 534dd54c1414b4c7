"""Whether this worker can serve its deployments as they are set up."""

from collections.abc import Collection

from ctxbudget.errors import StoreUnavailable
from ctxbudget.journal.switch import switched_off
from ctxbudget.kit import scorer_for
from ctxbudget.settings import Budget
from ctxbudget.spend.account import store_of


def readiness(budgets: Collection[Budget]) -> dict[str, str]:
    """It names no path or address, since it needs no key. It may block."""
    scorers = [scorer_for(variant, download=False) for budget in budgets for variant in budget.variants()]
    for scorer in scorers:
        scorer.load()
    states = {"ranker": "fell back" if any(scorer.warnings for scorer in scorers) else "ok", "store": "ok"}
    try:
        for store in set(map(store_of, budgets)):
            switched_off(store)
    except StoreUnavailable:
        states["store"] = "unreachable"
    return states
