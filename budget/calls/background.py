"""A background response is charged what it reserved, until a later look at it shows what it really cost."""

from functools import partial

from ..settings import Budget
from ..spend import revise
from ..wire import Wire
from ..wire.reply import Reply
from . import billing
from .steps import Blocking, Give, Send, Steps
from .watching import Watcher


def name_of(reply: Reply) -> str:
    """That of its charge in the store, where any process can find it."""
    return f"background:{reply.id[:200]}"


def is_over(reply: Reply) -> bool:
    return reply.is_final and bool(reply.id and reply.usage)


def correct(wire: Wire, reply: Reply, budget: Budget, server: str) -> None:
    """It may block."""
    revise(budget, name_of(reply), billing.of_stored(wire, reply, budget, server))


def look(wire: Wire, send: Send, budget: Budget, server: str, is_stored: bool) -> Steps[None]:
    """The life of a request that reads or cancels a stored response. All of its reply is passed on as it is."""
    watcher = Watcher(wire)
    answer = yield from send({}, watcher.hear_whole)
    watcher = Watcher(wire, answer.content_type) if answer.read else watcher
    given: object = answer
    while given is not None:
        if is_stored and is_over(watcher.reply):
            is_stored = False
            yield Blocking(partial(correct, wire, watcher.reply, budget, server))
        yield Give(given)
        if (given := (yield answer.read) if answer.read else None) is not None:
            watcher.feed(given)
