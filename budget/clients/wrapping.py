"""Hook a copy of an SDK client at `request`, the one method that every call passes through.

That is above the SDK's retries, signing and HTTP client, so all of those work as before, and a retry is not refitted.
"""

import asyncio
import copy
import inspect
import json
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from ..calls import Call, Gate, Watcher, api_of
from ..calls.recording import Recorder
from ..errors import BudgetError
from ..kit import scorer_for
from ..report import Report
from ..settings import Budget
from ..spend import Alert
from ..wire import without_controls
from .tapping import Tap, off_loop, response_of

Client = TypeVar("Client")

_PATIENCE_S = 2.0


def wrap(
    client: Client,
    budget: Budget | Callable[[], Budget] | None = None,
    *,
    on_report: Callable[[Report], object] | None = None,
    on_alert: Callable[[Alert], object] | None = None,
    record: str | Path | None = None,
) -> Client:
    """A copy of an OpenAI or Anthropic `client` that fits each request before it is sent.

    `budget` may be a function, which is asked before each call. Models are loaded now, and never during a call.
    `on_report` is called when a call is over, `on_alert` at 80% of a limit. `record` names a file for the requests.
    """
    if not all(callable(getattr(type(client), name, None)) for name in ("request", "copy", "post")):
        raise BudgetError(
            f"wrap takes an OpenAI or Anthropic client, not {type(client).__name__}; for others, use ctxbudget.fit"
        )
    gate = Gate(on_report, on_alert, Recorder(record) if record else None, patience_s=_PATIENCE_S)
    hook = _Hook(Budget() if budget is None else budget, gate)
    for own in hook.current_budget().variants():
        scorer_for(own).load()
    return hook.install(type(client).copy(client))  # type: ignore[attr-defined,no-any-return]


@dataclass(frozen=True)
class _Blocking:
    """Work that the async client must do off its event loop."""

    work: Callable[[], Any]


@dataclass(frozen=True)
class _Send:
    options: Any


@dataclass(frozen=True)
class _Hook:
    budget: Budget | Callable[[], Budget]
    gate: Gate

    def current_budget(self) -> Budget:
        budget = self.budget() if callable(self.budget) else self.budget
        if not isinstance(budget, Budget):
            raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
        return budget

    def install(self, client: Any) -> Any:
        send, clone, server = client.request, client.copy, str(client.base_url)
        # Anthropic's SDK turns its arguments into plain data only inside `request`.
        prepare = getattr(client, "_copy_and_prepare", lambda options: options)

        def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
            steps = self._steps(prepare(options), server)
            try:
                step = next(steps)
                while True:
                    try:
                        if isinstance(step, _Send):
                            result = send(cast_to, step.options, **kwargs)
                        else:
                            result = (step.peek if isinstance(step, Tap) else step.work)()
                    except BaseException as error:
                        step = steps.throw(error)
                    else:
                        step = steps.send(result)
            except StopIteration as end:
                return end.value

        async def request_async(cast_to: Any, options: Any, **kwargs: Any) -> Any:
            options = prepare(options)
            steps = self._steps(await options if inspect.isawaitable(options) else options, server)
            try:
                step = next(steps)
                while True:
                    try:
                        if isinstance(step, _Send):
                            result = await send(cast_to, step.options, **kwargs)
                        else:
                            result = await (step.peek_async() if isinstance(step, Tap) else off_loop(step.work))
                    except BaseException as error:
                        step = steps.throw(error)
                    else:
                        step = steps.send(result)
            except StopIteration as end:
                return end.value

        client.request = request_async if inspect.iscoroutinefunction(send) else request
        client.copy = client.with_options = lambda **options: self.install(clone(**options))
        return client

    def _steps(self, options: Any, server: str) -> Generator[_Send | _Blocking | Tap, Any, Any]:
        """The call, written once for the sync and the async client. Each carries out the steps in its own way."""
        api = api_of(options.method, options.url)
        if not isinstance(options.json_data, dict):
            return (yield _Send(options))
        if api is None:  # such as count_tokens, which is given the same pinned messages
            options = copy.copy(options)
            options.json_data = without_controls(options.json_data)
            return (yield _Send(options))
        merged, budget = {**options.json_data, **(options.extra_json or {})}, self.current_budget()
        body = {key: value for key, value in merged.items() if type(value).__name__ not in ("Omit", "NotGiven")}
        opened: list[Call] = []
        opening = threading.Lock()  # a task may be cancelled while its thread is still reserving

        def open_call() -> None:
            with opening:
                opened.append(Call(self.gate, body, api, budget, server))

        def abandon() -> None:
            with opening:
                for call in opened:
                    call.fail()

        try:
            yield _Blocking(open_call)
        except asyncio.CancelledError:
            yield _Blocking(abandon)
            raise
        (call,) = opened
        unparsed = call.watcher(streamed=False)
        if callable(parse := options.post_parser):  # it may raise, and the reply has been billed all the same
            options = copy.copy(options)
            options.post_parser = partial(_noting_usage, parse, unparsed)
        try:
            return (yield from self._attempts(call, options, body))
        except GeneratorExit:
            raise
        except BaseException as error:
            gave_up = type(error.__cause__).__name__ == "ReadTimeout"  # the provider works on, and bills
            refused = isinstance(error, BudgetError) or (hasattr(error, "request") and not gave_up)
            yield _Blocking(call.fail if refused else partial(call.finish, unparsed))
            raise

    def _attempts(self, call: Call, options: Any, body: dict[str, Any]) -> Generator[_Send | _Blocking | Tap, Any, Any]:
        while True:
            attempt = copy.copy(options)
            attempt.json_data, attempt.extra_json = dict(call.request), None
            try:
                result = yield _Send(attempt)
            except Exception as error:
                said = f"{error} {getattr(error, 'body', '')}"
                if hasattr(error, "status_code") and (yield _Blocking(partial(call.retry, said))):
                    continue
                raise
            response = response_of(result)
            streamed = bool(response and body.get("stream") and "json" not in response.headers.get("content-type", ""))
            watcher = call.watcher(streamed)
            if response is None or (response.is_closed and not streamed):
                watcher.feed(_usage_of(result) if response is None else response.content)
                watcher.flush()
                yield _Blocking(partial(call.finish, watcher))
                return result
            tap = Tap(response, watcher, partial(call.finish, watcher))
            if streamed and not body.get("background"):
                yield tap
                if watcher.error and (yield _Blocking(partial(call.retry, watcher.error))):
                    continue
            tap.install()
            return result


def _noting_usage(parse: Callable[[Any], Any], watcher: Watcher, reply: Any) -> Any:
    watcher.feed(_usage_of(reply))
    watcher.flush()
    return parse(reply)


def _usage_of(parsed: Any) -> bytes:
    usage = getattr(parsed, "usage", None)
    return json.dumps({"usage": usage.model_dump(warnings=False) if isinstance(usage, BaseModel) else usage}).encode()
