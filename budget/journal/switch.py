"""The off switch of a deployment. It is a counter in the ledger, which every process looks at four times a second."""

import time
import uuid

from ..errors import StoreUnavailable
from ..settings import Budget
from ..spend.account import Account, store_of
from ..spend.store import Counter, Store

FRESH_S = 0.25
_PERIOD, _AFTER_A_FAILURE_S = "switched-off", 10

_known: dict[Store, tuple[float, set[str]]] = {}  # until when it is trusted, and the deployments that are off


def is_off(budget: Budget) -> bool:
    """While the store is down, the switch stays as it was last seen."""
    if not (budget.log.days or budget.spend.store or Account(budget, None).limits):
        return False  # it has asked for no store at all
    until, names = _known.get(store := store_of(budget), (0.0, set()))
    if (now := time.monotonic()) >= until:
        try:
            _known[store] = now + FRESH_S, (names := switched_off(store))
        except StoreUnavailable:
            _known[store] = time.monotonic() + _AFTER_A_FAILURE_S, names
    return budget.deployment in names


def as_switched(budget: Budget) -> Budget:
    """For `compress`, which must write something. While the switch is off, it keeps all the text."""
    whole = {"window": {"tokens": None, "scale": 1.0}, "results": {"max_page_tokens": None}, "helper": None}
    return budget.replace(keep=1, max_input_tokens=None, max_results=None, **whole) if is_off(budget) else budget


def switched_off(store: Store) -> set[str]:
    return set(store.period(_PERIOD))


def switch(store: Store, deployment: str, off: bool) -> None:
    """By the time that this returns, every process that can reach the store obeys it."""
    counter = Counter(_PERIOD, deployment)
    store.settle(uuid.uuid4().hex, {counter: 1}) if off else store.reset([counter])
    time.sleep(FRESH_S)
