"""A wrapped call, written once as steps. A sync client and an async client each carry them out in their own way."""

import re
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ctxbudget.calls import Call, Gate
from ctxbudget.calls.recording import Recorder, recorder_at
from ctxbudget.errors import BudgetError
from ctxbudget.kit import scorer_for
from ctxbudget.report import Report
from ctxbudget.screening import screened
from ctxbudget.settings import Budget
from ctxbudget.spend import Alert
from ctxbudget.threads import off_loop, start
from ctxbudget.wire import Json, Route

_PATIENCE_S = 2.0
_UNSENT = re.compile(r"Connect(?:Error|Timeout|or)|ConnectionTimeout|Pool|Write|ProxyError|UnsupportedProtocol")


@dataclass(frozen=True)
class Blocking:
    """Work that an async client must do off its event loop. Any other step is I/O, which it awaits."""

    work: Callable[[], Any]


Steps = Generator[Blocking | Callable[[], Any], Any, Any]
AGAIN = object()  # the outcome of an attempt whose stream held only a refusal, which has been mended


class Wrapper:
    """What the calls of one wrapped client share."""

    def __init__(
        self,
        budget: Budget | Callable[[], Budget] | None,
        on_report: Callable[[Report], object] | None,
        on_alert: Callable[[Alert], object] | None,
        record: str | Path | None,
    ) -> None:
        self._budget = Budget() if budget is None else budget
        self._gate = Gate(on_report, on_alert, Recorder(record) if record else None, patience_s=_PATIENCE_S)
        recorder_at((own := self._current_budget()).record)
        for variant in own.variants():
            scorer_for(variant).load()

    def call(self, body: Json, route: Route, server: str) -> Call:
        return Call(self._gate, body, route, self._current_budget(), server)

    def screened(self, body: Json) -> Json:
        """For a route that is neither fitted nor metered."""
        return screened(body, self._current_budget())

    def _current_budget(self) -> Budget:
        budget = self._budget() if callable(self._budget) else self._budget
        if not isinstance(budget, Budget):
            raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
        return budget


def attempts(call: Call, attempt: Callable[[], Steps]) -> Steps:
    """Returns what the last attempt did. An attempt that succeeds sees to it that the call is ended."""
    try:
        yield Blocking(call.open)
        while True:
            try:
                if (result := (yield from attempt())) is not AGAIN:
                    return result
            except Exception as error:
                if refusal := _refusal(error):
                    if (yield Blocking(partial(call.retry, *refusal))):
                        continue
                elif _was_never_sent(error):
                    call.not_billed()
                raise
    except GeneratorExit:
        start(call.end)
        raise
    except BaseException:
        yield Blocking(call.end)
        raise


def _refusal(error: Any) -> tuple[int, object] | None:
    """The status and the body of an SDK's error for an HTTP refusal."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    if not isinstance(status, int) or status < 300:
        return None
    return status, getattr(error, "body", None) or getattr(error, "details", None) or str(error)


def _was_never_sent(error: BaseException) -> bool:
    """After a timeout or a broken reply, the provider has worked, and bills.

    A server that hangs up without a word has most often closed an idle connection, so that counts as never sent.
    """
    is_sdks = type(error).__name__.startswith("API")  # such an error stands for any failure of the transport
    cause = error.__cause__ if is_sdks and error.__cause__ else error
    kinds = " ".join(kind.__name__ for kind in type(cause).__mro__)
    return isinstance(error, BudgetError) or bool(_UNSENT.search(kinds)) or "server disconnected" in str(cause).lower()


def carry_out(steps: Steps) -> Any:
    try:
        step = next(steps)
        while True:
            try:
                result = step.work() if isinstance(step, Blocking) else step()
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return end.value


async def carry_out_async(steps: Steps) -> Any:
    try:
        step = next(steps)
        while True:
            try:
                result = await (off_loop(step.work) if isinstance(step, Blocking) else step())
            except BaseException as error:
                step = steps.throw(error)
            else:
                step = steps.send(result)
    except StopIteration as end:
        return end.value
