"""The current turn under a ceiling: which rounds stay, and how the room is shared between results and exact output."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ctxbudget.compressors import exact
from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.compressing import Ranked
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.rendering import emptied
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Message, Round, Text, Turn

from ..report import SourceReport
from .kit import Kit
from .results import Slot, reasons_to_leave, slots_in
from .window import Window

_LEAST_RESULT_TOKENS = 400


@dataclass
class Fit:
    edits: Edits
    sources: list[SourceReport] = field(default_factory=list)
    result_tokens: int = 0
    warnings: list[str] = field(default_factory=list)


def _is_exact(message: Message, text: Text) -> bool:
    """Whether only the ceiling may cut it."""
    return bool(text.pasted) or (message.role == "tool" and not text.locked and not text.materials)


@dataclass
class Current:
    """The system messages and the current turn."""

    system: list[Message]
    turn: Turn
    question: Question
    kit: Kit
    shown: Sequence[Document] = ()  # earlier in this turn

    def count(self, text: str) -> int:
        return self.kit.count(text)

    @cached_property
    def messages(self) -> list[Message]:
        return [*self.system, *self.turn]

    @cached_property
    def slots(self) -> list[Slot]:
        slots = slots_in([*self.system, *self.turn.opening], len(self.turn.rounds), self.kit)
        for age, round_ in zip(reversed(range(len(self.turn.rounds))), self.turn.rounds, strict=True):
            slots += slots_in(round_.messages, age, self.kit)
        return slots

    @cached_property
    def optional_rounds(self) -> list[Round]:
        """All but the newest calls, whatever follows them, and pinned rounds."""
        rounds = self.turn.rounds
        newest = max((i for i, round_ in enumerate(rounds) if round_.results), default=len(rounds) - 1)
        return [
            round_ for round_ in rounds[:newest] if not round_.pinned and not any(m.sealed for m in round_.messages)
        ]

    @cached_property
    def pinned_messages(self) -> list[Message]:
        optional = {message.index for round_ in self.optional_rounds for message in round_.messages}
        return [message for message in self.messages if message.index not in optional]

    def smallest(self, messages: list[Message]) -> Edits:
        edits = Edits(self.kit.count)
        for message in messages:
            edits.texts[message.index] = [self._smallest_text(message, text) for text in message.texts]
        return edits

    def _smallest_text(self, message: Message, text: Text) -> str:
        if message.role == "tool" and not text.locked:
            small = exact.OMITTED
        elif text.pasted:
            small = text.with_pasted(exact.OMITTED)
        else:
            small = text.with_materials([emptied(material) for material in text.materials])
        return small if small != text.text and self.count(small) < text.tokens else text.text

    def least_tokens(self, messages: list[Message]) -> int:
        return self.smallest(messages).tokens(messages)

    def tokens_without_material(self, messages: list[Message]) -> int:
        indices = {message.index for message in messages}
        materials = sum(slot.tokens for slot in self.slots if slot.message.index in indices)
        return sum(message.tokens - message.note_tokens for message in messages) - materials

    def to_leave(self, window: Window) -> dict[Slot, str]:
        return reasons_to_leave(self.slots, self.question, window, self.kit, self.shown)

    def is_settled(self, window: Window) -> bool:
        return len(self.to_leave(window)) == len(self.slots)

    def ranked(self, slots: list[Slot]) -> Ranked:
        return self.kit.compressor.rank(self.question, [slot.material for slot in slots], self.shown)

    def fit(self, tokens: int, window: Window) -> Fit:
        """Everything here in `tokens`, which must hold the pinned parts."""
        left_alone = self.to_leave(window)
        wanted = self._wanted(left_alone, tokens)
        if self.tokens_without_material(self.messages) + wanted > tokens:
            left_alone = {}  # the ceiling presses, so every material competes
            wanted = self._wanted(left_alone, tokens)
        competing = [slot for slot in self.slots if slot not in left_alone]
        dropped = self._rounds_to_drop(tokens, wanted, competing)
        if dropped and left_alone:
            left_alone, competing = {}, self.slots
            wanted = self._wanted(left_alone, tokens)
            dropped = self._rounds_to_drop(tokens, wanted, competing)
        gone = {message.index for round_ in dropped for message in round_.messages}
        messages = [message for message in self.messages if message.index not in gone]
        sent = [slot for slot in competing if slot.message.index not in gone]

        outputs = [text for message in messages for text in message.texts if _is_exact(message, text)]
        fixed = self.tokens_without_material(messages) - sum(text.tokens for text in outputs)
        cut = self._cut(outputs, tokens - fixed - wanted)
        spent = fixed + sum(self.count(cut[id(text)]) if id(text) in cut else text.tokens for text in outputs)
        kept_tokens = sum(slot.tokens for slot in left_alone)
        # Compressed text must be smaller than it was, and each material needs room to say how little it shows.
        gain = sum(slot.tokens for slot in sent) + 30 * len(sent)
        room = min(tokens - spent - kept_tokens, max(window.tokens, 60 * len(sent)), gain)
        materials = [slot.material for slot in sent]
        results = self.kit.compressor.compress(self.question, materials, room, window.price, self.shown) if sent else []
        compressed = {slot: result.text for slot, result in zip(sent, results, strict=True)}
        sources = [report for slot, own in zip(sent, results, strict=True) for report in slot.reports(own.outcomes)]

        fit = Fit(Edits(self.kit.count), sources, kept_tokens + sum(map(self.count, compressed.values())))
        for message in messages:
            fit.edits.texts[message.index] = [
                cut.get(id(text))
                or text.with_materials(
                    [compressed.get(slot, slot.original) for slot in self.slots if slot.text is text]
                )
                for text in message.texts
            ]
        self._explain(fit, messages, dropped, left_alone, cut)
        return fit

    def _wanted(self, left_alone: dict[Slot, str], tokens: int) -> int:
        """What the materials should have before exact output is given its full size."""
        others = sum(slot.tokens for slot in self.slots if slot not in left_alone)
        spare = tokens - self.least_tokens(self.pinned_messages)
        least = sum(self.count(emptied(slot.material)) for slot in self.slots if slot not in left_alone)
        return sum(slot.tokens for slot in left_alone) + max(least, min(others, _LEAST_RESULT_TOKENS, spare // 2))

    def _rounds_to_drop(self, tokens: int, wanted: int, competing: list[Slot]) -> list[Round]:
        """Calls and empty results must not crowd out the evidence. The rounds that hold the least of it go first."""
        rounds = self.optional_rounds
        spare = tokens - self.least_tokens(self.pinned_messages)
        overheads = [self.least_tokens(round_.messages) + 20 * len(round_.results) for round_ in rounds]
        searches = sum(overhead for overhead, round_ in zip(overheads, rounds, strict=True) if round_.is_search)
        if not rounds or (self.tokens_without_material(self.messages) + wanted <= tokens and searches <= spare * 0.4):
            return []
        if not competing and sum(message.tokens for message in self.messages) <= tokens:
            return []

        ranked, shares = self.ranked(competing), Counter[int]()
        values = np.bincount(ranked.ranking.document, ranked.ranking.value, len(ranked.origins))
        for (place, _), value in zip(ranked.origins, values.tolist(), strict=True):
            shares[competing[place].message.index] += value

        def merit(i: int) -> float:
            own = [shares[message.index] for message in rounds[i].messages if message.index in shares]
            return sum(own) + (0.1 if own else 0.5) / (len(rounds) - i)

        allowance, dropped = spare * 0.4, []
        for i in sorted(range(len(rounds)), key=merit, reverse=True):
            if overheads[i] <= allowance:
                allowance -= overheads[i]
            else:
                dropped.append(rounds[i])
        return dropped

    def _cut(self, outputs: list[Text], tokens: int) -> dict[int, str]:
        """New text, by the id of the old, for the outputs that are larger than an equal share."""
        cut = {}
        for place, text in enumerate(sorted(outputs, key=lambda text: text.tokens)):
            share = tokens // (len(outputs) - place)
            if text.tokens > max(share, self.count(exact.OMITTED)):
                cut[id(text)] = self._excerpt(text, share) if text.pasted else exact.cut(text.text, share, self.count)
            tokens -= self.count(cut[id(text)]) if id(text) in cut else text.tokens
        return cut

    def _excerpt(self, text: Text, tokens: int) -> str:
        assert text.pasted
        notice = '\n<cut note="too long: only these excerpts of the text fit"/>'
        room = tokens - self.count(text.with_pasted(notice))
        (result,) = self.kit.compressor.compress(self.question, [text.pasted], room)
        return text.with_pasted(result.text + notice if result.outcomes[0].text else exact.OMITTED)

    def _explain(
        self, fit: Fit, messages: list[Message], dropped: list[Round], left_alone: dict[Slot, str], cut: dict[int, str]
    ) -> None:
        for round_ in dropped:
            fit.edits.explain(round_.messages, "dropped", "an earlier round that the ceiling leaves no room for")
        for slot, reason in left_alone.items():
            fit.sources += slot.reports(reason=reason)
        for message in messages:
            slots = [slot for slot in self.slots if slot.message is message]
            locked = next((text.locked for text in message.texts if text.locked), "")
            if any(slot not in left_alone for slot in slots):
                total = sum(slot.material.total for slot in slots)
                what = "a page" if slots[0].material.form in ("page", "html") else f"{total} results"
                fit.edits.explain([message], "compressed", f"{what}, ranked against the question")
            elif any(id(text) in cut and text.pasted for text in message.texts):
                fit.edits.explain([message], "cut", "pasted text that is too large for the ceiling")
                fit.warnings.append(
                    f"the text in message {message.index} passes the ceiling, so only excerpts were sent"
                )
            elif any(id(text) in cut for text in message.texts):
                fit.edits.explain([message], "cut", "exact output that is too large for the ceiling")
            else:
                fit.edits.explain([message], "kept", locked or (left_alone[slots[0]] if slots else _KEPT[message.role]))


_KEPT = {
    "system": "the system prompt",
    "user": "the current question",
    "assistant": "a step in the current turn",
    "tool": "exact output, not search results or a page",
}
