"""What is to be sent of each message, and why."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .turns import Message

Count = Callable[[str], int]
Action = Literal["kept", "compressed", "shortened", "cut", "summarised", "evicted", "dropped", "recalled"]


@dataclass(frozen=True)
class Decision:
    """What happened to the messages from `first` to `last`, counted as in the original request."""

    first: int
    last: int
    action: Action
    reason: str
    tokens_before: int
    tokens_after: int


@dataclass
class Edits:
    """Both tables are keyed by `Message.index`. A message that is not in `texts` is not sent."""

    count: Count
    texts: dict[int, Sequence[str]] = field(default_factory=dict)
    notes: dict[int, str] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    follows_edits: bool = False  # an earlier call of the conversation may have been changed
    appended_from: int | None = None  # all before this message goes as it did in the call that the message answered

    def changes(self, messages: Iterable[Message]) -> bool:
        return any(self.texts.get(m.index) != [text.text for text in m.texts] for m in messages)

    def keep(self, messages: Iterable[Message]) -> None:
        for message in messages:
            self.texts[message.index] = [text.text for text in message.texts]

    def tokens(self, messages: Iterable[Message]) -> int:
        return sum(map(self._tokens, messages))

    def _tokens(self, message: Message) -> int:
        note = self.notes.get(message.index)
        tokens = self.count(note) if note else 0
        if message.index in self.texts:
            pairs = zip(message.texts, self.texts[message.index], strict=True)
            tokens += message.fixed_tokens + sum(
                old.tokens if new == old.text else self.count(new) for old, new in pairs
            )
        return tokens

    def explain(self, messages: Iterable[Message], action: Action, reason: str) -> None:
        if messages := list(messages):
            before = sum(message.tokens for message in messages)
            self.decisions.append(
                Decision(messages[0].index, messages[-1].index, action, reason, before, self.tokens(messages))
            )
