"""Choose the history for one question: the last exchange, relevant turns, a summary, and recalled excerpts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Ranking, Scorer
from ctxbudget.compressors.selection import Allowance, select
from ctxbudget.compressors.sentences import GAP

from . import notes, recall
from .edits import Count, Decision, Edits
from .notes import Passage
from .shorten import shorten, smallest, without_results
from .summary import Summary
from .turns import Message, Turn

SMALL = 300  # tokens; a summary of so little would save next to nothing

_RELEVANT_MATCH = 0.4
_RELEVANT_SHARE = 0.12
_MATCH_BESIDE_RESULTS = 0.6  # with fresh results at hand, only a close match is recalled
_LEAST_ANSWER_TOKENS = 50
_PLEASANTRY = 5  # tokens
_CODE = re.compile(r"```|(?:^(?:    |\t)\S.*\n(?:.*\n){0,3}?){5}", re.M)
_SPAN = 3  # turns


@dataclass(frozen=True)
class Rules:
    max_turns: int
    relevant_only: bool
    summary_tokens: int
    recall: bool
    hint: str  # how the model can get a turn back, if it can


class Helper(Protocol):
    def relevant(self, question: str, earlier: dict[int, str]) -> set[int] | None:
        """The numbers of the earlier questions that bear on this one."""

    def state(self, spans: Sequence[str], tokens: int) -> tuple[str, int]:
        """A running summary, and how many of the spans it covers."""


@dataclass
class History:
    turns: list[Turn]  # all but the current one
    asker: Message | None  # the message that opens the current turn
    question: Question
    rules: Rules
    scorer: Scorer
    count: Count
    has_results: bool  # in the current turn, where the answer then most likely is
    helper: Helper | None = None

    @cached_property
    def messages(self) -> list[Message]:
        return [message for turn in self.turns for message in turn]

    @cached_property
    def tokens(self) -> int:
        return sum(message.tokens for message in self.messages) + (self.asker.note_tokens if self.asker else 0)

    @property
    def too_many_turns(self) -> bool:
        return sum(bool(turn.opening) and not turn.pinned for turn in self.turns) > self.rules.max_turns

    @property
    def may_have_been_edited(self) -> bool:
        """In an earlier call."""
        before_last = sum(message.tokens for turn in self.turns[:-1] for message in turn)
        return before_last > SMALL or any(message.has_material for message in self.messages)

    @cached_property
    def pinned_tokens(self) -> int:
        return sum(smallest(turn, self.count).tokens(turn) for turn in self.turns if turn.pinned)

    @cached_property
    def _last_exchange(self) -> list[Turn]:
        """Newest first. It reaches back over a "thanks" or a "one moment"."""
        turns: list[Turn] = []
        for turn in self.turns[::-1][: min(3, self.rules.max_turns)]:
            turns.append(turn)
            if self.count(turn.question) > _PLEASANTRY or sum(message.tokens for message in turn) > 5 * _PLEASANTRY:
                break
        return turns

    def _is_in_hand(self, turn: Turn) -> bool:
        """Text that is being worked on is of no use in excerpts: just sent, to be reworded, or code."""
        has_code = not self.has_results and any(_CODE.search(m.words) for m in turn if m.role != "tool")
        return not turn.rounds or has_code or self.question.reworks

    @cached_property
    def in_hand_tokens(self) -> int:
        return sum(without_results(t, self.count).tokens(t) for t in self._last_exchange if self._is_in_hand(t))

    def reason_to_leave(self, window: int) -> str:
        """Why the history needs no work, if that is so."""
        if self.too_many_turns or self.tokens > window + self.pinned_tokens:
            return ""
        if any(material.must_change for m in self.messages for text in m.texts for material in text.materials):
            return ""
        if self.tokens <= SMALL:
            return "too short to be worth summarising"
        if any(material.form != "fitted" for m in self.messages for text in m.texts for material in text.materials):
            return ""
        if any(message.note for message in [*self.messages, *filter(None, [self.asker])]):
            return "already fitted"
        return "" if self.rules.relevant_only else "within max_turns and the window"

    def untouched(self, reason: str) -> Edits:
        edits = Edits(self.count)
        edits.keep(self.messages, with_notes=True)
        edits.explain(self.messages, "kept", reason)
        if self.asker and self.asker.note:
            edits.notes[self.asker.index] = self.asker.note
        return edits

    @cached_property
    def least_tokens(self) -> int:
        """Enough for a follow-up to make sense, and for the user's standing instructions."""
        if not self.turns:
            return self.tokens
        last = self.turns[-1]
        asked = min(self.count(last.question), 150)
        exchange = min(without_results(last, self.count).tokens(last), 10 + asked + _LEAST_ANSWER_TOKENS)
        summary = Summary([passage for passage in self._said if passage.turn != last.number], self.count)
        summary.add_instructions(self.rules.summary_tokens)
        return min(self.tokens, exchange + (summary.tokens + self._frame if summary.tokens else 0))

    @property
    def match(self) -> float:
        """How much of the question the best passage before the last exchange speaks to."""
        return max((m for turn, m in self._relevance_by_turn()[1].items() if turn != self.turns[-1].number), default=0)

    @cached_property
    def _said(self) -> list[Passage]:
        return recall.said(self.turns, self.asker)

    @cached_property
    def _ranked(self) -> tuple[list[Passage], Ranking]:
        results = recall.found(self.turns) if self.rules.recall else []
        question = replace(self.question, context="")  # or the last exchange would always seem the most relevant
        return recall.rank(self._said, results, question, self.scorer, self.count, self.has_results)

    @cached_property
    def _frame(self) -> int:
        return self.count(notes.summary([], self.rules.hint) + notes.SEPARATOR)

    def select(self, tokens: int, price: float) -> Edits:
        """The history in `tokens` beyond what is pinned. An excerpt is recalled if it is worth `price` a token."""
        edits = Edits(self.count)
        limit = tokens + self.pinned_tokens
        # The summary's frame also tells a later fit that this history has been chosen.
        framed = tokens > SMALL or (self.rules.summary_tokens > 0 and self._instructions(tokens).tokens > 0)
        reserved = self._frame * framed + self._instructions(tokens).tokens
        reasons = self._keep_turns(edits, limit - reserved)
        gone = [passage for passage in self._said if passage.message not in edits.texts]
        summary = Summary(gone, self.count)
        summary.add_instructions(min(self.rules.summary_tokens, tokens // 2))
        left = limit - edits.tokens(self.messages) - summary.tokens - self._frame * framed
        recalled, shown = self._recall(edits, left - min(self.rules.summary_tokens, left // 12), price)
        left -= self.count(recalled) + (0 if framed else self._frame)
        # A summary must be clearly shorter than what it stands for.
        most = min(self.rules.summary_tokens, sum(self.count(passage.document.text) for passage in gone[-80:]) // 2)
        most = min(most, summary.tokens + left)
        covered = self._add_state(summary, most) if gone else 0
        summary.add_facts(most, lambda passage, position: passage.turn <= covered or (passage, position) in shown)
        self._place_notes(edits, summary, recalled, framed and edits.tokens(self.messages) < self.tokens, limit)
        self._explain(edits, reasons, summary, recalled)
        return edits

    def add_recalled(self, edits: Edits, tokens: int, price: float) -> None:
        """Put before the question what it needs and `edits` do not already show."""
        note, _ = self._recall(edits, tokens, price)
        if note and self.asker and not self.asker.note:
            edits.notes[self.asker.index] = note
            self._explain_recalled(edits, note)

    def _add_state(self, summary: Summary, limit: int) -> int:
        """Add the helper's running summary, and return the last turn that it covers."""
        tokens = self.rules.summary_tokens * 3 // 5
        if not self.helper or limit < _LEAST_ANSWER_TOKENS:
            return 0
        spans = [""] * ((len(self.turns) - 1) // _SPAN)  # fixed, so that each is summarised once
        for passage in self._said:
            if 0 <= (span := (passage.turn - 1) // _SPAN) < len(spans):
                spans[span] += f"{passage.speaker}: {passage.document.text}\n"
        state, covered = self.helper.state(spans, tokens)
        added = covered and summary.add_state(Passage(covered * _SPAN, "summary", Document(state)), limit)
        return covered * _SPAN if added else 0

    def _instructions(self, tokens: int) -> Summary:
        summary = Summary([passage for passage in self._said if passage.turn != self.turns[-1].number], self.count)
        summary.add_instructions(min(self.rules.summary_tokens, tokens // 2))
        return summary

    def _keep_turns(self, edits: Edits, limit: int) -> dict[int, str]:
        """Add the turns that stay as messages, and return the reason for each by its number."""
        reasons = {}
        for turn in self.turns:
            if turn.pinned:
                edits.update(smallest(turn, self.count))
                reasons[turn.number] = "holds a pinned message"
        recent = self.turns[len(self.turns) - min(self.rules.max_turns, len(self.turns)) :]
        share, match = self._relevance_by_turn()

        earlier = {turn.number: turn.question for turn in recent[:-1]}
        picked = self.helper.relevant(self.question.gist, earlier) if self.helper and self.rules.relevant_only else None

        def is_relevant(turn: Turn) -> bool:
            if picked is not None:
                return turn.number in picked
            return match.get(turn.number, 0) >= _RELEVANT_MATCH and share.get(turn.number, 0) >= _RELEVANT_SHARE

        def room(turn: Turn) -> int:
            return limit - edits.tokens(self.messages) + edits.tokens(turn)

        for turn in [*self._last_exchange, *(turn for turn in self.turns[-2::-1] if turn.pinned)]:
            elsewhere = (sum(share.values()) - share.get(turn.number, 0)) * (not self._is_in_hand(turn))
            allowed = max(int(room(turn) * (1 - 0.85 * elsewhere)), min(room(turn), self.least_tokens))
            shortened = shorten(turn, allowed, self.question, self.scorer, self.count)
            if shortened.tokens(turn) <= room(turn):
                edits.update(shortened)
                reasons.setdefault(turn.number, "the last exchange")
        everything = self.question.complexity.whole_text or not self.rules.relevant_only
        others = [turn for turn in reversed(recent[:-1]) if turn.number not in reasons]
        for turn in others if everything else sorted(others, key=lambda turn: -share.get(turn.number, 0)):
            holds_data = any(round_.results and not round_.is_search for round_ in turn.rounds)
            if everything or holds_data or is_relevant(turn):
                whole = without_results(turn, self.count)
                if whole.tokens(turn) <= room(turn) * (1 if everything else 0.5 + share.get(turn.number, 0) / 2):
                    edits.update(whole)
                    why = "relevant to the question" if is_relevant(turn) else "holds exact tool output"
                    reasons[turn.number] = "there is room for it" if everything else why
                elif everything:
                    break
        return reasons

    def _relevance_by_turn(self) -> tuple[dict[int, float], dict[int, float]]:
        passages, ranking = self._ranked
        values = np.bincount(ranking.document, ranking.value, len(passages))
        share: dict[int, float] = {}
        match: dict[int, float] = {}
        for passage, value, covered in zip(passages, values.tolist(), ranking.match.tolist(), strict=True):
            share[passage.turn] = share.get(passage.turn, 0) + value
            match[passage.turn] = max(match.get(passage.turn, 0), covered)
        return share, match

    def _recall(self, edits: Edits, tokens: int, price: float) -> tuple[str, set[tuple[Passage, int]]]:
        """The note of excerpts, and which sentences it shows."""
        passages, ranking = self._ranked
        if not self.rules.recall or self.asker is None:
            return "", set()
        sent = np.array([not passage.is_result and passage.message in edits.texts for passage in passages], bool)
        wanted = ~sent & (ranking.match >= _MATCH_BESIDE_RESULTS * self.has_results)
        everything = ranking.value.sum()
        ranking = ranking.only(wanted[ranking.document] & (ranking.value > 0))
        in_sight = "\n".join([*edits.notes.values(), *(text for texts in edits.texts.values() for text in texts)])
        ranking = recall.unseen(ranking, in_sight)
        price /= float(ranking.value.sum() / (everything + 1e-9)) ** 3 + 1e-6  # what is in sight may answer already
        limits = Allowance(tokens - self.count(notes.recalled([]) + notes.SEPARATOR), price, at_least_one=False)
        selection = select(ranking, limits, self.count, lambda i: self.count(passages[i].label()) - 1)
        cited = [(passage, GAP) for passage in self._cited() if passage.document.url not in in_sight]
        while selection.picks or cited:
            excerpts = [(passages[i], text) for i, text in selection.excerpts().items()]
            note = (
                notes.recalled(excerpts + [pair for pair in cited if pair[0] not in dict(excerpts)]) + notes.SEPARATOR
            )
            if (excess := self.count(note) - tokens) <= 0:
                return note, {(passages[i], position) for i, positions in selection.picks for position in positions}
            del (selection.picks or cited)[-1 - excess // 60 :]
        return "", set()

    def _cited(self) -> list[Passage]:
        found = recall.found(self._last_exchange)
        answer = " ".join(m.words for turn in self._last_exchange for m in turn if m.role == "assistant")
        return recall.cited(self.question, answer, found)

    def _place_notes(self, edits: Edits, summary: Summary, recalled: str, framed: bool, limit: int) -> None:
        if self.asker is None:
            return
        kept = (message for turn in self.turns for message in turn.opening if message.index in edits.texts)
        first = next((message for message in kept if not message.pinned), self.asker)
        while True:
            excerpts = summary.excerpts()
            edits.notes = (
                {first.index: notes.summary(excerpts, self.rules.hint) + notes.SEPARATOR} if excerpts or framed else {}
            )
            if recalled:
                edits.notes[self.asker.index] = edits.notes.get(self.asker.index, "") + recalled
            if edits.tokens([*self.messages, self.asker]) <= limit or not summary.drop_last():
                return

    def _explain(self, edits: Edits, reasons: dict[int, str], summary: Summary, recalled: str) -> None:
        bare = replace(edits, notes={}, decisions=edits.decisions)
        evicted = len(self.turns) - self.rules.max_turns
        run: list[Message] = []
        for place, turn in enumerate(self.turns):
            if turn.number in reasons or place >= evicted:
                bare.explain(run, "evicted", f"older than the newest {self.rules.max_turns} turns")
                run = []
            if turn.number in reasons:
                whole = all(edits.texts.get(m.index) == [text.text for text in m.texts] for m in turn)
                searched = "; its search results are left to recall" if any(m.has_material for m in turn) else ""
                bare.explain(turn, "kept" if whole else "shortened", reasons[turn.number] + searched)
            elif place < evicted:
                run += turn
            else:
                bare.explain(turn, "summarised", "not relevant enough to the question for the room it needs")
        bare.explain(run, "evicted", f"older than the newest {self.rules.max_turns} turns")
        if summary.excerpts():
            where = min(edits.notes)
            size = self.count(notes.summary(summary.excerpts(), self.rules.hint))
            edits.decisions.append(Decision(where, where, "summarised", "a summary of the turns that went", 0, size))
        self._explain_recalled(edits, recalled)

    def _explain_recalled(self, edits: Edits, recalled: str) -> None:
        if recalled and self.asker:
            where, size = self.asker.index, self.count(recalled)
            edits.decisions.append(Decision(where, where, "recalled", "earlier text that the question needs", 0, size))
