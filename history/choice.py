"""Choose the history for one question: which turns stay, what is recalled, and what the summary says of the rest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Literal, Protocol

import numpy as np

from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.gaps import MAP_OF_WINDOW
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Ranking, Scorer
from ctxbudget.compressors.wording.queries import names_nothing
from ctxbudget.compressors.wording.references import Reference, resolve

from . import notes, recall
from .edits import Count, Edits
from .gaps import turn_map
from .notes import Note
from .summary import ESSENTIALS, THE_REST, Summary
from .turns import Round, Turn

SMALL = 2000  # tokens; a history of this size costs too little to risk a loss
USUAL_TURNS = 10  # the most that stay, once it pays to choose among them

_RELEVANT_MATCH, _RELEVANT_SHARE = 0.4, 0.12
_OF_A_DOUBTFUL_POINTER = 2  # a weight at which the first 1,000 tokens or so of its page beat the price
_PLEASANTRY = 5  # tokens
_CODE = re.compile(r"```|(?:^(?:    |\t)\S.*\n(?:.*\n){0,3}?){5}", re.M)
_DOCUMENT_TOKENS, _DRAFT_TOKENS = 500, 100
_IN_HAND_TURNS = 4
_RESEARCH_SEARCHES = 4
_FACT_TOKENS = 250
_MAX_ATTACHMENTS = 200
_USUAL_SUMMARY, _WHOLE_SUMMARY, _LABEL_TOKENS = 1000, 5000, 10
_SPAN = 3  # turns


@dataclass(frozen=True)
class Rules:
    max_turns: int | None  # a hard cap, if there is one
    relevant_only: bool
    summary_tokens: int | None  # the same
    recall: bool
    window: int  # the most tokens for the turns and excerpts that are brought back for the question
    price: float
    hint: str  # how the model can get a turn back, if it can


@dataclass(frozen=True)
class Stay:
    """An earlier turn that is sent as messages, unless the ceiling forbids it."""

    turn: Turn
    need: Literal["last", "wanted"]
    reason: str
    held: bool = False  # the question needs its words whole, so excerpts would not do
    searches: bool = False  # its search results stay too, as excerpts

    @property
    def rounds(self) -> list[Round]:
        return [r for r in self.turn.rounds if self.searches or not r.is_search or self.must_keep(r)]

    def must_keep(self, round_: Round) -> bool:
        # Without its last round, two user messages would stand in a row.
        return round_.pinned or round_ is self.turn.rounds[-1]


class HistoryHelper(Protocol):
    def relevant(self, question: str, earlier: dict[int, str]) -> set[int] | None:
        """The numbers of the earlier questions that bear on this one."""

    def state(self, spans: Sequence[str], tokens: int) -> tuple[str, int]:
        """A running summary, and how many of the spans it covers."""


@dataclass
class History:
    turns: list[Turn]  # all but the current one
    current: Turn
    rules: Rules
    recaps: bool  # the conversation itself is to be summarised
    scorer: Scorer
    count: Count
    helper: HistoryHelper | None = None

    def __post_init__(self) -> None:
        self.question, self.asker = self.current.task, next(iter(self.current.opening), None)
        self.messages = [message for turn in self.turns for message in turn]
        self.tokens = sum(turn.tokens for turn in self.turns) + (self.asker.note_tokens if self.asker else 0)
        self._answered = max((turn.number for turn in self.turns if turn.rounds), default=0)
        cap, usual = self.rules.max_turns, len(self.turns) if self.tokens <= SMALL else USUAL_TURNS
        self.too_many_turns = cap is not None and sum(map(self._counts, self.turns)) > cap
        self.most_turns = usual if cap is None else cap

    def _counts(self, turn: Turn) -> bool:
        """Whether the turn counts against `max_turns`."""
        return bool(turn.opening) and not turn.pinned and not self.recaps and turn.number <= self._answered

    @cached_property
    def stays(self) -> list[Stay]:
        """The most needed first. A turn with several reasons to stay has all that each of them asks for."""
        stays: dict[Turn, Stay] = {}
        left = self.most_turns
        for stay in self._reasons():
            if first := stays.get(stay.turn):
                stays[stay.turn] = replace(
                    first, held=first.held or stay.held, searches=first.searches or stay.searches
                )
            elif left or not self._counts(stay.turn):
                stays[stay.turn], left = stay, left - self._counts(stay.turn)
        return list(stays.values())

    def _reasons(self) -> Iterator[Stay]:
        question, recent = self.question, self.turns[: self._answered][::-1][: self.most_turns]
        yield from (Stay(turn, "last", "not yet answered", True, True) for turn in self.turns[self._answered :][::-1])
        for turn in recent[:3]:  # if the last turn is only a "thanks", the one before it stays too
            unseen = bool(turn.rounds and turn.rounds[-1].results)
            yield Stay(turn, "last", "the last exchange", question.reworks, unseen)
            if self.count(turn.asked) > _PLEASANTRY or turn.tokens > 5 * _PLEASANTRY:
                break
        if self.recaps:
            yield from (
                Stay(turn, "wanted", "the conversation is to be summarised", True, True) for turn in self.turns[::-1]
            )
            return
        yield from (
            Stay(self.turns[pointer.exchange], "wanted", "the question points into its answer")
            for pointer in self.references
        )
        yield from (Stay(turn, "wanted", "research to be written up", searches=True) for turn in self._research(recent))
        if in_hand := next(filter(self._is_in_hand, self.turns[::-1]), None):
            yield Stay(in_hand, "wanted", "holds the text in hand", held=True)
        yield from (
            Stay(t, "wanted", "holds the text in hand", True) for t in recent[:_IN_HAND_TURNS] if self._has_work(t)
        )
        yield from (Stay(turn, "wanted", "holds a pinned message") for turn in self.turns if turn.pinned)
        if len({message.name for message in (*self.messages, *self.current) if message.role == "user"}) > 1:
            yield Stay(self.turns[0], "wanted", "it may hold the task of a team", held=True)
        yield from (Stay(turn, "wanted", "holds a picture or a file that may be meant") for turn in self._shown(recent))
        yield from self._others(recent)

    def _shown(self, recent: list[Turn]) -> list[Turn]:
        """The newest turn with a picture or a file, and any whose words match the question."""
        pieces = [piece for piece in recall.others(self.turns) if piece.is_attachment][-_MAX_ATTACHMENTS:]
        if not pieces:
            return []
        match = self.scorer.rank(Question(self.question.text), [piece.document for piece in pieces], quick=True).match
        meant = [
            self.turns[piece.turn - 1]
            for piece, how_well in zip(pieces, match, strict=True)
            if how_well >= _RELEVANT_MATCH
        ]
        newest = self.turns[pieces[-1].turn - 1]
        return [newest] * (newest in recent) + meant[::-1]

    def _research(self, recent: list[Turn]) -> list[Turn]:
        """The turns whose searches the question may need."""
        question, searched = self.question, [turn for turn in recent if turn.searches]
        if question.writes_up or not searched:
            return searched
        is_open = searched[0] in recent[:3] and searched[0].searches >= _RESEARCH_SEARCHES
        goes_on = recent[0].searches > 1 and (question.composes or names_nothing(question.gist))
        return searched[: is_open or goes_on]

    def _has_work(self, turn: Turn) -> bool:
        """A document that the user sent, a draft, or code."""
        asked = turn.task
        is_draft = (asked.composes or asked.reworks or asked.names_a_text) and self.count(turn.answer) > _DRAFT_TOKENS
        return (
            is_draft or self.count(turn.asked) > _DOCUMENT_TOKENS or bool(_CODE.search(f"{turn.asked}\n{turn.answer}"))
        )

    def _is_in_hand(self, turn: Turn) -> bool:
        is_recent = len(self.turns) - turn.number < self.most_turns
        is_open = is_recent and self.count(turn.asked) > _DOCUMENT_TOKENS
        return is_open or (
            (self.question.names_a_text or (is_recent and turn.number in self._relevant)) and self._has_work(turn)
        )

    def _others(self, recent: list[Turn]) -> Iterator[Stay]:
        """The other recent turns that stay.

        Relevant turns may fill the window or `SMALL`, whichever is less. Turns with exact tool output may fill twice
        that.
        """
        everything = self.question.whole_text or not self.rules.relevant_only or self.tokens <= SMALL
        earlier = {turn.number: turn.asked for turn in recent[:0:-1]}
        picked = self.helper.relevant(self.question.gist, earlier) if self.helper and not everything else None
        words, data, window = 0, 0, min(self.rules.window, SMALL)
        for turn in recent[1:]:
            stay = Stay(turn, "wanted", "there is room for it" if everything else "relevant to the question")
            size = sum(self.count(m.words) + m.fixed_tokens for m in Turn(0, turn.opening, stay.rounds))
            is_relevant = everything or turn.number in (self._relevant if picked is None else picked)
            if is_relevant and (everything or words + size <= window):
                words += size
                yield stay
            elif any(r.results for r in stay.rounds) and (data := data + size) <= 2 * window:
                yield replace(stay, reason="holds exact tool output")

    @cached_property
    def _relevant(self) -> set[int]:
        """The numbers of the turns that hold much of what the question needs."""
        pieces, ranking = self._ranked
        turns = np.array([piece.turn for piece in pieces], np.int64)
        matching = set(turns[ranking.match >= _RELEVANT_MATCH].tolist())
        least = _RELEVANT_SHARE * max(1, ranking.value.sum())
        return {turn for turn in matching if ranking.value[turns[ranking.document] == turn].sum() >= least}

    @cached_property
    def references(self) -> list[Reference]:
        return resolve(self.question.text, [(turn.asked, turn.answer) for turn in self.turns])

    @cached_property
    def _said(self) -> list[Piece]:
        return recall.said(self.turns, self.asker)

    @cached_property
    def _summarised(self) -> list[Piece]:
        """Text that may be a page's can be recalled, but it must not become a standing part of the conversation."""
        return [piece for piece in self._said if piece.owner != "quoted"]

    @cached_property
    def _pointed(self) -> tuple[list[Piece], Ranking]:
        return recall.pointed_to(self.references, self.turns, self.question, self.scorer)

    @cached_property
    def _ranked(self) -> tuple[list[Piece], Ranking]:
        pages, pointed = self._pointed
        if self._is_sure(pages):  # of the pages that are meant, so only those are ranked
            return pages, pointed
        # The previous question is left out, or its summary turn would always seem the most relevant.
        question = replace(self.question, context="")
        results = [piece for piece in recall.found(self.turns) * self.rules.recall if piece not in pages]
        pieces, ranking = recall.rank(self._said, results, question, self.scorer, self.count)
        return pieces + pages, Ranking.joined([ranking, pointed], [1, _OF_A_DOUBTFUL_POINTER])

    def _is_sure(self, pieces: list[Piece]) -> bool:
        return any(reference.is_sure for reference in self.references) and any(piece.is_result for piece in pieces)

    def recalled(self, edits: Edits, tokens: int) -> Note:
        """The note that quotes the earlier text that the question needs and that `edits` leave out."""
        if not (self.rules.recall and self.turns) or self.recaps:
            return Note()
        price = 0.0 if self._is_sure(self._pointed[0]) else self.rules.price
        return recall.note(*self._ranked, edits, min(tokens, self.rules.window), price, self.count)

    def needs(self, tokens: int) -> tuple[int, int]:
        """The tokens that the summary's essentials and the recalled note would need if only the last exchange stayed.

        The essentials are the user's instructions and statements, and the ids in tool output.
        """
        edits = Edits(self.count)
        edits.keep(m for stay in self.stays if stay.need == "last" for m in stay.turn if m.role != "tool")
        essentials = self._summary(edits).fill(ESSENTIALS, self._summary_tokens).tokens
        frame = self.count(notes.summary([], self.rules.hint).text)
        return essentials and essentials + frame, self.count(self.recalled(edits, tokens).text)

    @cached_property
    def _summary_tokens(self) -> int:
        """A later question may need any of the user's words and share none with them, so all stay if they are few."""
        if self.rules.summary_tokens is not None:
            return self.rules.summary_tokens
        said = [piece.document.text for piece in self._summarised if piece.owner == "user"]
        sizes = [min(self.count(text), _DOCUMENT_TOKENS) for text in said[: _WHOLE_SUMMARY // _LABEL_TOKENS]]
        needed = _FACT_TOKENS + sum(sizes) + _LABEL_TOKENS * len(said)
        # Long messages, such as other agents' reports, have words enough for recall to find them by.
        is_chat = needed <= _WHOLE_SUMMARY and median(sizes or [0]) <= _DRAFT_TOKENS
        return max(_USUAL_SUMMARY, needed + needed // 10) if is_chat else _USUAL_SUMMARY

    def _summary(self, edits: Edits) -> Summary:
        gone = [p for p in self._summarised if p.message not in edits.texts]
        return Summary(gone, self.count)

    def summary(self, edits: Edits, tokens: int, recalled: str) -> Note:
        """The note that stands for what `edits` leave out."""
        rules = self.rules
        limit = min(self._summary_tokens, tokens - self.count(notes.summary([], rules.hint).text))
        summary = self._summary(edits).fill((*ESSENTIALS, *THE_REST), limit)
        # Facts must be clearly shorter than the answers that they stand for.
        answers = [p for p in self._summarised[-80:] if p.message not in edits.texts and p.owner != "tool"]
        facts = max(_FACT_TOKENS, (rules.summary_tokens or 0) // 6)
        limit = min(limit, summary.tokens + min(facts, sum(self.count(p.document.text) for p in answers) // 2))
        summary.add_facts(limit, self._add_state(summary, min(facts, self._summary_tokens) * 3 // 5, limit), recalled)
        while (excerpts := summary.excerpts()) and self.count(
            (note := notes.summary(excerpts, rules.hint)).text
        ) > tokens:
            summary.drop_last()
        note = note if excerpts else Note()
        has_lost_files = any(m.attachments and m.index not in edits.texts for m in self.messages)
        return self._with_map(note, edits, tokens) if rules.hint or has_lost_files else note

    def _with_map(self, note: Note, edits: Edits, tokens: int) -> Note:
        """Name the turns that are gone and that the summary does not quote, and any pictures or files in them."""
        gone = [turn for turn in self.turns if not any(message.index in edits.texts for message in turn)]
        size = self.count(notes.summary(note.pieces, self.rules.hint).text)
        room = min(tokens - size - 1, (size + edits.tokens(self.messages)) // MAP_OF_WINDOW)
        gaps = turn_map(gone, {piece.turn for piece in note.pieces if piece.owner == "user"}, room, self.count)
        return notes.summary(note.pieces, self.rules.hint, gaps) if gaps else note

    def _add_state(self, summary: Summary, tokens: int, limit: int) -> int:
        """Add the helper's running summary, and return the last turn that it covers."""
        if not self.helper or limit - summary.tokens < 50:
            return 0
        # Spans have fixed bounds, so that each one's summary is cached and paid for once.
        spans = [""] * ((len(self.turns) - 1) // _SPAN)
        for piece in self._summarised:
            if 0 <= (span := (piece.turn - 1) // _SPAN) < len(spans):
                spans[span] += f"{piece.owner}: {piece.document.text}\n"
        state, covered = self.helper.state(spans, tokens)
        added = covered and summary.add_state(Piece(covered * _SPAN, "summary", Document(state)), limit)
        return covered * _SPAN if added else 0
