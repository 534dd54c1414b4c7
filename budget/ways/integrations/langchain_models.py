"""Give a LangChain model wrapped copies of its SDK clients, so that its calls are exactly those of `wrap`."""

from collections.abc import Callable, Collection
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from ctxbudget.calls.events import parsed
from ctxbudget.clients import gemini, requests
from ctxbudget.clients.wrapper import Wrapper
from ctxbudget.wire import CONTROL_KEY, Json, Route

_LAZY = {False: "_client", True: "_async_client"}  # ChatAnthropic makes each when it is first needed


def with_wrapped_clients(model: Any, wrapper: Wrapper, is_async: bool) -> Any:
    """A copy of the model, or None if it or any of its fallbacks sends its calls in another way."""
    if isinstance(model, RunnableBindingBase):
        bound = with_wrapped_clients(model.bound, wrapper, is_async)
        return bound and model.model_copy(update={"bound": bound})
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (with_wrapped_clients(one, wrapper, is_async) for one in model.runnables)
        return model.model_copy(update={"runnable": first, "fallbacks": others}) if first and all(others) else None
    if not isinstance(model, BaseChatModel):
        return None
    fields = vars(model) | ({name: getattr(model, name)} if hasattr(type(model), name := _LAZY[is_async]) else {})
    wrapped: dict[int, Any] = {}
    changes = {}
    for name, value in fields.items():
        # OpenAI's models also hold a resource of their client, such as `chat.completions`.
        client = value if _sdk_of(value) else getattr(value, "__dict__", {}).get("_client")
        if sdk := _sdk_of(client):
            if sdk.is_hooked(client):  # its own budget must go on holding
                return None
            sdk.check(client)
            hooked = wrapped[id(client)] = wrapped.get(id(client)) or sdk.hooked(client, wrapper)
            changes[name] = hooked if value is client else type(value)(hooked)
    if not changes:
        return None
    vars(copy := model.model_copy()).update(changes)
    return copy


def pinning(texts: Collection[str]) -> Callable[[Json, Route], Json]:
    """LangChain does not pass a pin on, so the messages are found again by their text."""

    data = [value for text in texts if isinstance(value := parsed(text.encode(errors="ignore")), dict | list) and value]

    def holds(value: object) -> bool:
        if isinstance(value, dict | list):
            return value in data or any(map(holds, value.values() if isinstance(value, dict) else value))
        return isinstance(value, str) and value in texts

    def pinned(body: Json, route: Route) -> Json:
        if not isinstance(items := body.get(route.wire.key), list):
            return body
        return body | {route.wire.key: [item | {CONTROL_KEY: "pin"} if holds(item) else item for item in items]}

    return pinned


def _sdk_of(value: object) -> Any:
    return gemini if gemini.takes(value) else requests if requests.takes(value) else None
