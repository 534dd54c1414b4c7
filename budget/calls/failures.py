"""What an error in sending says of the bill. Errors are known by their shape, since no SDK is imported."""

import re

from ..errors import BudgetError, SpendLimitReached

_UNSENT = re.compile(r"Connect(?:Error|Timeout|or)|ConnectionTimeout|Pool|Write|ProxyError|UnsupportedProtocol")


def refusal_in(error: BaseException) -> tuple[int, object] | None:
    """The status and the body of an HTTP refusal. A framework may have wrapped it in an error of its own."""
    for cause in _causes(error):
        status = getattr(cause, "status_code", None) or getattr(cause, "code", None)
        if isinstance(status, int) and status >= 300:
            return status, getattr(cause, "body", None) or getattr(cause, "details", None) or str(cause)
    return None


def was_never_sent(error: BaseException) -> bool:
    """After a timeout or a broken reply, the provider has worked, and bills.

    A server that hangs up without a word has most often closed an idle connection, so that counts as never sent.
    """
    causes = _causes(error)
    # An SDK's own error stands for any failure of the transport.
    telling = [cause for cause in causes if not type(cause).__name__.startswith("API")] or causes
    kinds = " ".join(kind.__name__ for cause in telling for kind in type(cause).__mro__ if "API" not in kind.__name__)
    hung_up = any("server disconnected" in str(cause).lower() for cause in causes)
    is_unsent = _UNSENT.search(kinds) or (telling is causes and "Connect" in type(error).__name__)
    return isinstance(error, BudgetError) or bool(is_unsent) or hung_up


def kind_of(error: BaseException) -> str:
    """For the log. Its message may quote the conversation."""
    if isinstance(error, SpendLimitReached):
        return f"SpendLimitReached: {error.limit}"
    return f"HTTP {refusal[0]}" if (refusal := refusal_in(error)) else type(error).__name__.lstrip("_")


def may_be_billed(error: BaseException) -> bool:
    has_status = getattr(getattr(error, "response", None), "status_code", 0) >= 300
    return not (has_status or refusal_in(error) or was_never_sent(error))


def _causes(error: BaseException) -> list[BaseException]:
    causes = [error]
    while (cause := causes[-1].__cause__) and cause not in causes:
        causes.append(cause)
    return causes


def may_be_our_fault(status: int | None, said: str) -> bool:
    """Servers refuse a tool in many words, so any refusal of the request itself counts. A try without it will tell."""
    return status in (400, 422) or (status in (None, 404, 500, 501) and bool(re.search("tool|function", said, re.I)))
