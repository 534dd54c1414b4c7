"""Requests that must repeat an earlier one exactly as it was sent.

Anthropic credits the retry of a declined request only then, though it is for another model. Gemini gives a long answer
in hops, and each hop is the first request again with a token from the reply before.
"""

import json
from collections.abc import Hashable

from ctxbudget.compressors.cache import Cache, fingerprint

from ..wire import Json

_TEXTS = ("model", "systemInstruction", "system_instruction", "contents", "input", "tools")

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


def remember_hop(caller: Hashable, token: str, given: Json, sent: Json) -> None:
    changed = json.dumps(
        {key: sent[key] for key in _TEXTS if sent.get(key, given.get(key)) != given.get(key)}, default=str
    )
    _sent.put((caller, fingerprint(token)), changed, len(changed))


def forget_hop(caller: Hashable, token: str) -> None:
    """A token admits one hop past the limits."""
    _sent.put((caller, fingerprint(token)), "", 1)


def next_hop(caller: Hashable, token: str, given: Json) -> Json | None:
    """With the edits of the hop before, if this process sent that. What the server already holds is not sent again."""
    if not (changed := _sent.find((caller, fingerprint(token)))):
        return None
    return given | {key: value for key, value in json.loads(changed).items() if key in given or key == "tools"}
