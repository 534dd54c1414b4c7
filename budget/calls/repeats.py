"""Anthropic credits the retry of a declined request only if that repeats it exactly, though on another model."""

import json
from collections.abc import Hashable

from ctxbudget.compressors.cache import Cache, fingerprint

from ..wire import Json

_sent: Cache[str] = Cache(megabytes=16)


def _key(caller: Hashable, system: object, messages: object) -> tuple[Hashable, tuple[int, int]]:
    return caller, fingerprint(json.dumps([system, messages], default=str))


def remember(caller: Hashable, given: Json, sent: Json) -> None:
    changed = json.dumps(
        {key: sent.get(key) for key in ("system", "messages", "tools") if sent.get(key) != given.get(key)}, default=str
    )
    _sent.put(_key(caller, given.get("system"), given["messages"]), changed, len(changed))


def as_sent_before(caller: Hashable, retry: Json) -> Json | None:
    """The retry with the edits of the request that it repeats. It may add the reply so far as a last message."""
    messages = retry["messages"]
    for end in (len(messages), len(messages) - 1):
        if changed := _sent.find(_key(caller, retry.get("system"), messages[:end])):
            before = {**retry, "messages": messages[:end]} | json.loads(changed)
            return {**before, "messages": before["messages"] + messages[end:]}
    return None
