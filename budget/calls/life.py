"""One call's life, written once and with no I/O: fit, reserve, send, read, mend a refusal, undo a cut, and settle."""

from functools import partial
from typing import Any

from ..threads import start
from .call import Call
from .failures import kind_of, refusal_in, was_never_sent
from .steps import Answer, Blocking, Give, Send, Steps
from .watching import Watcher


def life(call: Call, send: Send) -> Steps[None]:
    """The call is settled however this ends, even if it is dropped halfway through a stream."""
    try:
        yield Blocking(call.open)
        while not (yield from _attempt(call, send)):
            pass  # again after each refusal that has been mended, and each call of `expand`
    except GeneratorExit:
        if not call.is_over:
            start(call.end)  # it may be the collector that closes us, in a thread that holds any lock
        raise
    except BaseException as error:
        call.error = kind_of(error)
        yield Blocking(call.end, can_lag=True)
        raise


def _attempt(call: Call, send: Send) -> Steps[bool]:
    """False if another request is to follow."""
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
    if (call.was_cut and (yield Blocking(call.shorten))) or (yield from _expanded(call)):
        return False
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
    waiting: list[object] = []  # what the app is still to be given
    if answer.is_eager:
        call.has_begun = True
        yield Give(answer)
    chunk: Any = answer.first or b""
    while chunk is not None:
        waiting += filter(None, _passed(chunk, answer, watcher))
        if waiting and (answer.is_eager or watcher.is_flowing):
            yield from _give_all(call, answer, waiting)
        try:
            chunk = yield answer.read
        except Exception:
            # The SDK must meet the error as it reads, to raise its own kind.
            yield from _give_all(call, answer, waiting)
            raise
    call.held_back = watcher.flush()
    can_be_mended = watcher.error is not None and not watcher.is_flowing
    if can_be_mended and (yield Blocking(partial(call.retry, None, watcher.error))):
        return False
    if (yield from _expanded(call)):
        return False
    call.error = "an error in the stream" * (watcher.error is not None)
    yield Blocking(call.end, can_lag=True)
    yield from _give_all(call, answer, [*waiting, call.held_back])
    return True


def _expanded(call: Call) -> Steps[bool]:
    """Whether the model has asked for more, and the next request is ready."""
    return bool(call.splice and call.splice.wants_more and (yield Blocking(call.expand)))


def _passed(chunk: Any, answer: Answer, watcher: Watcher) -> list[object]:
    if not (answer.parse and answer.rebuild):
        return [watcher.feed(chunk)]
    events = watcher.relay(data := answer.parse(chunk)) if chunk else []
    return [chunk if event is data else answer.rebuild(chunk, event) for event in events]


def _give_all(call: Call, answer: Answer, waiting: list[object]) -> Steps[None]:
    """The app gets one stream, with its first output. The chunks of any later request follow in that stream."""
    if not call.has_begun:
        call.has_begun = True
        yield Give(answer)
    while waiting:
        if value := waiting.pop(0):
            yield Give(value)
