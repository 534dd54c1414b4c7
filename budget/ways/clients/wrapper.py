"""What the calls of one wrapped client, or one framework's adapter, share."""

import copy
from collections.abc import Callable
from pathlib import Path

from ctxbudget.calls import Call, Gate, Steps, background
from ctxbudget.calls.recording import Recorder, recorder_at
from ctxbudget.calls.steps import Send
from ctxbudget.errors import BudgetError
from ctxbudget.kit import scorer_for
from ctxbudget.report import Report
from ctxbudget.screening import screened
from ctxbudget.settings import Budget
from ctxbudget.spend import Account, Alert
from ctxbudget.wire import Json, Route, Wire

_PATIENCE_S = 2.0


class Wrapper:
    def __init__(
        self,
        budget: Budget | Callable[[], Budget] | None,
        on_report: Callable[[Report], object] | None,
        on_alert: Callable[[Alert], object] | None = None,
        record: str | Path | None = None,
    ) -> None:
        self._budget = Budget() if budget is None else budget
        self._gate = Gate(on_report, on_alert, Recorder(record) if record else None, patience_s=_PATIENCE_S)
        self._change: Callable[[Json, Route], Json] = lambda body, route: body
        recorder_at((current := self.budget()).record)
        for variant in current.variants():
            scorer_for(variant).load()

    def call(self, body: Json, route: Route, server: str, offers_tool: bool = True) -> Call:
        return Call(self._gate, self._change(body, route), route, self.budget(), server, offers_tool=offers_tool)

    def changing(self, change: Callable[[Json, Route], Json]) -> "Wrapper":
        """One that shares all with this, and changes each request first."""
        (other := copy.copy(self))._change = change
        return other

    def look(self, wire: Wire, send: Send, server: str) -> Steps[None]:
        budget = self.budget()
        return background.look(wire, send, budget, server, Account(budget, None).is_stored)

    def screened(self, body: Json) -> Json:
        """For a route that is neither fitted nor metered."""
        return screened(body, self.budget())

    def budget(self) -> Budget:
        budget = self._budget() if callable(self._budget) else self._budget
        if not isinstance(budget, Budget):
            raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
        return budget
