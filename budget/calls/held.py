"""Where the server holds the history, a request has results but neither their question nor their calls.

The request before it had the question, and its reply the calls. So this process remembers those for a while.
"""

from collections.abc import Hashable

from ctxbudget.compressors.cache import Cache

from ..reading import Held
from ..wire import Json, Wire
from ..wire.reply import Reply

_seen: Cache[Held] = Cache(megabytes=16)


def remember(caller: Hashable, wire: Wire, request: Json, reply: Reply, question: str) -> None:
    if (name := wire.name_of_history(request, reply)) and (calls := reply.calls_by_id()):
        size = 2 * (len(question) + sum(len(call.arguments) + 200 for call in calls.values()))
        _seen.put((caller, name), Held(question, calls), size)


def recall(caller: Hashable, wire: Wire, request: Json) -> Held | None:
    name = wire.name_of_history(request)
    return _seen.find((caller, name)) if name else None
