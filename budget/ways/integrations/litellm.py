"""A callback for LiteLLM's SDK and its proxy. In the proxy's config it is `ctxbudget.integrations.litellm.callback`."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakSet

from ctxbudget.calls import Answer, Steps, life
from ctxbudget.clients.driving import result_of
from ctxbudget.clients.wrapper import Wrapper
from ctxbudget.errors import BudgetError, CannotFit
from ctxbudget.report import Report
from ctxbudget.settings import Budget
from ctxbudget.threads import off_loop
from ctxbudget.wire import CONTROL_KEY, Json, Route, wire_named

from .common import extra, unmetered

with extra("litellm"):
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

_APIS = {"completion": "chat", "responses": "responses", "anthropic_messages": "anthropic"}
_TEXT_KEYS = ("messages", "system", "input", "instructions")
_OTHER_KEYS = (
    *("model", "tools", "functions", "tool_choice", "response_format", "text", "thinking", "compaction", "thread"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "previous_response_id", "conversation"),
)
_FIRST_STEP = "validate_and_fix_openai_messages"

_fitted_calls: WeakSet[object] = WeakSet()  # LiteLLM's logging object stands for its call


class BudgetCallback(CustomLogger):
    """Fits each request once LiteLLM has chosen its deployment, and before it is put in the provider's format."""

    def __init__(self, budget: Budget | None = None, *, on_report: Callable[[Report], object] | None = None) -> None:
        super().__init__()
        budget = unmetered(budget, "the LiteLLM callback")
        if any(variant.larger_models for variant in budget.variants()):
            raise BudgetError("LiteLLM chooses the model, so use its context_window_fallbacks, not larger_models")
        self._wrapper = Wrapper(budget, on_report)
        _hook_sync_calls()

    async def async_pre_call_deployment_hook(self, kwargs: Json, call_type: Any) -> Json | None:
        name = str(getattr(call_type, "value", call_type))
        api = _APIS.get(name) or _APIS.get(name.removeprefix("a"))
        if not api or not kwargs.keys() & {"messages", "input"}:
            return None
        if logging_object := kwargs.get("litellm_logging_obj"):
            _fitted_calls.add(logging_object)
        return await off_loop(partial(self.fitted, kwargs, api))

    def fitted(self, kwargs: Mapping[str, Any], api: str) -> Json:
        request = {key: kwargs[key] for key in (*_TEXT_KEYS, *_OTHER_KEYS) if kwargs.get(key) is not None}
        if CONTROL_KEY in (extra_body := kwargs.get("extra_body") or {}):
            request[CONTROL_KEY] = extra_body[CONTROL_KEY]
            kwargs = {**kwargs, "extra_body": {key: value for key, value in extra_body.items() if key != CONTROL_KEY}}
        # LiteLLM's hooks for a further request run only for async calls that are not streamed.
        call = self._wrapper.call(request, Route(wire_named(api)), str(kwargs.get("api_base") or ""), offers_tool=False)
        try:
            fitted = result_of(life(call, _hand_back))
        except CannotFit as error:  # LiteLLM's fallbacks act on this kind
            raise litellm.ContextWindowExceededError(f"ctxbudget: {error}", request.get("model"), "") from error
        return {**kwargs, **{key: fitted[key] for key in _TEXT_KEYS if key in fitted}}


def _hand_back(request: Json, _: object) -> Steps[Answer]:
    """LiteLLM sends the request by itself once we have returned, so the call ends here."""
    yield from ()
    return Answer(request, is_billed=False)


@cache
def _hook_sync_calls() -> None:
    """`litellm.completion` offers callbacks no way to change a request, so we stand in for its first step."""
    completion = inspect.unwrap(litellm.main.completion).__code__
    if _FIRST_STEP not in completion.co_names:
        raise BudgetError("this version of litellm cannot be hooked for synchronous calls; upgrade ctxbudget")
    step = getattr(litellm.main, _FIRST_STEP)

    @wraps(step)
    def fit_first(messages: Any, **others: Any) -> Any:
        caller = sys._getframe(1)  # the step itself is given neither the tools nor the output limit
        if caller.f_code is completion:
            given = caller.f_locals["kwargs"]
            arguments = {**caller.f_locals, "messages": messages, "extra_body": given.get("extra_body")}
            # An async call comes by here too. Its hook has not seen messages that were given by position.
            for callback in litellm.callbacks if given.get("litellm_logging_obj") not in _fitted_calls else ():
                arguments = callback.fitted(arguments, "chat") if isinstance(callback, BudgetCallback) else arguments
            messages = arguments["messages"]
            given.update({"extra_body": arguments["extra_body"]} if given.get("extra_body") else {})
        return step(messages=messages, **others)

    setattr(litellm.main, _FIRST_STEP, fit_first)


@cache
def __getattr__(name: str) -> BudgetCallback:
    if name != "callback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return BudgetCallback(Budget.from_file(os.environ.get("CTXBUDGET_CONFIG")))
