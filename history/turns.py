"""A conversation in no provider's format: messages, grouped into rounds and turns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.documents import Material
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading.calls import ToolCall
from ctxbudget.compressors.reading.owners import divide
from ctxbudget.compressors.wording.queries import task_in

Role = Literal["system", "user", "assistant", "tool"]

_STOPS = ("!", "?", "。", "！", "？", *(f"{letter}." for letter in "abcdefghijklmnopqrstuvwxyz)"))


@dataclass(eq=False)
class Text:
    """A string in a message that may be rewritten."""

    text: str
    path: tuple[str | int, ...]  # where it stands in the request
    call: ToolCall | None = None  # the call that it answers
    tokens: int = 0
    absorbs: int = 0  # how many text blocks just before `path` were joined into this text
    materials: tuple[Material, ...] = ()
    pasted: Material | None = None  # the part that may be excerpted, once the ceiling leaves no other way
    locked: str = ""  # the reason why it must not be rewritten, if there is one
    spoken: bool = False  # the user's words, in a message of tool results
    asks: bool = False  # the user's question is in this text, rather than in one beside it

    @cached_property
    def owners(self) -> tuple[str, str]:
        """What its writer surely wrote, and the text around its material that may be a page's."""
        return divide(self.text, self.materials, self.asks)

    def own_words(self) -> str:
        if self.pasted:
            return self.with_pasted("")
        return self.with_materials([""] * len(self.materials))

    def with_pasted(self, replacement: str) -> str:
        assert self.pasted
        return self.text[: self.pasted.start] + replacement + self.text[self.pasted.end :]

    def with_materials(self, replacements: Sequence[str]) -> str:
        pieces, position = [], 0
        for material, replacement in zip(self.materials, replacements, strict=True):
            pieces += [self.text[position : material.start], replacement]
            position = material.end
        return "".join(pieces) + self.text[position:]


class Attachment(NamedTuple):
    kind: str  # "picture", "audio", "video" or "file"
    block: dict[str, Any]  # as it stands in the request
    tokens: int


@dataclass(eq=False)
class Message:
    role: Role
    index: int  # of its first item in the request's list
    texts: list[Text] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    fixed_tokens: int = 0  # all but its texts: framing, calls, images, reasoning
    thinking_tokens: int = 0  # the part of `fixed_tokens` that is the model's thinking
    pinned: bool = False  # by the user: it stays as it is
    required: bool = False  # by the provider: it stays, but may be shortened
    unknown: bool = False  # holds something that we cannot judge, so it stays unless nothing else would fit
    sealed: bool = False  # holds thinking, which must stay until its turn ends
    continues: bool = False  # cannot be parted from the round before it
    name: str = ""  # of its speaker, where several share a role
    note: str = ""  # what an earlier fit put before its text
    note_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.fixed_tokens + self.note_tokens + sum(text.tokens for text in self.texts)

    @property
    def words(self) -> str:
        """What its author wrote, without search results."""
        return "\n".join(text.own_words() for text in self.texts).strip()

    @property
    def has_material(self) -> bool:
        return any(text.materials for text in self.texts)


@dataclass(eq=False)
class Round:
    """An assistant message and the results that answer it. They stay or go together."""

    messages: list[Message]

    @property
    def said(self) -> str:
        """What the model wrote. A streamed reply may be stored in pieces, which break off anywhere."""
        pieces = [text.own_words() for m in self.messages if m.role == "assistant" for text in m.texts]
        ends = (
            "\n" if piece.endswith(_STOPS) and not following[:1].isspace() else ""
            for piece, following in pairwise([*pieces, " "])
        )
        return "".join(piece + end for piece, end in zip(pieces, ends, strict=True)).strip()

    @property
    def results(self) -> list[Message]:
        return [message for message in self.messages if message.role == "tool"]

    @property
    def pinned(self) -> bool:
        return any(message.pinned or message.required for message in self.messages)

    @property
    def is_search(self) -> bool:
        texts = [text for message in self.results for text in message.texts]
        return any(text.materials for text in texts) and all(text.materials or text.tokens < 50 for text in texts)


@dataclass(eq=False)
class Turn:
    """What a person asked, and every step that followed until they asked again."""

    number: int
    opening: list[Message] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    before: "Turn | None" = field(default=None, repr=False)
    held_question: str = ""  # what opened it, if only the server has that message

    def __iter__(self) -> Iterator[Message]:
        yield from self.opening
        for round_ in self.rounds:
            yield from round_.messages

    @cached_property
    def asked(self) -> str:
        return "\n".join(message.words for message in self.opening).strip() or self.held_question

    @cached_property
    def task(self) -> Question:
        before = self.before or Turn(0)
        return task_in(self.asked, any(m.has_material for m in self.opening), before.asked, bool(before.rounds))

    @property
    def answer(self) -> str:
        return "".join(round_.said for round_ in self.rounds[-1:] if not round_.results)

    @cached_property
    def tokens(self) -> int:
        return sum(message.tokens for message in self)

    @property
    def searches(self) -> int:
        return sum(bool(text.materials) for message in self for text in message.texts)

    @property
    def pinned(self) -> bool:
        return any(message.pinned or message.required for message in self)


def group(messages: Sequence[Message]) -> list[Turn]:
    """Turns in order, the current one last. System messages belong to none."""
    turns = [Turn(1)]
    for message in messages:
        turn = turns[-1]
        if message.role == "user" and message.continues:
            turn.opening.append(message)
        elif message.role == "user":
            # Results that are sent as a message of their own belong to the question beside them.
            beside = turn.opening and (message.has_material or turn.opening[-1].has_material)
            if turn.rounds or (turn.opening and not beside):
                turns.append(turn := Turn(len(turns) + 1, before=turn))
            turn.opening.append(message)
        elif turn.rounds and (message.role == "tool" or (message.role == "assistant" and message.continues)):
            turn.rounds[-1].messages.append(message)
        elif message.role != "system":
            turn.rounds.append(Round([message]))
    return turns
