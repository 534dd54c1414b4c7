"""The record of a fit: what became of every piece of text. The request, the report and the audit are made from it."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace

from ctxbudget.compressors.compressing import Shown
from ctxbudget.compressors.pieces import Piece
from ctxbudget.history import notes, recall
from ctxbudget.history.edits import Action, Count, Decision, Edits
from ctxbudget.history.notes import Note
from ctxbudget.history.turns import Message, Text, Turn

from .labels import Sources
from .parts import Kind
from .searches import Excerpts, Search


@dataclass
class Record:
    """Writing fills it in, and `fit` adds its last reasons and warnings."""

    sources: Sources
    edits: Edits  # the texts that are sent, and the reason for each message
    excerpts: dict[Search, Excerpts] = field(default_factory=dict)
    noted: list[Piece] = field(default_factory=list)  # what the notes quote
    forced: dict[Text, Kind] = field(default_factory=dict)  # the texts that the ceiling has cut
    expected: list[float] = field(default_factory=list)  # for each current search, the share of the needed facts kept
    warnings: list[str] = field(default_factory=list)
    is_pressed: bool = False  # by the ceiling
    _shown: dict[str, frozenset[str]] = field(default_factory=dict)  # the blocks of each page that are sent

    @staticmethod
    def of_whole(sources: Sources, count: Count) -> "Record":
        edits = Edits(count, notes={message.index: message.note for message in sources.messages if message.note})
        edits.keep(sources.messages + sources.orphans)
        return Record(sources, edits, expected=[1.0] * any(m.has_material for m in (*sources.system, *sources.turn)))

    @staticmethod
    def of_replies(sources: Sources, count: Count) -> "Record":
        """For when it is not known what was sent. Only the earlier replies of `expand` count as sent."""
        edits = Edits(count)
        edits.keep(m for m in sources.messages if m.role == "tool" and all(notes.length(t.text) for t in m.texts))
        edits.keep(m for m in (*sources.system, *sources.turn.opening) if not m.has_material)
        return Record(sources, edits)

    def pieces(self) -> list[Piece]:
        """Every piece of text in the request, with its owner, its place, the spans that are sent, and the reason."""
        turns, edits = [Turn(0, self.sources.system), *self.sources.past, self.sources.turn], self.edits
        whole = {message.index for message in self.sources.messages if not edits.changes([message])}
        sent = {index: "\n".join(texts) for index, texts in edits.texts.items()}
        for piece in self.noted:
            sent[piece.message] = f"{sent.get(piece.message, '')}\n{piece.sent}"
        searched = {piece.message for piece in self.results}
        others = recall.said(turns, None) + [piece for piece in recall.found(turns) if piece.message not in searched]
        shown = [
            piece.shown_in(piece.document.text if piece.message in whole else sent.get(piece.message, ""))
            for piece in others
        ]
        shown += [p.shown_in(p.document.text * (p.message in edits.texts)) for p in recall.others(turns)]
        reasons = {index: self.reason_for(index) for index in {piece.message for piece in shown}}
        return self.results + [replace(piece, reason=reasons[piece.message]) for piece in shown]

    @property
    def results(self) -> list[Piece]:
        """The pieces of the searches that are sent."""
        return [piece for excerpts in self.excerpts.values() for piece in excerpts.pieces]

    def reason_for(self, message: int) -> str:
        about = (d for d in reversed(self.edits.decisions) if d.first <= message <= d.last and d.tokens_before)
        return next((f"{decision.action}: {decision.reason}" for decision in about), "not sent")

    @property
    def cuts_whole_text(self) -> bool:
        """Whether the ceiling forced a cut in something other than search results, or forced a round out."""
        is_cut = any(kind != "search" for kind in self.forced.values())
        return is_cut or any(decision.action == "dropped" for decision in self.edits.decisions)

    def copy(self) -> "Record":
        """One that can be written on without changing this."""
        edits = Edits(**{name: copy(value) for name, value in vars(self.edits).items()})
        return replace(Record(**{name: copy(value) for name, value in vars(self).items()}), edits=edits)

    def seen_of(self, search: Search) -> Shown:
        pages = {d.page for material in search.materials for d in material.documents} if self._shown else ()
        return frozenset((page, block) for page in pages for block in self._shown.get(page, ()))

    def add_excerpts(self, search: Search, excerpts: Excerpts) -> None:
        self.excerpts[search] = excerpts
        self.warnings += excerpts.warnings
        for piece in excerpts.pieces if not excerpts.reason_to_leave else ():
            if blocks := {piece.document.text[start:end] for start, end in piece.spans}:
                self._shown[piece.document.page] = self._shown.get(piece.document.page, frozenset()) | blocks

    def keep(self, turns: Sequence[Turn], reason: str) -> None:
        messages = [message for turn in turns for message in turn]
        self.edits.keep(messages)
        self.edits.explain(messages, "kept", reason)
        noted = (*messages, *self.sources.turn.opening[:1])
        self.edits.notes = {message.index: message.note for message in noted if message.note} | self.edits.notes

    def add_note(self, message: Message | None, note: Note, action: Action) -> None:
        if message and note.text:
            edits, index = self.edits, message.index
            reason = "earlier text that the question needs" if action == "recalled" else "a summary of what went"
            edits.notes[index] = edits.notes.get(index, "") + note.text
            edits.decisions.append(Decision(index, index, action, reason, 0, edits.count(note.text)))
            self.noted += note.pieces

    def keep_word(self, word: str) -> None:
        """JSON mode is refused unless the word is in the messages, and it may have been in a turn that went."""
        edits, listed = self.edits, [message for message in self.sources.messages if message.index >= 0]
        for asker in self.sources.turn.opening[:1] if word else ():
            had = any(word in text.text.lower() for message in listed for text in message.texts)
            had |= any(word in message.note.lower() for message in listed)
            sent = [text for message in listed for text in edits.texts.get(message.index, ())]
            if had and not any(word in text.lower() for text in [*sent, *edits.notes.values()]):
                edits.notes[asker.index] = edits.notes.get(asker.index, "") + f"(Reply in {word.upper()}.)\n"
