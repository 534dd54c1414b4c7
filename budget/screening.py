"""Block and mask in a body that is not fitted, such as a batch, a count of tokens or a request to compact."""

from typing import Any

from .fitting import uncut
from .kit import screen_of
from .reading import read
from .settings import Budget
from .wire import Json, checked_copy

# The keys under which routes take a conversation, and the key that a request for a reply has for it.
_CONVERSATIONS = {"messages": "messages", "input": "input", "items": "input", "contents": "contents", "prompt": "input"}
_PREAMBLES = ("system", "instructions", "systemInstruction", "system_instruction")


def screens(budget: Budget) -> bool:
    return any(map(screen_of, budget.variants()))


def screened(body: Json, budget: Budget) -> Json:
    """With every conversation in it screened. One that cannot be read raises InvalidRequest, and is not sent."""
    result: Json = _screened(checked_copy(body), budget) if screens(budget) else body
    return result


def _screened(value: Any, budget: Budget) -> Any:
    if isinstance(value, list):
        return [_screened(item, budget) for item in value]
    if not isinstance(value, dict):
        return value
    for key, usual in _CONVERSATIONS.items():
        items = value.get(key)
        is_listed = isinstance(items, list) and items and isinstance(items[0], dict)
        if is_listed or (usual == "input" and isinstance(items, str)):
            beside = {name: value[name] for name in (*_PREAMBLES, "model") if name in value}
            request = uncut(read({**beside, usual: items}, budget)).request
            return value | {name: request[name] for name in beside} | {key: request[usual]}
    return {key: _screened(inner, budget) for key, inner in value.items()}
