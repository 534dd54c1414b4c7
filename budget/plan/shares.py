"""Texts that can be sent at more than one size, and the units of messages that stay or go together."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from ctxbudget.compressors import exact, shortening
from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.rendering import of_earlier_turn
from ctxbudget.compressors.sentences import GAP
from ctxbudget.history.turns import Message, Text

from ..kit import Kit

ALL = 1 << 40


@dataclass(eq=False)
class Share:
    """Text that can be sent at any size from `least` to `most`.

    This base class is for exact output, such as code, logs and data. Subclasses shorten other kinds of text.
    """

    kind: ClassVar[str] = "output"
    texts: list[Text]
    question: Question
    kit: Kit

    @cached_property
    def by_choice(self) -> list[str]:
        return [text.with_materials([*map(of_earlier_turn, text.materials)]) for text in self.texts]

    def write(self, tokens: int, is_old: bool) -> str:
        return (shortening.digest if is_old else exact.cut)(self.by_choice[0], tokens, self.kit.count)

    def emptied(self, text: Text) -> str:
        return exact.OMITTED

    @cached_property
    def smallest(self) -> list[str]:
        return [small if self.kit.count(small := self.emptied(t)) < t.tokens else t.text for t in self.texts]

    @cached_property
    def least(self) -> int:
        return min(self.most, self.size(self.smallest))

    @cached_property
    def most(self) -> int:
        return self.size(self.by_choice)

    def size(self, written: Sequence[str]) -> int:
        pairs = zip(self.texts, written, strict=True)
        return sum(old.tokens if new == old.text else self.kit.count(new) for old, new in pairs)


class Words(Share):
    """What was said in an earlier turn."""

    kind = "words"

    def write(self, tokens: int, is_old: bool) -> str:
        text = self.texts[0]
        words = text.owners[0] if text.materials else text.own_words()
        return shortening.extract(words, tokens, self.question, self.kit.compressor)

    def emptied(self, text: Text) -> str:
        return GAP if text.tokens > 3 else text.text


class Pasted(Share):
    kind = "pasted"

    def write(self, tokens: int, is_old: bool) -> str:
        text = self.texts[0]
        assert text.pasted
        room = tokens - self.kit.count(text.with_pasted(""))
        return text.with_pasted(shortening.excerpts(text.pasted, room, self.question, self.kit.compressor))

    def emptied(self, text: Text) -> str:
        return text.with_pasted(exact.OMITTED)


@dataclass(eq=False)
class Unit:
    messages: list[Message]
    shares: list[Share]
    pinned: bool = False  # it is always sent, though perhaps at its smallest size
    parts: list["Unit"] = field(default_factory=list)  # of an earlier turn, the rounds that it can do without

    @cached_property
    def least(self) -> int:
        whole = sum(message.tokens - message.note_tokens for message in self.messages)
        return whole - sum(sum(text.tokens for text in share.texts) - share.least for share in self.shares)

    @cached_property
    def most(self) -> int:
        return sum(self.wants(ALL).values())

    def wants(self, tokens: int = 0, **by_kind: int) -> dict[Hashable, int]:
        """The tokens to claim: the unit's smallest size, and what each share needs on top to reach `tokens`.

        `by_kind` gives another target for the shares of one kind, as in `search=400`.
        """
        sizes = ((share, min(by_kind.get(share.kind, tokens), share.most)) for share in self.shares)
        return dict([(self, self.least), *((share, max(0, size - share.least)) for share, size in sizes)])

    def size_of(self, kind: str) -> int:
        return sum(share.most for share in self.shares if share.kind == kind)
