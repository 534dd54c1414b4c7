"""What an error in sending says of the bill. Errors are known by their shape, since no SDK is imported."""

import re
from typing import Any

from ..errors import BudgetError

_UNSENT = re.compile(r"Connect(?:Error|Timeout|or)|ConnectionTimeout|Pool|Write|ProxyError|UnsupportedProtocol")


def refusal_in(error: Any) -> tuple[int, object] | None:
    """The status and the body of an HTTP refusal."""
    status = getattr(error, "status_code", None) or getattr(error, "code", None)
    if not isinstance(status, int) or status < 300:
        return None
    return status, getattr(error, "body", None) or getattr(error, "details", None) or str(error)


def was_never_sent(error: BaseException) -> bool:
    """After a timeout or a broken reply, the provider has worked, and bills.

    A server that hangs up without a word has most often closed an idle connection, so that counts as never sent.
    """
    is_sdks = type(error).__name__.startswith("API")  # such an error stands for any failure of the transport
    cause = error.__cause__ if is_sdks and error.__cause__ else error
    kinds = " ".join(kind.__name__ for kind in type(cause).__mro__)
    return isinstance(error, BudgetError) or bool(_UNSENT.search(kinds)) or "server disconnected" in str(cause).lower()


def may_be_our_fault(status: int | None, said: str) -> bool:
    """Servers refuse a tool in many words, so any refusal of the request itself counts. A try without it will tell."""
    return status in (400, 422) or (status in (None, 404, 500, 501) and bool(re.search("tool|function", said, re.I)))
