"""Make one reply of the requests of a LangChain call, for the agent's state and for its streams.

A chat model streams through callbacks and not through the middleware, so the handlers that stream are filtered.
Other handlers, such as tracers, see each request as it was.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages.ai import add_usage
from langchain_core.runnables.config import var_child_runnable_config

from ctxbudget.kit import EXPAND
from ctxbudget.wire import Json
from ctxbudget.wire.fields import at, dicts

_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "tool_call_chunk", "invalid_tool_call")
_STOPS = {"finish_reason": ("tool_calls", "stop"), "stop_reason": ("tool_use", "end_turn")}


class _Counting(BaseCallbackHandler):  # type: ignore[misc, unused-ignore]
    run_inline = True

    def __init__(self, count: Callable[[str], object]) -> None:
        self._count = count

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._count(str(getattr(chunk, "text", token)))


class OneReply:
    def __init__(self) -> None:
        self.said = ""  # the text of discarded replies that has been streamed
        self.id: str | None = None  # under which it was
        self.usage: Any = None  # of the discarded replies
        self.may_ask = False  # whether the request in flight has our tool
        self._filters: dict[int, Any] = {}

    def is_discarded(self, message: Any) -> bool:
        return self.may_ask and {call["name"] for call in calls_of(message)} == {EXPAND}

    def discard(self, message: Any) -> None:
        self.usage = add_usage(self.usage, message.usage_metadata) if self.usage else message.usage_metadata
        if self.id and message.text:
            self.said = _in_turn(self.said, message.text)

    def given(self, message: Any) -> Any:
        """The last reply, without our call, after the text that has been streamed, and with the usage of all."""
        has_ours = any(call["name"] == EXPAND for call in calls_of(message))
        if not (has_ours or self.usage or self.id):
            return message
        content = _without_ours(message.content) if has_ours else message.content
        given = message.model_copy(
            update={
                "id": self.id or message.id,
                "content": _after(self.said, content) if self.said else content,
                "tool_calls": [call for call in message.tool_calls if call["name"] != EXPAND],
                "invalid_tool_calls": [call for call in message.invalid_tool_calls if call["name"] != EXPAND],
                "additional_kwargs": _extras(message, lambda call: at(call, "function", "name") == EXPAND),
                "usage_metadata": add_usage(self.usage, message.usage_metadata)
                if self.usage
                else message.usage_metadata,
            }
        )
        said = message.response_metadata
        stops = {key: stop for key, (calling, stop) in _STOPS.items() if said.get(key) == calling}
        given.response_metadata = said if calls_of(given) else said | stops
        return given

    @contextmanager
    def filtering_streams(self, count: Callable[[str], object], hides_calls: bool) -> Iterator[None]:
        """`count` gets the text as it streams, so that a stream that is left can be charged for it."""
        config = var_child_runnable_config.get() or {}
        manager: Any = copy.copy(config.get("callbacks"))
        for name in ("handlers", "inheritable_handlers") if hasattr(manager, "handlers") else ():
            handlers = [self._filtered(handler) if hides_calls else handler for handler in getattr(manager, name)]
            setattr(manager, name, [*handlers, _Counting(count)] if name == "handlers" else handlers)
        token = var_child_runnable_config.set({**config, "callbacks": manager})
        try:
            yield
        finally:
            with suppress(ValueError):  # the collector may close us, in another context
                var_child_runnable_config.reset(token)

    def _filtered(self, handler: Any) -> Any:
        """A copy, since LangChain chooses how to stream by a handler's class."""
        if not hasattr(handler, "tap_output_iter"):
            return handler
        if id(handler) not in self._filters:
            self._filters[id(handler)], run = (filtered := copy.copy(handler)), _OneRun(self)
            for name in ("on_chat_model_start", "on_llm_new_token", "on_stream_event", "on_llm_end", "on_llm_error"):
                setattr(filtered, name, run.before(getattr(handler, name), getattr(run, name)))
        return self._filters[id(handler)]


class _OneRun:
    """Shows the requests to one handler as a single run of the model.

    Each `on_` method returns the handler's first argument, or None if the handler is not to be called.
    """

    def __init__(self, reply: OneReply) -> None:
        self._reply = reply
        self._first_run: object = None  # set once a reply has been discarded
        self._places: dict[object, int | None] = {}  # of this request's blocks among all; ours have none
        self._blocks, self._our_calls, self._calls_app, self._needs_break = 0, set[object](), False, False

    def before(self, method: Callable[..., Any], change: Callable[[Any, Json], Any]) -> Callable[..., Any]:
        def call(*given: Any, **named: Any) -> Any:
            first, *others = given or [named.pop("token")]
            first = change(first, named)
            named["run_id"] = self._first_run or named["run_id"]
            return None if first is None else method(first, *others, **named)

        async def call_async(*given: Any, **named: Any) -> None:
            if (result := call(*given, **named)) is not None:
                await result

        return call_async if inspect.iscoroutinefunction(method) else call

    def on_chat_model_start(self, serialized: Any, named: Json) -> Any:
        self._places, self._our_calls, self._calls_app, self._needs_break = {}, set(), False, bool(self._reply.said)
        return None if self._first_run else serialized or {}

    def on_llm_error(self, error: BaseException, named: Json) -> BaseException | None:
        """A later request may yet be mended. If it is not, the agent's step reports the error."""
        return None if self._first_run else error

    def on_llm_end(self, response: Any, named: Json) -> Any:
        generation = response.generations[0][0]
        if self._reply.is_discarded(generation.message):
            self._first_run = self._first_run or named["run_id"]
            return None
        given = generation.model_copy(update={"message": self._reply.given(generation.message)})
        return response.model_copy(update={"generations": [[given]]})

    def on_llm_new_token(self, token: Any, named: Json) -> Any:
        if not hasattr(message := getattr(named.get("chunk"), "message", None), "tool_call_chunks"):
            return token
        chunk: Any = message
        self._reply.id = self._reply.id or chunk.id
        calls = [call for call in chunk.tool_call_chunks if not self._is_ours(call["index"], call["name"])]
        content = chunk.content if isinstance(chunk.content, str) else [*filter(None, map(self._block, chunk.content))]
        if not (self._our_calls or self._first_run):
            return token
        if self._needs_break and chunk.text:
            content, self._needs_break = _after(self._reply.said, content, is_repeated=False), False
        ending = {"response_metadata": chunk.response_metadata, "chunk_position": chunk.chunk_position}
        shown = type(chunk)(
            id=self._reply.id,
            content=content,
            tool_call_chunks=calls,
            additional_kwargs=_extras(chunk, lambda call: call.get("index") in self._our_calls),
            usage_metadata=chunk.usage_metadata,
            **({} if self._is_discarded else self._as_later(ending)),
        )
        named["chunk"] = named["chunk"].model_copy(update={"message": shown})
        return content

    def on_stream_event(self, event: Json, named: Json) -> Json | None:
        kind, index, block = event.get("event"), event.get("index"), event.get("content") or {}
        if kind == "message-start":
            self._reply.id = self._reply.id or event.get("id") or event.get("message_id")
            return None if self._first_run else event
        if kind == "message-finish":
            usage = {"usage": add_usage(self._reply.usage, event.get("usage"))} if self._reply.usage else {}
            return None if self._is_discarded else event | usage
        if index is None:
            return event
        is_ours = block.get("type") in _CALL_BLOCKS and self._is_ours(index, block.get("name"))
        return None if (place := self._place(index, is_ours)) is None else event | {"index": place}

    @property
    def _is_discarded(self) -> bool:
        return bool(self._our_calls) and not self._calls_app and self._reply.may_ask

    def _as_later(self, ending: Json) -> Json:
        """Chunks are summed by joining their strings, so the model's name may come only once."""
        is_end = bool(ending["response_metadata"].keys() & {*_STOPS, "status"})
        return ending if is_end or not self._first_run else ending | {"response_metadata": {}}

    def _is_ours(self, index: object, name: object) -> bool:
        """Only the first piece of a call has its name."""
        if name:
            (self._our_calls.add if name == EXPAND else self._our_calls.discard)(index)
            self._calls_app |= name != EXPAND
        return index in self._our_calls

    def _block(self, block: Any) -> Any:
        if not isinstance(block, dict) or not isinstance(block.get("index"), int):
            return None if _is_our_block(block) else block
        place = self._place(block["index"], _is_our_block(block))
        return None if place is None else block | {"index": place}

    def _place(self, index: object, is_ours: bool) -> int | None:
        if index not in self._places:
            self._places[index] = None if is_ours else self._blocks
            self._blocks += not is_ours
        return self._places[index]


def calls_of(message: Any) -> list[Json]:
    return [*getattr(message, "tool_calls", ()), *getattr(message, "invalid_tool_calls", ())]


def _is_our_block(block: object) -> bool:
    return at(block, "type") in _CALL_BLOCKS and at(block, "name") == EXPAND


def _without_ours(content: Any) -> Any:
    """OpenAI refuses reasoning that has lost the item after it, and calls with an id that have lost their reasoning."""
    if isinstance(content, str):
        return content
    pairs = pairwise(content)
    lost = [
        block for block, after in pairs if at(block, "type") == "reasoning" and at(block, "id") and _is_our_block(after)
    ]
    kept = [block for block in content if not _is_our_block(block) and block not in lost]
    return [b | {"id": None} if lost and at(b, "type") == "function_call" else b for b in kept]


def _extras(message: Any, is_ours: Callable[[Json], bool]) -> Json:
    """Some providers repeat their calls here."""
    extras = dict(message.additional_kwargs)
    if at(extras, "function_call", "name") == EXPAND:
        del extras["function_call"]
    calls = [call for call in dicts(extras.pop("tool_calls", None)) if not is_ours(call)]
    return extras | ({"tool_calls": calls} if calls else {})


def _in_turn(said: str, text: str) -> str:
    return said + "\n\n" * bool(said[-1:].strip() and text[:1].strip()) + text


def _after(said: str, content: Any, is_repeated: bool = True) -> Any:
    """With `said` before its first text, or with only the break that follows `said`."""
    skipped = 0 if is_repeated else len(said)
    if isinstance(content, str):
        return _in_turn(said, content)[skipped:]
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    first = next((i for i, block in enumerate(blocks) if block.get("type") in ("text", *_CALL_BLOCKS)), len(blocks))
    if not blocks[first:] or blocks[first]["type"] != "text":
        blocks.insert(first, {"type": "text", "text": ""})
    blocks[first] = blocks[first] | {"text": _in_turn(said, blocks[first]["text"])[skipped:]}
    return blocks
