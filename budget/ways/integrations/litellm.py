"""A callback for LiteLLM's SDK and its proxy. In the proxy's config it is `ctxbudget.integrations.litellm.callback`.

LiteLLM's own hooks cannot change a synchronous call, or send a request again. So we stand between each of its entry
points and the function that it decorates. That is inside its cache, its retries and its logging.
"""

import inspect
import os
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial, wraps
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ctxbudget.clients import repeating
from ctxbudget.clients.wrapper import Wrapper
from ctxbudget.errors import BudgetError
from ctxbudget.report import Report
from ctxbudget.settings import Budget
from ctxbudget.spend import Alert
from ctxbudget.wire import Json

from .common import extra

with extra("litellm"):
    import litellm
    import openai
    from litellm.integrations.custom_logger import CustomLogger
    from litellm.messages import dispatch
    from litellm.responses.main import aresponses, responses
    from litellm.rust_bridge import catalog

    from .litellm_calls import carry

# LiteLLM calls itself again, as to turn one format into another. Those calls are part of the first.
_is_inside = ContextVar("ctxbudget_litellm", default=False)


class BudgetCallback(CustomLogger):
    """Carries each call once LiteLLM has chosen its deployment. It takes the arguments of `wrap`."""

    def __init__(
        self,
        budget: Budget | Callable[[], Budget] | None = None,
        *,
        on_report: Callable[[Report], object] | None = None,
        on_alert: Callable[[Alert], object] | None = None,
        record: str | Path | None = None,
    ) -> None:
        super().__init__()
        self._wrapper = Wrapper(budget, on_report, on_alert, record)
        if any(variant.larger_models for variant in self._wrapper.budget().variants()):
            raise BudgetError("LiteLLM chooses the model, so use its context_window_fallbacks, not larger_models")
        _hook()


@cache
def _hook() -> None:
    entries = {
        "chat": (litellm.main.completion, litellm.main.acompletion),
        "responses": (responses, aresponses),
    }
    cells = [(api, _cell_of(entry)) for api, functions in entries.items() for entry in functions]
    for api, cell in cells:
        cell.cell_contents = _standing_in(cell.cell_contents, api)
    # LiteLLM can serve a call in Rust, past those functions. For Messages it does, so there we stand further out.
    routes = (catalog.Route.CHAT_COMPLETIONS, catalog.Route.RESPONSES)
    catalog.RULES = (*(catalog.RouteRule(route, catalog.Rollout.PYTHON_ONLY) for route in routes), *catalog.RULES)
    dispatch._DISPATCH = SimpleNamespace(run=partial(_dispatched, dispatch._DISPATCH.run, False))
    dispatch._ADISPATCH = SimpleNamespace(arun=partial(_dispatched, dispatch._ADISPATCH.arun, True))
    for client in (openai.OpenAI, openai.AsyncOpenAI, openai.AzureOpenAI, openai.AsyncAzureOpenAI):
        repeating.hook_pauses(client)


def _cell_of(entry: Any) -> Any:
    """Apps import these functions by name, so only a change inside them reaches every caller."""
    while entry is not None:
        if "original_function" in (names := entry.__code__.co_freevars):
            return entry.__closure__[names.index("original_function")]
        entry = getattr(entry, "__wrapped__", None)
    raise BudgetError("this version of litellm cannot be hooked; upgrade ctxbudget, or use its proxy as the api_base")


def _standing_in(function: Callable[..., Any], api: str) -> Callable[..., Any]:
    names, is_async = [*inspect.signature(function).parameters], inspect.iscoroutinefunction(function)

    def carried(*given: Any, **named: Any) -> Any:
        arguments = dict(zip(names, given, strict=False)) | named
        # Each of the fallbacks comes by here as a call of its own.
        if api == "chat" and litellm.main.resolve_fallbacks(arguments) is not None:
            return function(*given, **named)
        return _carried(api, is_async, lambda arguments: function(**arguments), arguments)

    async def carried_async(*given: Any, **named: Any) -> Any:
        return await carried(*given, **named)

    return wraps(function)(carried_async if is_async else carried)


def _dispatched(run: Callable[..., Any], is_async: bool, given: tuple[Any, ...], named: Json, **options: Any) -> Any:
    if given or "model" not in named:  # LiteLLM will say what is wrong with it
        return run(given, named, **options)
    return _carried("anthropic", is_async, lambda arguments: run((), arguments, **options), dict(named))


def _carried(api: str, is_async: bool, send: Callable[[Json], Any], arguments: Json) -> Any:
    for callback in () if _is_inside.get() else reversed(litellm.callbacks):
        if isinstance(callback, BudgetCallback):
            send = partial(carry, callback._wrapper, api, is_async, _is_inside, send)
    return send(arguments)


@cache
def __getattr__(name: str) -> BudgetCallback:
    if name != "callback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return BudgetCallback(Budget.from_file(os.environ.get("CTXBUDGET_CONFIG")))
