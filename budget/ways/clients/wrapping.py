"""`wrap`: choose the hook for a client's SDK, and have the models ready."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

from ctxbudget.report import Report
from ctxbudget.settings import Budget
from ctxbudget.spend import Alert

from . import gemini, requests
from .wrapper import Wrapper

Client = TypeVar("Client")


def wrap(
    client: Client,
    budget: Budget | Callable[[], Budget] | None = None,
    *,
    on_report: Callable[[Report], object] | None = None,
    on_alert: Callable[[Alert], object] | None = None,
    record: str | Path | None = None,
) -> Client:
    """A copy of an OpenAI, Anthropic or Gemini `client` that fits each request before it is sent.

    `budget` may be a function, which is asked before each call. Models are loaded now, and never during a call.
    `on_report` is called when a call is over, `on_alert` at 80% of a limit. `record` names a file for the calls.
    """
    sdk = gemini if gemini.takes(client) else requests
    sdk.check(client)
    return cast(Client, sdk.hooked(client, Wrapper(budget, on_report, on_alert, record)))
