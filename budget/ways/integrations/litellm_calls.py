"""Carry one LiteLLM call: its arguments as a request, and its reply, stream or error as a provider's."""

import inspect
import json
from collections.abc import AsyncIterator, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import litellm
from litellm.utils import type_to_response_format_param, validate_and_fix_openai_messages
from pydantic import BaseModel

from ctxbudget.calls import Answer, Call, Hear, Steps, life
from ctxbudget.calls.events import EVENTS
from ctxbudget.clients import repeating
from ctxbudget.clients.driving import drive, drive_async
from ctxbudget.clients.wrapper import Wrapper
from ctxbudget.errors import CannotFit, SpendLimitReached
from ctxbudget.threads import off_loop
from ctxbudget.wire import CONTROL_KEY, Json, Route, checked_copy, wire_named
from ctxbudget.wire.fields import at

_CHANGED = ("messages", "system", "input", "instructions", "tools", "stream_options")
_READ = (
    *("functions", "tool_choice", "response_format", "text", "output_config", "output_format", "n", "stream"),
    *("thinking", "reasoning_effort", "audio", "prediction", "web_search_options", "cache_control", "service_tier"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "user", "safety_identifier", "background"),
    *("compaction", "thread", "previous_response_id", "conversation", "prompt"),
)


class _NoReply(Exception):
    """LiteLLM gives a status even to a timeout, which would then pass for a refusal that costs nothing."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _OverTheLimit(SpendLimitReached, litellm.RateLimitError):  # type: ignore[misc, unused-ignore]
    """LiteLLM's proxy answers 429 for the one kind, and an app catches the other."""

    def __init__(self, refusal: SpendLimitReached, model: str) -> None:
        litellm.RateLimitError.__init__(self, f"ctxbudget: {refusal}", "", model)
        self.limit, self.in_flight, self.retry_after_s = refusal.limit, refusal.in_flight, refusal.retry_after_s


def carry(
    wrapper: Wrapper, api: str, is_async: bool, is_inside: ContextVar[bool], send: Callable[[Json], Any], given: Json
) -> Any:
    """The result of the call, or an awaitable of it."""
    body, given = _request(api, given)
    # LiteLLM bills each stream by itself, so a second request within one would escape its own budgets.
    server = str(given.get("api_base") or given.get("base_url") or "")
    call = wrapper.call(body, Route(wire_named(api)), server, offers_tool=not body.get("stream"))
    inside = partial(repeating.for_call, call, is_async=is_async, flag=is_inside)
    steps = life(call, partial(_send, lambda arguments: inside(partial(send, arguments)), inside, given, is_async))
    return _result_async(steps, call, given) if is_async else _result(steps, call, given)


def _request(api: str, given: Json) -> tuple[Json, Json]:
    """The request, and the arguments without what was meant for us."""
    body = {key: given[key] for key in (*_CHANGED, *_READ) if given.get(key) is not None}
    about = given.get("model_info") or at(given, "metadata", "model_info") or {}
    model = litellm.model_alias_map.get(given["model"], given["model"])
    body["model"] = given.get("base_model") or at(about, "base_model") or model
    if api == "chat":
        messages = validate_and_fix_openai_messages(checked_copy({"messages": body.get("messages", [])})["messages"])
        body["messages"] = [
            message | {"content": json.dumps(content, ensure_ascii=False)}
            if isinstance(content := message.get("content"), dict)
            else message
            for message in messages
        ]
    if isinstance(shape := body.get("response_format") or given.get("text_format"), type):
        schema: Any = type_to_response_format_param(shape)
        text = {"format": {"type": "json_schema", **schema["json_schema"]}}
        body |= {"response_format": schema} if api == "chat" else {"text": text}
    if user := at(given, "metadata", "user_id"):
        body["metadata"] = {"user_id": user}
    if CONTROL_KEY in (extra_body := given.get("extra_body") or {}):
        body[CONTROL_KEY] = extra_body[CONTROL_KEY]
        given = given | {"extra_body": {key: value for key, value in extra_body.items() if key != CONTROL_KEY}}
    return body, given


def _send(
    send: Callable[[Json], Any], inside: Callable[..., Any], given: Json, is_async: bool, fitted: Json, hear: Hear
) -> Steps[Answer]:
    try:
        result = yield send(given | checked_copy({key: fitted[key] for key in _CHANGED if key in fitted}))
        if advance := getattr(type(result), "__anext__" if is_async else "__next__", None):
            read = partial(_next_async if is_async else _next, advance, result)
            first = yield inside(read)  # some streams are not sent until now
            if isinstance(first, bytes):
                return Answer(result, read, first, EVENTS)
            return Answer(result, read, first, parse=_as_data, rebuild=lambda chunk, _: chunk)
    except Exception as error:
        if isinstance(cause := _transports_error(error), Exception):
            raise _NoReply(error) from cause
        raise
    if changed := hear(_as_data(result)):
        result, hidden = type(result)(**changed), getattr(result, "_hidden_params", None)
        if hidden is not None:
            result._hidden_params = hidden
    about = at(result, "_hidden_params") or getattr(result, "_hidden_params", None)
    return Answer(result, is_billed=not (given.get("mock_response") or at(about, "cache_hit")))


def _transports_error(error: BaseException) -> BaseException | None:
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause and cause not in seen:
        if any(kind.__name__ == "TransportError" for kind in type(cause).__mro__):
            return cause
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return TimeoutError() if isinstance(error, litellm.Timeout) else None


def _as_data(reply: object) -> object:
    data = reply.model_dump(warnings=False, by_alias=True) if isinstance(reply, BaseModel) else reply
    if at(data, "object") == "chat.completion.chunk" and at(data, "usage") and isinstance(data, dict):
        # LiteLLM gives the chunk of usage an empty choice.
        has_output = any(c.get("finish_reason") or any((c.get("delta") or {}).values()) for c in data["choices"])
        return data if has_output else data | {"choices": []}
    return data


def _next(advance: Callable[[Any], Any], stream: object) -> Any:
    try:
        return advance(stream)
    except StopIteration:
        return None


async def _next_async(advance: Callable[[Any], Any], stream: object) -> Any:
    try:
        return await advance(stream)
    except StopAsyncIteration:
        return None


def _as_litellms(error: Exception, given: Json) -> Exception:
    if isinstance(error, CannotFit):  # LiteLLM's fallbacks act on this kind
        too_long: Exception = litellm.ContextWindowExceededError(f"ctxbudget: {error}", given["model"], "")
        return too_long
    if isinstance(error, SpendLimitReached):
        return _OverTheLimit(error, given["model"])
    return error.error if isinstance(error, _NoReply) else error


def _result(steps: Steps[None], call: Call, given: Json) -> Any:
    chunks = drive(steps)
    try:
        answer = next(chunks)
    except (CannotFit, SpendLimitReached, _NoReply) as error:
        raise _as_litellms(error, given) from None
    return _reading(answer.result, call, __next__=lambda _: next(chunks)) if answer.read else answer.result


async def _result_async(steps: Steps[None], call: Call, given: Json) -> Any:
    chunks = drive_async(steps)
    try:
        answer = await anext(chunks)
    except (CannotFit, SpendLimitReached, _NoReply) as error:
        raise _as_litellms(error, given) from None
    if not answer.read:
        await anext(chunks, None)  # an async generator must be run to its end
        return answer.result
    if inspect.isasyncgen(answer.result):
        return _closing(chunks, answer.result, call)
    return _reading(answer.result, call, __anext__=lambda _: anext(chunks))


def _reading(stream: Any, call: Call, **methods: Callable[[Any], Any]) -> Any:
    """The app and LiteLLM's proxy keep LiteLLM's own object, whose chunks now come through the call's life."""
    kind = type(stream)

    def close(self: Any) -> None:
        try:
            getattr(kind, "close", lambda _: None)(self)
        finally:
            call.end()

    async def aclose(self: Any) -> None:
        try:
            if hasattr(kind, "aclose"):
                await kind.aclose(self)
        finally:
            await off_loop(call.end)

    stream.__class__ = type(kind.__name__, (kind,), methods | {"close": close, "aclose": aclose})
    return stream


async def _closing(chunks: AsyncIterator[Any], stream: Any, call: Call) -> AsyncIterator[Any]:
    try:
        async for chunk in chunks:
            yield chunk
    finally:
        await off_loop(call.end)
        await stream.aclose()
