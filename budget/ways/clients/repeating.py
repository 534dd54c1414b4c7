"""Charge the attempts that an SDK repeats by itself. After a timeout the provider has worked, and bills it."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ctxbudget.calls import Call
from ctxbudget.calls.failures import may_be_billed
from ctxbudget.threads import off_loop


@dataclass
class _Sending:
    call: Call
    lost: BaseException | None = None  # the error of the last attempt, if that was billed


_sending: ContextVar[_Sending | None] = ContextVar("ctxbudget_sending", default=None)


def for_call(
    call: Call, send: Callable[[], Any], is_async: bool, flag: ContextVar[bool] | None = None
) -> Callable[[], Any]:
    """`send`, during which the hooks below know whose attempts they see, and `flag` is set."""

    @contextmanager
    def sending() -> Iterator[None]:
        token, flagged = _sending.set(_Sending(call)), flag and flag.set(True)
        try:
            yield
        finally:
            _sending.reset(token)
            if flag and flagged:
                flag.reset(flagged)

    def within() -> Any:
        with sending():
            return send()

    async def within_async() -> Any:
        with sending():
            return await send()

    return within_async if is_async else within


def hook_pauses(client: Any) -> None:
    """The SDKs of OpenAI and Anthropic pause before each repeat, while they handle the error. It takes a class too."""
    if not (pause := getattr(client, "_sleep_for_retry", None)):
        return

    def call_to_charge(response: object) -> Call | None:
        sending, error = _sending.get(), sys.exception()
        if not (sending and error) or error is sending.lost or response is not None or not may_be_billed(error):
            return None
        sending.lost = error
        return sending.call

    def paused(*given: Any, **named: Any) -> None:
        if call := call_to_charge(named.get("response")):
            call.repeat()
        pause(*given, **named)

    async def paused_async(*given: Any, **named: Any) -> None:
        if call := call_to_charge(named.get("response")):
            await off_loop(call.repeat)
        await pause(*given, **named)

    client._sleep_for_retry = paused_async if inspect.iscoroutinefunction(pause) else paused


def hook_attempts(api: Any) -> None:
    """Google's SDK has a method for one attempt. The hooks do nothing in a call that is not ours."""
    if "_request_once" in vars(api) or not hasattr(api, "_request_once"):
        return
    once, once_async = api._request_once, api._async_request_once

    def attempt(*arguments: Any, **named: Any) -> Any:
        if (sending := _sending.get()) and sending.lost:
            sending.call.repeat()
        try:
            return once(*arguments, **named)
        except Exception as error:
            _note(error)
            raise

    async def attempt_async(*arguments: Any, **named: Any) -> Any:
        if (sending := _sending.get()) and sending.lost:
            await off_loop(sending.call.repeat)
        try:
            return await once_async(*arguments, **named)
        except Exception as error:
            _note(error)
            raise

    api._request_once, api._async_request_once = attempt, attempt_async


def _note(error: Exception) -> None:
    if sending := _sending.get():
        sending.lost = error if may_be_billed(error) else None
