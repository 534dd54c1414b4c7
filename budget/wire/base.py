"""What all formats share: the neutral form of a request, content blocks, and writing edits back."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from ctxbudget.compressors.reading import Screen
from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Attachment, Message, Text

from ..counting.meter import Meter
from ..counting.prices import Usage
from ..errors import InvalidRequest
from . import foreign
from .fields import Json, Path, at, copied, dicts, expect, objects, place, whole_number
from .reply import Event, Reply

PREAMBLE = -1  # the index of a system prompt that stands outside the list of messages
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")

_NOT_ASKING = ("assistant", "model", "system", "developer")
_MEDIA = re.compile(r"(?:input_)?(image|audio|video|file|document)(?:_url)?")


@dataclass
class Conversation:
    messages: list[Message] = field(default_factory=list)
    base_tokens: int = 0  # the framing of any request
    tool_tokens: int = 0  # tool schemas and the response format
    output_tokens: int | None = None  # what the request asks for
    orphans: list[Message] = field(default_factory=list)  # results whose call is missing, which providers refuse
    needs_word: str = ""  # one that the provider demands somewhere in the messages
    bills_old_thinking: bool = True
    binds_thinking: bool = False  # the model refuses thinking once anything before it has changed
    may_try_thinking: bool = False  # a refusal of it would be mended, so what is likely to be valid can stay
    compacts: bool = False  # the provider is asked for a summary that will replace the conversation
    continued: bool = False  # the server holds the history, so all that is here is new
    held_question: str = ""  # the question in that history, if it is known

    @property
    def preamble_tokens(self) -> int:
        return self.base_tokens + self.tool_tokens

    @property
    def tokens(self) -> int:
        asked = max((message.index for message in self.messages if message.role == "user"), default=0)
        free = sum(m.thinking_tokens for m in self.messages if m.index < asked and not self.bills_old_thinking)
        return self.preamble_tokens + sum(message.tokens for message in self.messages + self.orphans) - free


class Wire(ABC):
    """All that is particular to one format: its routes, requests, replies and errors."""

    name: ClassVar[str]
    provider: ClassVar[str] = "chat"  # which of the proxy's upstreams serves it
    key: ClassVar[str]  # of the list of messages
    route: ClassVar[re.Pattern[str]]  # the end of the path of the requests that are fitted
    metered_route: ClassVar[re.Pattern[str] | None] = None  # the same for those that are only paid for
    lookup_route: ClassVar[re.Pattern[str] | None] = None  # for those that read or cancel a stored reply
    text_types: ClassVar[tuple[str, ...]] = ("text",)  # the first is the user's
    passing_blocks: ClassVar[frozenset[str]] = frozenset()  # the other blocks that may go with their turn
    repeat_key: ClassVar[str] = ""  # a request with this key must repeat an earlier one as it was sent
    continuation_key: ClassVar[str] = ""  # so must one with this, whose value comes from that request's reply

    @abstractmethod
    def recognises(self, request: Json) -> bool: ...

    @abstractmethod
    def tool(self, named: dict[str, str], parameters: Json) -> Json:
        """The schema of a function with this name and description."""

    @abstractmethod
    def fill(self, conversation: Conversation, request: Json, meter: Meter) -> None: ...

    @abstractmethod
    def hear(self, reply: Reply, data: Json) -> Event:
        """Add a whole body, or one event of a stream, to `reply`."""

    @abstractmethod
    def usage(self, reported: Json) -> Usage: ...

    def billed(self, reply: Reply) -> Usage:
        usage = self.usage(reply.usage)
        web = max(usage.web_searches, len(reply.web_searches))
        return replace(usage, web_searches=web, file_searches=len(reply.file_searches))

    def side_usage(self, reply: Reply) -> list[tuple[str, Usage]]:
        """What is billed beside `usage`, each with its model if that is another."""
        return []

    def error(self, status: int, code: str, message: str) -> Json:
        """A refusal of ours in the provider's shape."""
        kind = code if status == 429 else "api_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def error_event(self, status: int, code: str, message: str) -> Json:
        """The same in a stream that has begun."""
        return self.error(status, code, message)

    def user(self, request: Json) -> str | None:
        user = request.get("safety_identifier") or request.get("user") or at(request, "metadata", "user_id")
        return str(user) if user else None

    def name_of_history(self, request: Json, reply: Reply | None = None) -> str:
        """By which the request names a history that the server holds, or by which the next would after `reply`."""
        return ""

    def choices(self, request: Json) -> int:
        """How many answers it asks for."""
        return max(1, *(whole_number(request, key) or 1 for key in ("n", "best_of")))

    def addressed(self, path: str, request: Json) -> tuple[str, Json]:
        """The path and the body to send, for a request that names its model in "model"."""
        return path, request

    def asking_for_usage(self, request: Json) -> Json | None:
        """The request with its stream's usage switched on, if that takes a change."""
        return None

    def without_void_thinking(self, request: Json, error: str) -> Json | None:
        """The request without the thinking that the server has refused, if that is what this error says."""
        return None

    def without_thinking(self, request: Json) -> Json:
        """For a model that binds its thinking to all that stands before it, once some of that has changed."""
        return request

    def takes_tool(self, request: Json) -> bool:
        """Whether one more function may be added, and the reply be discarded if the model calls it."""
        choice = at(request, "tool_choice", "type") or request.get("tool_choice") or "auto"
        return choice in ("auto", "none") and self.choices(request) == 1

    def may_call(self, request: Json) -> bool:
        return (at(request, "tool_choice", "type") or request.get("tool_choice")) != "none"

    def tools_with(self, request: Json, tool: Json) -> list[Json]:
        """It comes last, so that the app's own tools still open the cached prefix."""
        return [*dicts(request.get("tools")), tool]

    def appended(self, request: Json, text: str, blocks: list[Json]) -> Json:
        """With `text` and these pictures or files at the end of the last message that is not the model's.

        Text that follows a tool's result joins it, since a new message of the user's would end the model's turn.
        """
        items = list(request[self.key])
        last = max((i for i, item in enumerate(items) if item.get("role") not in _NOT_ASKING), default=len(items) - 1)
        items[last : last + 1] = self._extended(items[last], text, blocks)
        return request | {self.key: items}

    def _extended(self, item: Json, text: str, blocks: list[Json]) -> list[Json]:
        return [item | {"content": self._joined(item.get("content"), text, blocks)}]

    def _joined(self, content: Any, text: str, blocks: list[Json]) -> Any:
        """A list gets a new block, so that a cache mark on its last one still holds."""
        if not isinstance(content, list):
            joined = f"{content or ''}\n\n{text}"
            return [{"type": self.text_types[0], "text": joined}, *blocks] if blocks else joined
        return [*content, {"type": self.text_types[0], "text": text}, *blocks]

    def screen(self, request: Json, screen: Screen) -> None:  # noqa: B027
        """Block and mask, in place, the results that are not read as a message's texts."""

    def read(self, request: Json, meter: Meter) -> Conversation:
        conversation = Conversation(base_tokens=meter.family.request)
        try:
            self.fill(conversation, request, meter)
        except InvalidRequest as error:
            if cause := foreign.of_request(request):
                raise InvalidRequest(f"{cause} ({error})") from None
            raise
        if conversation.continued:
            meter.estimated.add("what the server holds")
            for message in conversation.messages:
                message.required = message.continues = True
        return conversation

    def asks_for_caching(self, request: Json) -> bool:
        holders = [{"content": request.get(key)} for key in ("system", "tools")] + dicts(request.get(self.key))
        return bool(request.get("cache_control") or _cache_marks(holders))

    def read_content(
        self, message: Message, content: object, path: Path, meter: Meter, call: ToolCall | None = None
    ) -> None:
        if isinstance(content, str):
            message.texts.append(Text(content, path, call, meter.text(content)))
        elif content is not None and not isinstance(content, list):
            raise InvalidRequest(f"{place(path)} must be a string or a list of blocks, not {type(content).__name__}")
        else:
            joinable = False
            for block_path, block in objects(content, path):
                if block.get("type") not in self.text_types:
                    self.read_block(message, block, block_path, meter)
                    joinable = False
                    continue
                words = expect(block.get("text"), str, (*block_path, "text"))
                text = Text(words, (*block_path, "text"), call, meter.text(words))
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
        message.fixed_tokens += (tokens := meter.block(block))
        if media := _MEDIA.fullmatch(str(block.get("type"))):
            message.attachments.append(attachment(media[1], block, tokens))
        message.unknown |= str(block.get("type")) not in self.passing_blocks

    def write(self, request: Json, conversation: Conversation, edits: Edits) -> Json:
        result = copied(request)
        messages = sorted(conversation.messages + conversation.orphans, key=lambda message: message.index)
        for message in messages:
            if message.index in edits.texts:
                self._rewrite(result, message, edits)
        if isinstance(items := result.get(self.key), list):
            # An item that was not read as a message goes with the one before it, and stays if there is none.
            listed = [message for message in messages if message.index >= 0]
            ends = [message.index for message in listed[1:]] + [len(items)]
            kept = items[: listed[0].index if listed else None]
            for message, end in zip(listed, ends[: len(listed)], strict=True):
                if message.index in edits.texts:
                    kept += items[message.index : end]
                elif marks := _cache_marks(items[message.index : end]):
                    self._mark(result, kept, marks)
            result[self.key] = kept
        return result

    def _mark(self, request: Json, kept: list[Json], marks: Json) -> None:
        """The cache mark of a message that goes moves back to the last text before it, with its time to live.

        It never passes another mark, since longer times must come first.
        """
        for holder, key in [*((item, "content") for item in reversed(kept)), (request, "system")]:
            content = holder.get(key)
            if content and isinstance(content, str) and holder.get("role") != "assistant":
                content = holder[key] = [{"type": self.text_types[0], "text": content}]
            if content and isinstance(content, list) and content[-1].get("type") in (self.text_types[0], "tool_result"):
                content[-1] = marks | content[-1]
            if _cache_marks([{"content": content}]):
                return

    def _rewrite(self, request: Json, message: Message, edits: Edits) -> None:
        note = edits.notes.get(message.index, "")
        for position, (old, new) in reversed(
            list(enumerate(zip(message.texts, edits.texts[message.index], strict=True)))
        ):
            if (text := new if position else note + new) != old.text:
                self.put(_holder(request, old.path), old.path, text)
                if old.absorbs:
                    last = int(old.path[-2])
                    del _holder(request, old.path[:-1])[last - old.absorbs : last]
        if note and not message.texts:
            self.prepend(request[self.key][message.index], note)

    def put(self, holder: Any, path: Path, text: str) -> None:
        holder[path[-1]] = text

    def prepend(self, item: Json, text: str) -> None:
        item["content"] = [{"type": self.text_types[0], "text": text}, *(item.get("content") or [])]

    def tool_names(self, request: Json) -> set[str]:
        return {str(at(tool, "function", "name") or tool.get("name")) for tool in dicts(request.get("tools"))}


def attachment(medium: str, block: Json, tokens: int) -> Attachment:
    unmarked = {key: value for key, value in block.items() if key not in CACHE_MARKS}
    return Attachment({"image": "picture", "audio": "audio", "video": "video"}.get(medium, "file"), unmarked, tokens)


def _cache_marks(items: list[Json]) -> Json:
    """The first of each kind."""
    blocks = [block for item in items for block in dicts(item.get("content"))]
    return {key: block[key] for block in reversed(blocks) for key in CACHE_MARKS if block.get(key)}


def _holder(request: Json, path: Path) -> Any:
    node: Any = request
    for step in path[:-1]:
        node = node[step]
    return node
