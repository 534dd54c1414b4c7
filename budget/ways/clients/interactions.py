"""Hook the HTTP client through which Google's SDK sends Interactions. Each retry or hop is a call."""

import inspect
import json
from functools import partial
from typing import Any

from ctxbudget.calls import Answer, Hear, Steps, life
from ctxbudget.calls.events import as_bytes
from ctxbudget.wire import CONTROL_KEY, Json, lookup_of, route_of

from .tapping import Responses
from .wrapper import Wrapper


class _Refused(Exception):
    """The SDK makes its own error of the response, unless the request can be mended."""

    def __init__(self, response: Any) -> None:
        self.response, self.status_code, self.body = response, response.status_code, response.content


def hook(client: Any, wrapper: Wrapper, options: Any) -> Any:
    """`client` is a copy of the SDK's HTTP client, and `options` are the SDK's."""
    through_http, server = client.send, str(options.base_url)
    is_async = inspect.iscoroutinefunction(through_http)

    def carried(request: Any, named: dict[str, Any]) -> Any:
        responses = Responses(is_async)

        def send(fitted: Json, hear: Hear) -> Steps[Answer]:
            response = yield partial(through_http, _with_body(request, fitted) if fitted else request, **named)
            if response.status_code >= 300:
                yield response.aread if is_async else response.read
                raise _Refused(response)
            return (yield from responses.answer(response, hear, bool(named.get("stream"))))

        if wire := lookup_of(request.method, request.url.path):
            return responses.carry(wrapper.look(wire, send, server))
        if not (route := route_of(request.method, request.url.path)):
            return through_http(request, **named)
        usual = {key: value for key, value in (options.extra_body or {}).items() if key == CONTROL_KEY}
        call = wrapper.call(usual | json.loads(request.content), route, server)
        return responses.carry(life(call, send), call.end)

    def send_sync(request: Any, **named: Any) -> Any:
        try:
            return carried(request, named)
        except _Refused as refused:
            return refused.response

    async def send_async(request: Any, **named: Any) -> Any:
        try:
            return await carried(request, named)
        except _Refused as refused:
            return refused.response

    client.send = send_async if is_async else send_sync
    return client


def _with_body(request: Any, body: Json) -> Any:
    headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
    return type(request)(
        request.method, request.url, headers=headers, content=as_bytes(body), extensions=request.extensions
    )
