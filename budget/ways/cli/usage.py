"""What has been spent, from the store."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from ctxbudget.console.deployments import configured, deployments
from ctxbudget.errors import BudgetError
from ctxbudget.settings import Budget, Limits
from ctxbudget.spend.account import Account, scale, store_of
from ctxbudget.spend.recovery import recover

_METRICS = ("calls", "searches", "tokens", "usd", "tokens_saved", "usd_saved", "degraded")


def known(config: Path | None, store: str | None) -> dict[str, Budget]:
    """With the budgets that were made in code, whose limits and time zones the log has."""
    budgets = configured(config, store)
    return budgets | {name: found.budget for name, found in deployments(budgets, is_from_a_file=bool(config)).items()}


def reset(budget: Budget, user: str | None, name: str) -> None:
    if name not in Limits.model_fields:
        raise BudgetError(f"--reset takes one of {', '.join(Limits.model_fields)}")
    metric, _, span = name.partition("_per_")
    store_of(budget).reset([Account(budget, user).counter(user, metric, span)])


def _rows(budget: Budget) -> Iterator[dict[str, Any]]:
    """For every deployment in this one's store. Only this one's limits are known."""
    recover(store_of(budget), every_s=0)
    for span, period in Account(budget, None).periods.items():
        totals: dict[tuple[str, str | None], dict[str, float]] = {(budget.deployment, None): {}}
        for name, amount in sorted(store_of(budget).period(period).items()):
            deployment, user, metric = json.loads(name)
            totals.setdefault((deployment, user), {})[metric] = amount / scale(metric) if "usd" in metric else amount
        for (deployment, user), spent in totals.items():
            limits = {} if deployment != budget.deployment else dict(budget if user is None else budget.per_user)
            allowed = {metric: limits.get(f"{metric}_per_{span}") for metric in _METRICS}
            left = {metric: max(0, most - spent.get(metric, 0)) for metric, most in allowed.items() if most is not None}
            figures = dict.fromkeys(_METRICS, 0) | spent
            yield {"deployment": deployment, "user": user, "period": period, **figures, "left": left}


def show(budgets: dict[str, Budget], user: str | None, everything: bool, as_json: bool) -> None:
    """With `everything`, also the deployments in the default store that no file names."""
    rows: list[dict[str, Any]] = []
    for name, budget in budgets.items():
        for row in _rows(budget):
            is_unnamed = everything and name == "default" and row["deployment"] not in budgets
            if (row["deployment"] == name or is_unnamed) and user in (None, row["user"]):
                rows.append(row)
    if as_json:
        return print(json.dumps(rows, ensure_ascii=False, indent=2))
    headings = (metric.replace("usd", "$").replace("_", " ") for metric in _METRICS)
    table = Table("deployment", "user", "period", *headings, "left", box=None)
    for row in rows:
        figures = (_figure(metric, row[metric]) for metric in _METRICS)
        left = ", ".join(f"{_figure(metric, amount)} {metric}" for metric, amount in row["left"].items())
        whose = "all" if row["user"] is None else repr(row["user"])
        table.add_row(row["deployment"], whose, row["period"], *figures, left or "no limit")
    Console(markup=False, emoji=False, width=200).print(table)


def _figure(metric: str, amount: float) -> str:
    return f"{amount:,.4f}" if "usd" in metric else f"{amount:,.0f}"
