"""Hook a copy of an OpenAI or Anthropic client at `request`, the one method that every call passes through.

That is above the SDK's retries, signing and HTTP client, so all of those work as before, and a retry is not refitted.
"""

import copy
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import BaseModel

from ctxbudget.calls import Call, Watcher
from ctxbudget.calls.watching import EVENTS, FRAMES
from ctxbudget.errors import BudgetError
from ctxbudget.wire import route_of, without_controls

from .steps import AGAIN, Blocking, Steps, Wrapper, attempts, carry_out, carry_out_async
from .tapping import Tap, response_of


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
        return carry_out(_steps(wrapper, partial(send, cast_to, **kwargs), prepare(options), server, is_async))

    async def request_async(cast_to: Any, options: Any, **kwargs: Any) -> Any:
        options = await own if inspect.isawaitable(own := prepare(options)) else own
        return await carry_out_async(_steps(wrapper, partial(send, cast_to, **kwargs), options, server, is_async))

    client.request = request_async if is_async else request
    client.copy = client.with_options = lambda **options: _install(clone(**options), wrapper)
    return client


def _steps(wrapper: Wrapper, send: Callable[[Any], Any], options: Any, server: str, is_async: bool) -> Steps:
    if not isinstance(options.json_data, dict):
        return (yield partial(send, options))
    if (route := route_of(options.method, options.url)) is None:  # such as count_tokens, with the same pinned messages
        options = copy.copy(options)
        options.json_data = without_controls(wrapper.screened(options.json_data))
        options.extra_json = options.extra_json and wrapper.screened(options.extra_json)
        return (yield partial(send, options))
    merged = {**options.json_data, **(options.extra_json or {})}
    body = {key: value for key, value in merged.items() if type(value).__name__ not in ("Omit", "NotGiven")}
    call = wrapper.call(body, route, server)
    return (yield from attempts(call, partial(_attempt, call, send, options, is_async)))


def _attempt(call: Call, send: Callable[[Any], Any], options: Any, is_async: bool) -> Steps:
    options, body, watcher = copy.copy(options), call.outgoing.request, call.watch()
    options.json_data, options.extra_json = dict(body), None
    if callable(parse := options.post_parser):  # it may raise, and the reply has been billed all the same
        options.post_parser = lambda parsed: parse(_heard(watcher, parsed))
    result = yield partial(send, options)
    if (response := response_of(result)) is None:
        _heard(call.watch(), result)
    else:
        kind = response.headers.get("content-type", "")
        is_streamed = bool(body.get("stream")) and "json" not in kind
        watcher = call.watch("" if not is_streamed else FRAMES if FRAMES in kind else EVENTS)
        if is_streamed or not response.is_closed:
            tap = Tap(response, watcher, call.end)
            if is_streamed and not body.get("background"):
                yield tap.peek_async if is_async else tap.peek
                if watcher.error is not None and (yield Blocking(partial(call.retry, None, watcher.error))):
                    return AGAIN
            tap.install()
            return result
        watcher.feed(response.content)
        watcher.flush()
    yield Blocking(call.end)
    return result


def _heard(watcher: Watcher, parsed: Any) -> Any:
    watcher.hear(parsed.model_dump(warnings=False) if isinstance(parsed, BaseModel) else parsed)
    watcher.is_whole = True
    return parsed
