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
            pass  # again after each refusal that has been mended
    except GeneratorExit:
        if not call.is_over:
            start(call.end)  # it may be the collector that closes us, in a thread that holds any lock
        raise
    except BaseException:
        yield Blocking(call.end, can_lag=True)
        raise


def _attempt(call: Call, send: Send) -> Steps[bool]:
    """False if the server refused the request, and it has been mended."""
    watcher = call.start_watching()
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
    call.start_watching().hear_whole(answer.body)  # afresh, since `send` may have told of the same reply
    if not answer.is_billed:
        call.not_billed()
    yield Blocking(call.end, can_lag=True)
    yield Give(answer)
    return True


def _stream(call: Call, answer: Answer) -> Steps[bool]:
    """An error in a stream can be mended until it has output. Only then does the app get it, unless it is eager."""
    assert answer.read
    watcher = call.start_watching(answer.content_type)
    watcher.is_flowing |= bool(call.outgoing.request.get("background"))  # its opening holds the id to poll
    waiting: list[object] = [answer]  # what the app is still to be given
    chunk: Any = answer.first or b""
    while chunk is not None:
        if chunk and answer.parse:
            watcher.hear(answer.parse(chunk))
        waiting.append(chunk if answer.parse else watcher.feed(chunk))
        if answer.is_eager or watcher.is_flowing:
            yield from _give_all(waiting)
        try:
            chunk = yield answer.read
        except Exception:
            yield from _give_all(waiting)  # the SDK must meet the error as it reads, to raise its own kind
            raise
    call.held_back = watcher.flush()
    can_be_mended = watcher.error is not None and not watcher.is_flowing
    if can_be_mended and (yield Blocking(partial(call.retry, None, watcher.error))):
        return False
    yield Blocking(call.end, can_lag=True)
    yield from _give_all([*waiting, call.held_back])
    return True


def _give_all(waiting: list[object]) -> Steps[None]:
    while waiting:
        if value := waiting.pop(0):
            yield Give(value)
