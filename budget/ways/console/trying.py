"""What if a request had another `keep` or ceiling? No model is called."""

import json
from typing import Any

from ctxbudget.calls.undoing import offering
from ctxbudget.errors import BudgetError, InvalidRequest
from ctxbudget.fitting import fit_reading
from ctxbudget.journal import views
from ctxbudget.reading import Caller, read
from ctxbudget.settings import Budget, without_helpers


def tried(request: object, budget: Budget, keep: str, ceiling: str, api: str | None) -> dict[str, Any]:
    """`request` is a logged one or pasted JSON, and the settings are as they were typed. A blank ceiling is none."""
    try:
        request = json.loads(request) if isinstance(request, str) else request
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the request is not valid JSON: {error}") from None
    try:
        changes = {"keep": float(keep or budget.keep), "max_input_tokens": int(ceiling) if ceiling.strip() else None}
    except ValueError:
        raise BudgetError("keep must be a number from 0 to 1, and the ceiling a whole number of tokens") from None
    request = {"messages": request} if isinstance(request, list) else request
    if not isinstance(request, dict):
        raise InvalidRequest("the request must be an object with a model and messages")
    settings = without_helpers(budget).for_model(str(request.get("model"))).replace(**changes, shadow=False)
    given = {key: value for key, value in request.items() if key != "ctxbudget"}
    # With our tool, as in a live call, where it takes room from the excerpts.
    fitted, record = fit_reading(offering(reading := read(given, settings, api, Caller())))
    sent = views.messages(fitted.request, reading.wire)
    return {"report": fitted.report, "original": views.original(record), "sent": sent}
