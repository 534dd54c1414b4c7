"""Hook a copy of Google's `genai.Client` at the four methods of its API client that send requests."""

import copy
import inspect
import json
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

from ctxbudget.calls import Call, Watcher
from ctxbudget.errors import BudgetError
from ctxbudget.threads import off_loop, start
from ctxbudget.wire import CONTROL_KEY, Json, route_of

from .steps import Blocking, Steps, Wrapper, attempts, carry_out, carry_out_async

_SENDERS = ("request", "request_streamed", "async_request", "async_request_streamed")


def takes(client: object) -> bool:
    return any(kind.__module__ == "google.genai.client" and kind.__name__ == "Client" for kind in type(client).__mro__)


def check(client: Any) -> None:
    senders = [getattr(getattr(client, "_api_client", None), name, None) for name in _SENDERS]
    has_senders = all(own and [*inspect.signature(own).parameters][1:3] == ["path", "request_dict"] for own in senders)
    if not (has_senders and all(hasattr(getattr(own, "_models", None), "_api_client") for own in (client, client.aio))):
        raise BudgetError(
            "this version of google-genai does not send its calls where wrap hooks them; "
            "upgrade ctxbudget, or use its proxy"
        )


def hooked(client: Any, wrapper: Wrapper) -> Any:
    api = _Api(client, wrapper)
    result, aio = _sharing(client), _sharing(client.aio)
    result._aio = aio
    for side, name in product((result, aio), ("_models", "_caches", "_batches")):
        setattr(side, name, type(getattr(side, name))(api))
    return result


def _sharing(client: Any) -> Any:
    """A client closes its connections when it is collected. The copy shares them, so it must not."""
    result = copy.copy(client)
    result.__class__ = type(type(client).__name__, (type(client),), {"__del__": lambda _: None})
    return result


class _Api:
    def __init__(self, client: Any, wrapper: Wrapper) -> None:
        self._api, self._wrapper = client._api_client, wrapper
        self._owner = client  # kept alive, and with it the connections

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def request(self, *arguments: Any, **named: Any) -> Any:
        return carry_out(self._steps(_whole, self._api.request, *arguments, **named))

    async def async_request(self, *arguments: Any, **named: Any) -> Any:
        return await carry_out_async(self._steps(_whole, self._api.async_request, *arguments, **named))

    def request_streamed(self, *arguments: Any, **named: Any) -> Any:
        return carry_out(self._steps(_stream, self._api.request_streamed, *arguments, **named))

    async def async_request_streamed(self, *arguments: Any, **named: Any) -> Any:
        return await carry_out_async(self._steps(_async_stream, self._api.async_request_streamed, *arguments, **named))

    def _steps(
        self,
        attempt: Callable[[Call, Callable[[], Any]], Steps],
        send: Callable[..., Any],
        http_method: str,
        path: str,
        request_dict: Json,
        http_options: Any = None,
    ) -> Steps:
        if (route := route_of(http_method, path)) is None or route.wire.name != "gemini":
            return (yield partial(send, http_method, path, self._wrapper.screened(request_dict), http_options))
        body = {key: value for key, value in request_dict.items() if not key.startswith("_")}
        options = http_options if getattr(http_options, "extra_body", None) else self._api._http_options
        if CONTROL_KEY in (extra := options.extra_body or {}):
            body[CONTROL_KEY] = extra[CONTROL_KEY]
            rest = {key: value for key, value in extra.items() if key != CONTROL_KEY}
            http_options = (http_options or type(options)()).model_copy(update={"extra_body": rest})
        call = self._wrapper.call(route.with_model(body), route, str(self._api._http_options.base_url))

        def send_fitted() -> Any:
            return send(http_method, *route.wire.addressed(path, call.outgoing.request), http_options)

        return (yield from attempts(call, partial(attempt, call, send_fitted)))


def _heard(watcher: Watcher, response: Any) -> Any:
    watcher.hear(json.loads(response.body or "{}"))
    return response


def _whole(call: Call, send: Callable[[], Any]) -> Steps:
    watcher = call.watch()
    response = _heard(watcher, (yield send))
    yield Blocking(call.end)
    return response


def _stream(call: Call, send: Callable[[], Any]) -> Steps:
    """The first piece is read at once, so that an overflow can be retried."""
    watcher = call.watch()
    pieces = yield send
    first = yield partial(next, pieces, None)

    def relay(piece: Any) -> Iterator[Any]:
        try:
            while piece is not None:
                yield _heard(watcher, piece)
                piece = next(pieces, None)
        except GeneratorExit:  # it may be the collector that closes us, in a thread that holds any lock
            start(call.end)
            raise
        except BaseException:
            call.end()
            raise
        call.end()

    return relay(first)


def _async_stream(call: Call, send: Callable[[], Any]) -> Steps:
    watcher = call.watch()
    pieces = yield send
    first = yield partial(anext, pieces, None)

    async def relay(piece: Any) -> AsyncIterator[Any]:
        try:
            while piece is not None:
                yield _heard(watcher, piece)
                piece = await anext(pieces, None)
        except BaseException:
            start(call.end)
            raise
        await off_loop(call.end)

    result = relay(first)
    weakref.finalize(result, start, call.end).atexit = False  # for a stream that is never begun
    return result
