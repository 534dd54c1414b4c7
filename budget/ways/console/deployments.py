"""The deployments that a console shows: those in its file, and those that other processes have logged."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ctxbudget.journal.reading import budgets_in
from ctxbudget.journal.switch import switched_off
from ctxbudget.settings import Budget
from ctxbudget.spend.account import Account, scale, store_of
from ctxbudget.spend.store import Store


class Deployment(NamedTuple):
    name: str
    budget: Budget
    store: Store
    is_off: bool


class Gauge(NamedTuple):
    deployment: str
    limit: str
    user: str | None  # for a limit on each user, the one who is nearest to it
    spent: float
    allowed: float

    @property
    def share(self) -> float:
        return self.spent / self.allowed if self.allowed else 1.0


def configured(config: Path | None, store: str | None) -> dict[str, Budget]:
    budgets = Budget.all_from_file(config)
    return {name: budget.replace(spend={"store": store}) for name, budget in budgets.items()} if store else budgets


def deployments(budgets: Mapping[str, Budget], is_from_a_file: bool) -> dict[str, Deployment]:
    """A file's settings come first. Without a file, its "default" only says where the store is."""
    found: dict[str, Deployment] = {}
    for store, holder in {store_of(budget): budget for budget in budgets.values()}.items():
        logged = {
            name: budget.replace(spend={"store": holder.spend.store}) for name, budget in budgets_in(store).items()
        }
        given = {name: budget for name, budget in budgets.items() if store_of(budget) is store}
        off = switched_off(store)
        for name, budget in (logged | given if is_from_a_file or not logged else logged).items():
            if name in given or name not in budgets:
                found[name] = Deployment(name, budget, store, name in off)
    return dict(sorted(found.items()))


def gauges(budget: Budget) -> list[Gauge]:
    account, store, found = Account(budget, ""), store_of(budget), []
    for limit in account.limits:
        user, (total,) = None, store.spent([account.counter(limit.user, limit.metric, limit.span)])
        if limit.user is not None:
            start, end = json.dumps([budget.deployment])[:-1] + ', "', f", {json.dumps(limit.metric)}]"
            counters = store.period(account.periods[limit.span]).items()
            of_users = ((spent, name) for name, spent in counters if name.startswith(start) and name.endswith(end))
            total, name = max(of_users, default=(0, '["", ""]'))
            user = json.loads(name)[1]
        found.append(Gauge(budget.deployment, limit.name, user, total / scale(limit.metric), limit.allowed))
    return found
