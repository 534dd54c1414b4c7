"""Hook a copy of an SDK client at `request`, the one method that every call passes through.

That is above the SDK's retries, signing and HTTP client, so all of those work as before, and a retry is not refitted.
"""

import copy
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..errors import BudgetError
from ..fitting import Job, scorer_for
from ..report import Report
from ..settings import Budget

Client = TypeVar("Client")

log = logging.getLogger("ctxbudget")

_ROUTES = {"/chat/completions": "chat"}


def wrap(
    client: Client,
    budget: Budget | Callable[[], Budget] | None = None,
    *,
    on_report: Callable[[Report], object] | None = None,
) -> Client:
    """A copy of `client` that fits each request before it is sent. The original client is left as it was.

    `budget` may be a function, which is asked before each call. Models are loaded now, and never during a call.
    """
    if not all(callable(getattr(client, name, None)) for name in ("request", "copy", "post")):
        raise BudgetError(f"wrap takes an OpenAI client, not {type(client).__name__}; for others, use ctxbudget.fit")
    hook = _Hook(budget or Budget(), on_report)
    scorer_for(hook.current_budget()).load()
    return hook.install(type(client).copy(client))  # type: ignore[attr-defined,no-any-return]


@dataclass(frozen=True)
class _Hook:
    budget: Budget | Callable[[], Budget]
    on_report: Callable[[Report], object] | None

    def current_budget(self) -> Budget:
        budget = self.budget() if callable(self.budget) else self.budget
        if not isinstance(budget, Budget):
            raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
        return budget

    def install(self, client: Any) -> Any:
        send, clone = client.request, client.copy

        def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
            return send(cast_to, self.prepare(options), **kwargs)

        async def request_async(cast_to: Any, options: Any, **kwargs: Any) -> Any:
            from anyio import to_thread

            return await send(cast_to, await to_thread.run_sync(self.prepare, options), **kwargs)

        client.request = request_async if inspect.iscoroutinefunction(send) else request
        client.copy = client.with_options = lambda **options: self.install(clone(**options))
        return client

    def prepare(self, options: Any) -> Any:
        api = _ROUTES.get(options.url)
        if api is None or options.method != "post" or not isinstance(options.json_data, dict):
            return options
        fitted = Job(
            {**options.json_data, **(options.extra_json or {})}, self.current_budget(), api, download=False
        ).run()
        if self.on_report:
            try:
                self.on_report(fitted.report)
            except Exception:
                log.exception("on_report failed; the call goes on")
        options = copy.copy(options)
        options.json_data, options.extra_json = fitted.request, None
        return options
