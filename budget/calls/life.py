"""One call's life, written once and with no I/O: fit, reserve, send, read, mend a refusal, and settle."""

from functools import partial
from typing import Any

from ..threads import start
from .call import Call
from .failures import refusal_in, was_never_sent
from .steps import Answer, Blocking, Give, Send, Steps


def life(call: Call, send: Send) -> Steps[None]:
    """The call is settled however this ends, even if it is dropped halfway through a stream."""
    try:
        yield Blocking(call.open)
        while not (yield from _attempt(call, send)):
            pass
    except GeneratorExit:
        if not call.is_over:
            start(call.end)  # it may be the collector that closes us, in a thread that holds any lock
        raise
    except BaseException:
        yield Blocking(call.end, can_lag=True)
        raise


def _attempt(call: Call, send: Send) -> Steps[bool]:
    """False if the server refused the request, and it has been mended."""
    watcher = call.watch()
    try:
        answer = yield from send(call.outgoing.request, watcher.hear_whole)
    except Exception as error:
        if refusal := refusal_in(error):
            if (yield Blocking(partial(call.retry, *refusal))):
                return False
        elif was_never_sent(error):
            call.not_billed()
        raise
    if answer.read:
        return (yield from _stream(call, answer))
    call.watch().hear_whole(answer.body)
    if not answer.is_billed:
        call.not_billed()
    yield Blocking(call.end, can_lag=True)
    yield Give(answer)
    return True


def _stream(call: Call, answer: Answer) -> Steps[bool]:
    """An error in a stream can be mended until it has output. Only then does the app get it, unless it is eager."""
    assert answer.read
    watcher, waiting, is_given = call.watch(answer.content_type), list[object](), False
    watcher.is_flowing |= bool(call.outgoing.request.get("background"))  # its opening holds the id to poll
    chunk: Any = answer.first or b""
    while chunk is not None:
        if chunk and answer.parse:
            watcher.hear(answer.parse(chunk))
        waiting += filter(None, [chunk if answer.parse else watcher.feed(chunk)])
        if not is_given and (is_given := answer.is_eager or watcher.is_flowing):
            yield Give(answer)
        while is_given and waiting:
            yield Give(waiting.pop(0))
        try:
            chunk = yield answer.read
        except Exception:
            if not is_given:  # the SDK must meet the error as it reads, to raise its own kind
                yield from _gifts(answer, *waiting)
            raise
    call.withheld = watcher.flush()
    if (
        watcher.error is not None
        and not watcher.is_flowing
        and (yield Blocking(partial(call.retry, None, watcher.error)))
    ):
        return False
    yield Blocking(call.end, can_lag=True)
    yield from _gifts(None if is_given else answer, *waiting, call.withheld)
    return True


def _gifts(*values: object) -> Steps[None]:
    for value in filter(None, values):
        yield Give(value)
