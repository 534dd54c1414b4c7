"""Charge the attempts that an SDK repeats by itself. After a timeout the provider has worked, and bills it."""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ctxbudget.calls import Call
from ctxbudget.calls.failures import may_be_billed
from ctxbudget.threads import off_loop


@dataclass
class _Sending:
    call: Call
    has_lost_one: bool = False


_sending: ContextVar[_Sending | None] = ContextVar("ctxbudget_sending", default=None)


def for_call(call: Call, send: Callable[[], Any], is_async: bool) -> Callable[[], Any]:
    """`send`, during which the hooks below know whose attempts they see."""

    def within() -> Any:
        token = _sending.set(_Sending(call))
        try:
            return send()
        finally:
            _sending.reset(token)

    async def within_async() -> Any:
        token = _sending.set(_Sending(call))
        try:
            return await send()
        finally:
            _sending.reset(token)

    return within_async if is_async else within


def hook_pauses(client: Any) -> None:
    """The SDKs of OpenAI and Anthropic pause before each repeat, while they handle the error."""
    if not (pause := getattr(client, "_sleep_for_retry", None)):
        return

    def call_to_charge(response: object) -> Call | None:
        sending, error = _sending.get(), sys.exception()
        return sending.call if sending and response is None and error and may_be_billed(error) else None

    def paused(**named: Any) -> None:
        if call := call_to_charge(named.get("response")):
            call.repeat()
        pause(**named)

    async def paused_async(**named: Any) -> None:
        if call := call_to_charge(named.get("response")):
            await off_loop(call.repeat)
        await pause(**named)

    client._sleep_for_retry = paused_async if inspect.iscoroutinefunction(pause) else paused


def hook_attempts(api: Any) -> None:
    """Google's SDK has a method for one attempt. The hooks do nothing in a call that is not ours."""
    if "_request_once" in vars(api) or not hasattr(api, "_request_once"):
        return
    once, once_async = api._request_once, api._async_request_once

    def attempt(*arguments: Any, **named: Any) -> Any:
        if (sending := _sending.get()) and sending.has_lost_one:
            sending.call.repeat()
        try:
            return once(*arguments, **named)
        except Exception as error:
            _note(error)
            raise

    async def attempt_async(*arguments: Any, **named: Any) -> Any:
        if (sending := _sending.get()) and sending.has_lost_one:
            await off_loop(sending.call.repeat)
        try:
            return await once_async(*arguments, **named)
        except Exception as error:
            _note(error)
            raise

    api._request_once, api._async_request_once = attempt, attempt_async


def _note(error: Exception) -> None:
    if sending := _sending.get():
        sending.has_lost_one = may_be_billed(error)
