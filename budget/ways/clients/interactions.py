"""Stand in for the HTTP client through which Google's SDK sends Interactions. Each retry or hop is a call."""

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


class Http:
    is_async = False

    def __init__(self, client: Any, wrapper: Wrapper, options: Any) -> None:
        self._client, self._wrapper, self._options = client, wrapper, options

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def build_request(self, *arguments: Any, **named: Any) -> Any:
        return self._client.build_request(*arguments, **named)

    def close(self) -> None:
        self._client.close()

    def send(self, request: Any, **named: Any) -> Any:
        try:
            return self._carried(request, named)
        except _Refused as refused:
            return refused.response

    def _carried(self, request: Any, named: dict[str, Any]) -> Any:
        responses, server = Responses(self.is_async), str(self._options.base_url)

        def send(fitted: Json, hear: Hear) -> Steps[Answer]:
            response = yield partial(self._client.send, _with_body(request, fitted) if fitted else request, **named)
            if response.status_code >= 300:
                yield response.aread if self.is_async else response.read
                raise _Refused(response)
            return (yield from responses.answer(response, hear, bool(named.get("stream"))))

        if wire := lookup_of(request.method, request.url.path):
            return responses.carry(self._wrapper.look(wire, send, server))
        if not (route := route_of(request.method, request.url.path)):
            return self._client.send(request, **named)
        usual = {key: value for key, value in (self._options.extra_body or {}).items() if key == CONTROL_KEY}
        call = self._wrapper.call(usual | json.loads(request.content), route, server)
        return responses.carry(life(call, send), call.end)


class AsyncHttp(Http):
    is_async = True

    async def aclose(self) -> None:
        await self._client.aclose()

    async def send(self, request: Any, **named: Any) -> Any:
        try:
            return await self._carried(request, named)
        except _Refused as refused:
            return refused.response


def _with_body(request: Any, body: Json) -> Any:
    headers = [(name, value) for name, value in request.headers.raw if name.lower() != b"content-length"]
    return type(request)(
        request.method, request.url, headers=headers, content=as_bytes(body), extensions=request.extensions
    )
