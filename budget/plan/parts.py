"""Parts, which are messages that stay or go together, and their shares, which can be sent at more than one size."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ctxbudget.compressors import exact
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.rendering import emptied, of_earlier_turn
from ctxbudget.compressors.sentences import GAP
from ctxbudget.history.choice import Stay
from ctxbudget.history.turns import Message, Round, Text, Turn

from ..kit import Kit
from .searches import Excerpts, Search, earned, searches_in
from .space import Space

ALL = 1 << 40

# "output" is exact: code, logs and data. "words" are what was said in an earlier turn.
Kind = Literal["search", "output", "words", "pasted"]
Room = dict[Hashable, int]  # by part, its least size; by share, what it has beyond its own least size


@dataclass(frozen=True, eq=False)
class Share:
    """Text that can be sent at any size from `least` to `most`, which is its size by choice."""

    kind: Kind
    texts: list[Text]
    question: Question  # that it is shortened for
    smallest: list[str]
    by_choice: list[str]
    least: int
    most: int
    search: tuple[Search, Excerpts] | None = None  # with what it earns by choice


@dataclass(frozen=True, eq=False)
class Part:
    messages: list[Message]
    shares: list[Share]
    least: int
    most: int
    pinned: bool  # it is always sent, though perhaps at its least size
    rounds: Sequence["Part"] = ()  # of an earlier turn, those that it can do without

    def wants(self, tokens: int = 0, **by_kind: int) -> Room:
        """Its least size, and what each share needs on top of that to reach `tokens`.

        `by_kind` gives another target for the shares of one kind, as in `search=400`.
        """
        sizes = ((share, min(by_kind.get(share.kind, tokens), share.most)) for share in self.shares)
        return dict([(self, self.least), *((share, max(0, size - share.least)) for share, size in sizes)])

    def size_of(self, kind: Kind) -> int:
        return sum(share.most for share in self.shares if share.kind == kind)


def current_parts(turn: Turn, system: Sequence[Message], space: Space) -> list[Part]:
    """The prompts, and then each round. Every search is ranked here."""
    searches = searches_in(turn, system, space)
    parts = [_part([*system, *turn.opening], searches, None, turn.task, space.kit, pinned=True)]
    for round_ in turn.rounds:
        pinned = round_.pinned or any(message.sealed for message in round_.messages)
        parts.append(
            _part(round_.messages, searches, "output" if _goes_on(round_) else None, turn.task, space.kit, pinned)
        )
    return parts


def earlier_part(stay: Stay, question: Question, space: Space) -> Part:
    """An earlier turn, whose words are to be shortened for `question` if they must be."""
    turn, searches = stay.turn, searches_in(stay.turn, (), space) if stay.searches else {}
    core = Turn(0, turn.opening, [*filter(stay.must_keep, turn.rounds)])
    optional = [round_ for round_ in stay.rounds if not stay.must_keep(round_)]
    rounds = [_part(round_.messages, searches, "words", question, space.kit) for round_ in optional]
    return replace(_part([*core], searches, "words", question, space.kit, turn.pinned), rounds=rounds)


def newest(parts: Sequence[Part]) -> list[Part]:
    """The prompts, the newest calls, and whatever follows them."""
    answered = (i for i, part in enumerate(parts) if any(message.role == "tool" for message in part.messages))
    return [*parts[:1], *parts[max(answered, default=max(1, len(parts) - 1)) :]]


def least_of_pinned(parts: Sequence[Part]) -> Room:
    always = newest(parts)
    return {part: part.least for part in parts if part.pinned or part in always}


def tokens_of(texts: Sequence[Text], written: Sequence[str], kit: Kit) -> int:
    return sum(old.tokens if new == old.text else kit.count(new) for old, new in zip(texts, written, strict=True))


def _part(
    messages: list[Message],
    searches: dict[Text, Search],
    spoken: Kind | None,
    question: Question,
    kit: Kit,
    pinned: bool = False,
) -> Part:
    """`spoken` is the kind of what people and the model wrote, or None if that cannot be shortened."""
    shares: list[Share] = []
    for message, text in ((m, text) for m in messages for text in m.texts if not text.locked):
        if search := searches.get(text):
            shares += [_search_share(search, kit)] if text is search.texts[0] else []
        elif kind := "pasted" if text.pasted else "output" if message.role == "tool" else spoken:
            by_choice = text.with_materials([*map(of_earlier_turn, text.materials)])
            shares.append(_share(kind, [text], question, [_emptied(kind, text)], [by_choice], kit))
    fixed = sum(message.tokens - message.note_tokens for message in messages)
    fixed -= sum(text.tokens for share in shares for text in share.texts)
    least, most = (fixed + sum(sizes) for sizes in ([s.least for s in shares], [s.most for s in shares]))
    return Part(messages, shares, least, most, pinned)


def _search_share(search: Search, kit: Kit) -> Share:
    excerpts, is_reply = earned(search, kit), search.messages[0].role == "tool"
    empty = [
        exact.OMITTED if is_reply else text.with_materials([*map(emptied, text.materials)]) for text in search.texts
    ]
    return replace(
        _share("search", search.texts, search.question, empty, excerpts.texts, kit), search=(search, excerpts)
    )


def _emptied(kind: Kind, text: Text) -> str:
    if kind == "words":
        return GAP if text.tokens > 3 else text.text
    return text.with_pasted(exact.OMITTED) if kind == "pasted" else exact.OMITTED


def _share(
    kind: Kind, texts: list[Text], question: Question, empty: list[str], by_choice: list[str], kit: Kit
) -> Share:
    smallest = [
        small if kit.count(small) < text.tokens else text.text for text, small in zip(texts, empty, strict=True)
    ]
    most = tokens_of(texts, by_choice, kit)
    return Share(kind, texts, question, smallest, by_choice, min(most, tokens_of(texts, smallest, kit)), most)


def _goes_on(round_: Round) -> bool:
    """Whether the round is an answer that the user asked to continue. If so, it may be cut as tool output is."""
    results = [text for message in round_.results for text in message.texts]
    return bool(results) and not round_.messages[0].calls and all(text.locked for text in results)
