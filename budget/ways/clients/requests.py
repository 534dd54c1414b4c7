"""Hook a copy of an OpenAI or Anthropic client at `request`, the one method that every call passes through.

That is above the SDK's retries, signing and HTTP client, so all of those work as before, and a retry is not refitted.
"""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel

from ctxbudget.calls import Answer, Call, Hear, Steps, life
from ctxbudget.calls.events import EVENTS, FRAMES, as_bytes
from ctxbudget.errors import BudgetError
from ctxbudget.wire import Json, route_of, without_controls

from .driving import drive, drive_async
from .tapping import response_of, tap
from .wrapper import Wrapper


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

    def request(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        options, call = _call_for(prepare(options), wrapper, server)
        if call is None:
            return send(cast_to, options, **kwargs)
        sender = _Sender(partial(send, cast_to, **kwargs), options, is_async=False)
        given = drive(life(call, sender.send))
        return sender.tapped(next(given), given, call)

    async def request_async(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        options = await prepared if inspect.isawaitable(prepared := prepare(options)) else prepared
        options, call = _call_for(options, wrapper, server)
        if call is None:
            return await send(cast_to, options, **kwargs)
        sender = _Sender(partial(send, cast_to, **kwargs), options, is_async=True)
        given = drive_async(life(call, sender.send))
        answer = await anext(given)
        if not answer.read:
            await anext(given, None)  # an async generator must be run to its end
        return sender.tapped(answer, given, call)

    client.request = request_async if is_async else request
    client.copy = client.with_options = lambda **options: _install(clone(**options), wrapper)
    return client


def _call_for(options: Any, wrapper: Wrapper, server: str) -> tuple[Any, Call | None]:
    """There is no call for a route that we do not meter. Its options are then made ready to be sent."""
    if not isinstance(options.json_data, dict):
        return options, None
    if (route := route_of(options.method, options.url)) is None:  # such as count_tokens, with the same pinned messages
        options = copy.copy(options)
        options.json_data = without_controls(wrapper.screened(options.json_data))
        options.extra_json = options.extra_json and wrapper.screened(options.extra_json)
        return options, None
    merged = {**options.json_data, **(options.extra_json or {})}
    body = {key: value for key, value in merged.items() if type(value).__name__ not in ("Omit", "NotGiven")}
    return options, wrapper.call(body, route, server)


class _Sender:
    """Sends the requests of one call through the SDK."""

    def __init__(self, through_sdk: Callable[[Any], Any], options: Any, is_async: bool) -> None:
        self._through_sdk, self._options, self._is_async = through_sdk, options, is_async
        self._streams: list[Any] = []  # the HTTP response of each request

    def send(self, request: Json, hear: Hear) -> Steps[Answer]:
        def parsed_by_app(reply: Any) -> Any:
            """The app's parser may raise, and the reply has been billed all the same. So it is heard first."""
            if unheard and isinstance(reply, BaseModel | dict) and (given := unheard.pop()(_as_data(reply))):
                reply = type(reply).model_construct(**given) if isinstance(reply, BaseModel) else given
            return parse(reply) if callable(parse := self._options.post_parser) else reply

        options, unheard = copy.copy(self._options), [hear]
        options.json_data, options.extra_json, options.post_parser = dict(request), None, parsed_by_app
        result = yield partial(self._through_sdk, options)
        if (response := response_of(result)) is None:
            if unheard:
                unheard.pop()(_as_data(result))
            return Answer(result)
        unheard.clear()  # a raw response is parsed later, if at all
        kind = response.headers.get("content-type", "")
        if request.get("stream") and "json" not in kind:
            self._streams.append(response)
            read = partial(anext, response.aiter_bytes()) if self._is_async else partial(next, response.iter_bytes())
            return Answer(result, read=partial(read, None), content_type=FRAMES if FRAMES in kind else EVENTS)
        if given := hear((yield response.aread if self._is_async else response.read)):
            response._content = as_bytes(given)
            response.headers["content-length"] = str(len(response.content))
        return Answer(result)

    def tapped(self, answer: Answer, chunks: object, call: Call) -> Any:
        if answer.read:
            tap(response_of(answer.result), self._streams, chunks, call.end)
        return answer.result


def _as_data(parsed: Any) -> object:
    is_model = isinstance(parsed, BaseModel)
    return parsed.model_dump(warnings=False, exclude_unset=True, by_alias=True) if is_model else parsed
