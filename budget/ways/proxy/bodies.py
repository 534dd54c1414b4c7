"""Read a caller's JSON, and what the caller may change of the deployment's budget."""

import json
from dataclasses import dataclass
from typing import Any

from ctxbudget.errors import InvalidRequest
from ctxbudget.settings import Budget
from ctxbudget.wire import CONTROL_KEY, Json

CONTROL_HEADER = "x-ctxbudget"

_ADJUSTABLE = ("keep", "max_input_tokens", "max_results", "max_turns")


@dataclass(frozen=True)
class Body:
    fields: Json
    control: Any  # what the caller asks of us, in the body or in a header
    is_plain: bool  # whether its bytes can mean nothing but `fields`


def parse(body: bytes, header: str | None) -> Body:
    repeats = []

    def as_object(pairs: list[tuple[str, Any]]) -> Json:
        if len(fields := dict(pairs)) < len(pairs):  # a server may obey the first of them, and we obey the last
            repeats.append(True)
        return fields

    try:
        fields = json.loads(body, object_pairs_hook=as_object)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("the body must be a JSON object")
    try:
        control = None if header is None else json.loads(header)
    except (ValueError, RecursionError):
        raise InvalidRequest(f'{CONTROL_HEADER} must be JSON: false, or settings such as {{"keep": 0.9}}') from None
    is_plain = not repeats and CONTROL_KEY not in fields
    return Body(fields, fields.pop(CONTROL_KEY, control), is_plain)


def adjusted(budget: Budget, body: Body) -> Budget:
    """The budget with the caller's tighter settings. Opting out, with `false`, changes no setting."""
    if body.control is None:
        return budget
    if not budget.callers_may_adjust:
        raise InvalidRequest(
            f"through the proxy the deployment sets the budget, so a request cannot hold {CONTROL_KEY!r} "
            "unless the deployment sets callers_may_adjust"
        )
    if body.control is False:
        return budget
    if not isinstance(body.control, dict) or body.control.keys() - set(_ADJUSTABLE):
        raise InvalidRequest(f"{CONTROL_KEY} must be false, or an object that lowers some of {', '.join(_ADJUSTABLE)}")
    of_model = budget.for_model(str(body.fields.get("model") or ""))
    tighter = of_model.overridden(body.control, CONTROL_KEY)
    for name in body.control:
        allowed, wanted = getattr(of_model, name), getattr(tighter, name)
        if allowed is not None and (wanted is None or wanted > allowed):
            raise InvalidRequest(f"{CONTROL_KEY}.{name} may not be above the deployment's {allowed:g}")
    return tighter
