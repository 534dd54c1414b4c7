"""The dynamic window with each of its two signals switched off, beside fixed windows."""

from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from rich.table import Table

import ctxbudget
from ctxbudget import window

from .cases import Case, Request
from .evidence import measure, summarise

_FIXED = (1200, 1600, 2000, 2400)


def ablation(cases: Sequence[Case], folds: Path | None) -> Table:
    default = ctxbudget.Budget()
    rows = [(f"fixed, {tokens}", default.replace(window={"tokens": tokens}), 0.0, 0.0) for tokens in _FIXED]
    rows += [
        ("volume only", default, 0.0, 0.0),
        ("volume and complexity", default, window.GROWTH, 0.0),
        ("volume and spread", default, 0.0, window.PRICE),
        ("all three (the default)", default, window.GROWTH, window.PRICE),
        ("the default, max_results=20", default.replace(max_results=20), window.GROWTH, window.PRICE),
    ]
    table = Table("window", "kept, %", "tokens")
    for label, budget, growth, price in rows:

        def fit(request: Request, _: int, budget: ctxbudget.Budget = budget) -> Request:
            return ctxbudget.fit(request, budget).request

        with patch.multiple(window, GROWTH=growth, PRICE=price):
            summary = summarise(measure("window", fit, cases, [1], folds))[1]
        table.add_row(label, f"{100 * summary.kept:.1f}", f"{summary.tokens:,.0f}")
    return table
