"""Hook a copy of Google's `genai.Client` at the four methods of its API client that send requests."""

import copy
import importlib
import inspect
import json
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

from ctxbudget.calls import Answer, Give, Hear, Steps, life
from ctxbudget.errors import BudgetError
from ctxbudget.wire import CONTROL_KEY, Json, route_of

from . import interactions, repeating
from .driving import drive, drive_async, result_of, result_of_async
from .wrapper import Wrapper

_SENDERS = ("request", "request_streamed", "async_request", "async_request_streamed")


def takes(client: object) -> bool:
    return any(kind.__module__ == "google.genai.client" and kind.__name__ == "Client" for kind in type(client).__mro__)


def is_hooked(client: Any) -> bool:
    return isinstance(client._api_client, _Api)


def check(client: Any) -> None:
    senders = [getattr(_own_api(client), name, None) for name in _SENDERS]
    has_senders = all(
        send and [*inspect.signature(send).parameters][1:3] == ["path", "request_dict"] for send in senders
    )
    if not (
        has_senders and all(hasattr(getattr(side, "_models", None), "_api_client") for side in (client, client.aio))
    ):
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
    for side in (result, aio):  # Interactions are made from the API client when they are first used
        vars(side).update(_api_client=api, _interactions=None, _nextgen_client_instance=None)
    return result


def _own_api(client: Any) -> Any:
    api = getattr(client, "_api_client", None)
    return api._api if isinstance(api, _Api) else api


def _sharing(client: Any) -> Any:
    """A client closes its connections when it is collected. The copy shares them, so it must not."""
    result = copy.copy(client)
    result.__class__ = type(type(client).__name__, (type(client),), {"__del__": lambda _: None})
    return result


class _Api:
    def __init__(self, client: Any, wrapper: Wrapper) -> None:
        self._api, self._wrapper = _own_api(client), wrapper
        self._owner = client  # kept alive, and with it the connections
        repeating.hook_attempts(self._api)

    @property
    def _httpx_client(self) -> Any:
        return self._hooked(self._api._httpx_client or _plain_http().Client())

    @property
    def _async_httpx_client(self) -> Any:
        return self._hooked(self._api._async_httpx_client or _plain_http().AsyncClient())

    def _hooked(self, http: Any) -> Any:
        return interactions.hook(_sharing(http), self._wrapper, self._api._http_options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def request(self, *arguments: Any, **named: Any) -> Any:
        return result_of(self._life(self._api.request, None, *arguments, **named))

    async def async_request(self, *arguments: Any, **named: Any) -> Any:
        return await result_of_async(self._life(self._api.async_request, None, *arguments, **named))

    def request_streamed(self, *arguments: Any, **named: Any) -> Any:
        pieces = drive(self._life(self._api.request_streamed, next, *arguments, **named))
        answer = next(pieces)
        return pieces if answer.read else answer.result

    async def async_request_streamed(self, *arguments: Any, **named: Any) -> Any:
        pieces = drive_async(self._life(self._api.async_request_streamed, anext, *arguments, **named))
        answer = await anext(pieces)
        return pieces if answer.read else answer.result

    def _life(
        self,
        send: Callable[..., Any],
        advance: Callable[..., Any] | None,
        http_method: str,
        path: str,
        request_dict: Json,
        http_options: Any = None,
    ) -> Steps[None]:
        """`advance` gets the next piece, if the reply is a stream."""
        if (route := route_of(http_method, path)) is None or route.wire.name != "gemini":
            result = yield partial(send, http_method, path, self._wrapper.screened(request_dict), http_options)
            yield Give(Answer(result))
            return
        body = {key: value for key, value in request_dict.items() if not key.startswith("_")}
        options = http_options if getattr(http_options, "extra_body", None) else self._api._http_options
        if CONTROL_KEY in (extra := options.extra_body or {}):
            body[CONTROL_KEY] = extra[CONTROL_KEY]
            rest = {key: value for key, value in extra.items() if key != CONTROL_KEY}
            http_options = (http_options or type(options)()).model_copy(update={"extra_body": rest})

        def send_fitted(request: Json, hear: Hear) -> Steps[Answer]:
            counted = partial(repeating.for_call, call, is_async=inspect.iscoroutinefunction(inspect.unwrap(send)))
            result = yield counted(partial(send, http_method, *route.wire.addressed(path, request), http_options))
            if advance is None:
                return Answer(_with_data(result, given) if (given := hear(_as_data(result))) else result)
            # A stream is not sent until its first piece is asked for, and only then can it be refused.
            first = yield counted(partial(advance, result, None))
            return Answer(result, first=first, read=partial(advance, result, None), parse=_as_data, rebuild=_with_data)

        call = self._wrapper.call(route.with_model(body), route, str(self._api._http_options.base_url))
        yield from life(call, send_fitted)


def _plain_http() -> Any:
    """For a client that has no HTTP client of this kind, as with Google's own credentials."""
    return importlib.import_module("httpx")


def _as_data(response: Any) -> object:
    return json.loads(response.body or "{}")


def _with_data(response: Any, data: Json) -> Any:
    return response.model_copy(update={"body": json.dumps(data)})
