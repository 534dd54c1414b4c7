"""Hook a copy of an OpenAI or Anthropic client at `request`, the one method that every call passes through.

That is above the SDK's retries, signing and HTTP client, so all of those work as before, and a retry is not refitted.
"""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel

from ctxbudget.calls import Answer, Hear, Steps, life
from ctxbudget.errors import BudgetError
from ctxbudget.wire import Json, lookup_of, route_of, without_controls

from . import repeating
from .tapping import Responses, response_of
from .wrapper import Wrapper


def takes(client: object) -> bool:
    return any(
        kind.__module__ in ("openai._base_client", "anthropic._base_client") and hasattr(kind, "post")
        for kind in type(client).__mro__
    )


def is_hooked(client: object) -> bool:
    return "request" in vars(client)


def check(client: object) -> None:
    """A client whose calls went past the hook would ignore its limits without a sign."""
    kind: Any = type(client)
    if not all(callable(getattr(kind, name, None)) for name in ("copy", "post")):
        raise BudgetError(
            f"wrap takes an OpenAI, Anthropic or Gemini client, not {kind.__name__}; for others, use ctxbudget.fit"
        )
    posts = (inspect.unwrap(vars(base)["post"]) for base in kind.__mro__ if "post" in vars(base))
    is_passed = any("request" in post.__code__.co_names for post in posts if hasattr(post, "__code__"))
    hooks = (vars(base)["request"] for base in kind.__mro__ if callable(vars(base).get("request")))
    takes_options = any([*inspect.signature(hook).parameters][1:3] == ["cast_to", "options"] for hook in hooks)
    if not (is_passed and takes_options and callable(kind.request)):
        raise BudgetError(
            f"this version of {kind.__module__.partition('.')[0]} does not send its calls through "
            f"{kind.__name__}.request(cast_to, options), where wrap hooks them; upgrade ctxbudget, or use its proxy"
        )


def hooked(client: Any, wrapper: Wrapper) -> Any:
    return _install(type(client).copy(client), wrapper)


def _install(client: Any, wrapper: Wrapper) -> Any:
    send, clone, server = client.request, client.copy, str(client.base_url)
    is_async = inspect.iscoroutinefunction(inspect.unwrap(send)) or inspect.iscoroutinefunction(send)
    # Anthropic's SDK turns its arguments into plain data only inside `request`.
    prepare = getattr(client, "_copy_and_prepare", lambda options: options)

    def carried(cast_to: Any, options: Any, kwargs: dict[str, Any]) -> Any:
        through_sdk, responses = partial(send, cast_to, **kwargs), Responses(is_async)
        if wire := lookup_of(options.method, options.url):
            sender = partial(_send, through_sdk, options, responses, bool(kwargs.get("stream")))
            return responses.carry(wrapper.look(wire, sender, server))
        if not (isinstance(options.json_data, dict) and (route := route_of(options.method, options.url))):
            return through_sdk(_unmetered(options, wrapper))
        merged = {**options.json_data, **(options.extra_json or {})}
        body = {key: value for key, value in merged.items() if type(value).__name__ not in ("Omit", "NotGiven")}
        call = wrapper.call(body, route, server)

        def counted(options: Any) -> Any:
            return repeating.for_call(call, partial(through_sdk, options), is_async)()

        return responses.carry(
            life(call, partial(_send, counted, options, responses, bool(body.get("stream")))), call.end
        )

    def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        return carried(cast_to, prepare(options), kwargs)

    async def request_async(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        options = await prepared if inspect.isawaitable(prepared := prepare(options)) else prepared
        return await carried(cast_to, options, kwargs)

    repeating.hook_pauses(client)
    client.request = request_async if is_async else request
    client.copy = client.with_options = lambda **options: _install(clone(**options), wrapper)
    return client


def _unmetered(options: Any, wrapper: Wrapper) -> Any:
    """For a route such as count_tokens, which may hold the same results and pinned messages."""
    if isinstance(options.json_data, dict):
        options = copy.copy(options)
        options.json_data = without_controls(wrapper.screened(options.json_data))
        options.extra_json = options.extra_json and wrapper.screened(options.extra_json)
    return options


def _send(
    through_sdk: Callable[[Any], Any], given: Any, responses: Responses, is_stream: bool, request: Json, hear: Hear
) -> Steps[Answer]:
    def parsed_by_app(reply: Any) -> Any:
        """The app's parser may raise, and the reply has been billed all the same. So it is heard first."""
        if unheard and isinstance(reply, BaseModel | dict) and (changed := unheard.pop()(_as_data(reply))):
            reply = type(reply).model_construct(**changed) if isinstance(reply, BaseModel) else changed
        return given.post_parser(reply) if callable(given.post_parser) else reply

    options, unheard = copy.copy(given), [hear]
    options.post_parser = parsed_by_app
    if request:
        options.json_data, options.extra_json = dict(request), None
    result = yield partial(through_sdk, options)
    if response_of(result) is None:
        if unheard:
            unheard.pop()(_as_data(result))
        return Answer(result)
    unheard.clear()  # a raw response is parsed later, if at all
    return (yield from responses.answer(result, hear, is_stream))


def _as_data(parsed: Any) -> object:
    is_model = isinstance(parsed, BaseModel)
    return parsed.model_dump(warnings=False, exclude_unset=True, by_alias=True) if is_model else parsed
