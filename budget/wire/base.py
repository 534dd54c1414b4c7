"""What all formats share: checks that name the place, content blocks, and writing edits back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

from ctxbudget.compressors.reading.calls import Call
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Message, Text

from ..counting.meter import Meter
from ..errors import InvalidRequest

T = TypeVar("T")
Path = tuple[str | int, ...]
Json = dict[str, Any]

CONTROL_KEY = "ctxbudget"  # in a request or a message: meant for us, and never sent on
MAX_DEPTH = 100
MAX_MESSAGES = 50_000
MAX_CHARS = 64_000_000
PREAMBLE = -1  # the index of a system prompt that stands outside the list of messages

_CHARS_A_VALUE = 8
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")

_KINDS = {str: "a string", list: "a list", dict: "an object", int: "a whole number"}


def checked_copy(request: object) -> Json:
    """A deep copy made of dicts and lists, whatever SDK objects the original held."""
    if not isinstance(request, Mapping):
        raise InvalidRequest(f"the request must be an object with a model and messages, not {type(request).__name__}")
    for key in ("messages", "input"):
        if isinstance(items := request.get(key), list | tuple) and len(items) > MAX_MESSAGES:
            raise InvalidRequest(f"{key} has {len(items):,} items, and the limit is {MAX_MESSAGES:,}")
    result: Json = _plain(request, 0, [MAX_CHARS])
    return result


def without_controls(request: Json) -> Json:
    """A shallow copy without the keys that were meant for us."""

    def strip(item: Any) -> Any:
        return {key: value for key, value in item.items() if key != CONTROL_KEY} if isinstance(item, dict) else item

    lists = {key: list(map(strip, request[key])) for key in ("messages", "input") if isinstance(request.get(key), list)}
    return {**strip(request), **lists}


def _plain(value: Any, depth: int, room: list[int]) -> Any:
    room[0] -= len(value) if isinstance(value, str) else _CHARS_A_VALUE
    if room[0] < 0:
        raise InvalidRequest(f"the request is larger than the limit of {MAX_CHARS:,} characters")
    if value is None or isinstance(value, str | int | float):
        return value
    if depth > MAX_DEPTH:
        raise InvalidRequest(f"the request is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, Mapping):
        return {key: _plain(item, depth + 1, room) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, depth + 1, room) for item in value]
    if isinstance(value, BaseModel):
        local = getattr(value, "__api_exclude__", None)  # what an SDK adds on parsing, and would not send
        return _plain(value.model_dump(mode="json", exclude_unset=True, by_alias=True, exclude=local), depth, room)
    return value


def place(path: Path) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


def expect(value: object, kind: type[T], path: Path) -> T:
    if not isinstance(value, kind):
        found = "missing" if value is None else _KINDS.get(type(value), type(value).__name__)
        raise InvalidRequest(f"{place(path)} must be {_KINDS[kind]}, but is {found}")
    return value


def objects(value: object, path: Path) -> Iterator[tuple[Path, Json]]:
    """The objects in an optional list, each with its place."""
    for index, item in enumerate([] if value is None else expect(value, list, path)):
        yield (*path, index), expect(item, dict, (*path, index))


@dataclass
class Conversation:
    messages: list[Message] = field(default_factory=list)
    base_tokens: int = 0  # the framing of any request
    tool_tokens: int = 0  # tool schemas and the response format
    output_tokens: int | None = None  # what the request asks for
    orphans: list[Message] = field(default_factory=list)  # results whose call is missing, which providers refuse
    needs_word: str = ""  # one that the provider demands somewhere in the messages
    bills_old_thinking: bool = True
    compacts: bool = False  # the provider is asked for a summary that will replace the conversation
    continued: bool = False  # the server holds the history, so all that is here is new

    @property
    def tokens(self) -> int:
        asked = max((message.index for message in self.messages if message.role == "user"), default=0)
        free = sum(m.thinking_tokens for m in self.messages if m.index < asked and not self.bills_old_thinking)
        return (
            self.base_tokens + self.tool_tokens + sum(message.tokens for message in self.messages + self.orphans) - free
        )


class Wire(ABC):
    name: ClassVar[str]
    key: ClassVar[str]  # of the list of messages
    text_types: ClassVar[tuple[str, ...]] = ("text",)  # the first is the user's

    @abstractmethod
    def read(self, request: Json, meter: Meter) -> Conversation: ...

    def asks_for_caching(self, request: Json) -> bool:
        items = request.get(self.key)
        holders = [{"content": request.get(key)} for key in ("system", "tools")] + (
            items if isinstance(items, list) else []
        )
        return bool(request.get("cache_control") or _cache_marks(holders))

    def read_content(
        self, message: Message, content: object, path: Path, meter: Meter, call: Call | None = None
    ) -> None:
        if isinstance(content, str):
            message.texts.append(Text(content, path, call, meter.text(content)))
        elif content is not None and not isinstance(content, list):
            raise InvalidRequest(f"{place(path)} must be a string or a list of blocks, not {type(content).__name__}")
        else:
            joinable = False
            for at, block in objects(content, path):
                if block.get("type") not in self.text_types:
                    self.read_block(message, block, at, meter)
                    joinable = False
                    continue
                words = expect(block.get("text"), str, (*at, "text"))
                text = Text(words, (*at, "text"), call, meter.text(words))
                if block.get("citations") or block.get("annotations"):
                    text.locked = "its citations point into it"
                if joinable:  # a tool that sends a block for each result has still sent one reply
                    before = message.texts.pop()
                    text = Text(
                        f"{before.text}\n\n{words}", text.path, call, before.tokens + text.tokens, before.absorbs + 1
                    )
                message.texts.append(text)
                joinable = call is not None and len(block) == 2

    def read_block(self, message: Message, block: Json, path: Path, meter: Meter) -> None:
        """A block that is not text."""
        message.fixed_tokens += meter.block(block)

    def write(self, request: Json, conversation: Conversation, edits: Edits) -> Json:
        result: Json = _plain(request, 0, [2 * MAX_CHARS])
        messages = sorted(conversation.messages + conversation.orphans, key=lambda message: message.index)
        for message in messages:
            if message.index in edits.texts:
                self._rewrite(result, message, edits)
        if isinstance(items := result.get(self.key), list):
            listed = [message for message in messages if message.index >= 0]
            ends = [message.index for message in listed[1:]] + [len(items)]
            kept: list[Json] = []
            for message, end in zip(listed, ends[: len(listed)], strict=True):
                if message.index in edits.texts:
                    kept += items[message.index : end]
                elif marks := _cache_marks(items[message.index : end]):
                    self._mark(result, kept, marks)
            result[self.key] = kept
        return result

    def _mark(self, request: Json, kept: list[Json], marks: Json) -> None:
        """The cache mark of a message that goes moves back to the last text before it, with its time to live."""
        for holder, key in [*((item, "content") for item in reversed(kept)), (request, "system")]:
            content = holder.get(key)
            if content and isinstance(content, str) and holder.get("role") != "assistant":
                content = holder[key] = [{"type": self.text_types[0], "text": content}]
            if content and isinstance(content, list) and content[-1].get("type") in (self.text_types[0], "tool_result"):
                content[-1] = marks | content[-1]
                return

    def _rewrite(self, request: Json, message: Message, edits: Edits) -> None:
        note = edits.notes.get(message.index, "")
        for position, (old, new) in reversed(
            list(enumerate(zip(message.texts, edits.texts[message.index], strict=True)))
        ):
            if (text := new if position else note + new) != old.text:
                _holder(request, old.path)[old.path[-1]] = text
                if old.absorbs:
                    last = int(old.path[-2])
                    del _holder(request, old.path[:-1])[last - old.absorbs : last]
        if note and not message.texts:
            item = request[self.key][message.index]
            item["content"] = [{"type": self.text_types[0], "text": note}, *(item.get("content") or [])]


def _cache_marks(items: list[Json]) -> Json:
    blocks = [block for item in items if isinstance(item.get("content"), list) for block in item["content"]]
    return {key: block[key] for block in blocks for key in CACHE_MARKS if isinstance(block, dict) and block.get(key)}


def _holder(request: Json, path: Path) -> Any:
    node: Any = request
    for step in path[:-1]:
        node = node[step]
    return node


def tool_names(request: Json) -> set[str]:
    tools = (tool for _, tool in objects(request.get("tools"), ("tools",)))
    return {str((tool["function"] if isinstance(tool.get("function"), dict) else tool).get("name")) for tool in tools}


def is_pinned(item: Json, path: Path) -> bool:
    if item.get(CONTROL_KEY) not in (None, "pin"):
        raise InvalidRequest(f'{place((*path, CONTROL_KEY))} can only be "pin"')
    return CONTROL_KEY in item and item[CONTROL_KEY] == "pin"


def output_limit(request: Json, *keys: str) -> int | None:
    given = {key: int(n) if isinstance(n := request.get(key), float) and n.is_integer() else n for key in keys}
    limits = [expect(value, int, (key,)) for key, value in given.items() if value is not None]
    return next((limit for limit in limits if limit > 0), None)  # some servers take -1 for no limit
