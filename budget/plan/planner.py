"""Plan one request: the size that each text gets with no ceiling ("by choice"), and its size under the ceiling."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.question import Question
from ctxbudget.history import notes
from ctxbudget.history.choice import SMALL, History, Rules, Stay
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Message, Turn, group

from .. import window
from ..counting.prices import Caching
from ..kit import Kit
from . import checkpoints
from .allocation import Room, allocate
from .claims import SUMMARY, claims
from .plan import Plan
from .shares import ALL, Unit
from .units import Units


@dataclass
class Planner:
    messages: list[Message]
    kit: Kit
    tokens: int  # the ceiling, less the tools and the framing
    preamble: int  # the tokens of the tools and the framing, which are part of the cached prefix
    caching: Caching
    compacts: bool

    def __post_init__(self) -> None:
        *self.past, self.turn = group(self.messages)
        self.system = [message for message in self.messages if message.role == "system"]
        last = [t.own_words() for m in self.messages[-1:] for t in m.texts if t.spoken or m.role == "system"]
        self.recaps = self.compacts or any(Question(words).recaps for words in (self.turn.asked, *last))
        self.history = history = self._history(self.turn, self.kit.budget.max_turns)
        self._small = min(SMALL, self.kit.budget.window.tokens or SMALL)
        self._is_small = history.tokens <= self._small and not history.too_many_turns
        self._room = self.tokens - sum(message.tokens for message in self.system if not message.has_material)
        # Material in a system prompt changes with each question, so no earlier call is a cached prefix of this one.
        is_new = self.recaps or any(text.materials or text.pasted for m in self.system for text in m.texts)
        self._is_batched = self.kit.budget.cache_aware and self._room >= checkpoints.LEAST_ROOM and not is_new
        self.current = Units(self.turn, self.system, self._room, self._is_batched, self.kit)

    def _history(self, turn: Turn, max_turns: int) -> History:
        """The history as it stood when `turn` was asked."""
        past, kit, own = self.past[: turn.number - 1], self.kit, self.kit.budget.history
        size = window.size(turn.task, self.tokens, kit.budget)
        rules = Rules(max_turns, own.relevant_only, own.summary_tokens, own.recall, size.tokens, size.price, kit.hint)
        return History(past, turn, rules, self.recaps, kit.scorer, kit.count, kit.helper)

    def _units(self, turn: Turn) -> Units:
        return Units(turn, (), self._room, self._is_batched, self.kit)

    @cached_property
    def units(self) -> list[Unit]:
        return self.current.current()

    @cached_property
    def pinned_parts(self) -> dict[str, int]:
        prompts, *rounds = self.units
        small = {t: own for share in prompts.shares for t, own in zip(share.texts, share.smallest, strict=True)}
        spared = sum(t.tokens - self.kit.count(small[t]) for m in self.system for t in m.texts if t in small)
        system = sum(message.tokens for message in self.system) - spared
        pinned = (self._units(t).earlier(Stay(t, "wanted", ""), t.task) for t in self.past if t.pinned)
        return {
            "system": system,
            "question": prompts.least - system,
            "calls and their results": sum(
                unit.least for unit in {*_newest(self.units), *(r for r in rounds if r.pinned)} - {prompts}
            ),
            "pinned history": sum(unit.least for unit in pinned),
        }

    def reason_to_leave(self) -> str:
        """Why a request that is within the ceiling needs no work, if that is so."""
        if self.recaps:
            return "the conversation is to be summarised"
        searches = (own for units in (self.current, *map(self._units, self.past)) for own in units.searches.values())
        is_ours = any(message.note for message in self.messages) and not self.history.too_many_turns
        return "already fitted" if is_ours and all(search.reason_to_leave for search in searches) else ""

    def plan(self, tokens: int) -> Plan:
        """The messages in `tokens`, which must hold the pinned parts.

        The history is settled at the turn's first call, so that the later calls can be appended.
        """
        prompts, *rounds = self.units
        plan = self._as_sent(tokens - prompts.most) or self._written([], ALL)
        start = plan.edits.tokens(self.messages) + prompts.most
        if self._is_batched:
            checkpoint = checkpoints.in_turn(start, prompts.least + self.pinned_parts["pinned history"], rounds, tokens)
        else:
            checkpoint = (len(self.units), tokens) if start + sum(unit.most for unit in rounds) > tokens else None
        if checkpoint:
            plan = self._written(self.units[: checkpoint[0]], checkpoint[1])
        for unit in self.units[checkpoint[0] if checkpoint else 0 :]:
            plan.write(unit, unit.wants(ALL))
        plan.explain_current(self.units)
        return plan

    def _as_sent(self, tokens: int) -> Plan | None:
        """The history as it was last chosen, with the turns since then. None if the question needs more of it."""
        history, most, fixed = self.history, self.kit.budget.max_turns, self.preamble + self.tokens - self._room
        if self._is_small or not self._is_batched:
            return None
        start, limit = checkpoints.across_turns(self.past, fixed, most, self._room // 2, self.caching)
        if (start, limit) == (len(self.past), most):
            return None
        plan = Plan(Edits(self.kit.count))
        if start:
            then = self._history([*self.past, self.turn][start], limit)
            plan, _ = self._allocated(then, [], ALL)
            plan.add_summary(then, ALL)
            plan.explain_earlier(then)
        plan.keep(self.past[start:], self.turn, "as it was sent before, for the prompt cache")
        if start:
            self._finish(plan, history.recalled(plan.edits, ALL), False)
        needed = (stay for stay in history.stays if stay.held or stay.searches or stay.need == "last") if start else ()
        is_in_sight = all(m.index in plan.edits.texts for own in needed for m in Turn(0, own.turn.opening, own.rounds))
        return plan if is_in_sight and plan.edits.tokens(self.messages) <= tokens else None

    def _written(self, units: Sequence[Unit], tokens: int) -> Plan:
        """The history and these units of the current turn in `tokens`."""
        history, count = self.history, self.kit.count
        if self._is_small and 4 * history.tokens <= tokens - sum(_pinned(units).values()):
            plan, _ = self._allocated(None, units, tokens - history.tokens)
            plan.keep(self.past, self.turn, "too short to be worth summarising")
            return plan
        tokens -= count(notes.summary([], self.kit.hint)) * (min(tokens, history.tokens) > self._small)
        plan, for_summary = self._allocated(history, units, tokens)
        # The notes are written last, and so have whatever the others did not use.
        left = tokens - plan.edits.tokens(self.messages)
        recalled = history.recalled(plan.edits, left - for_summary)
        plan.add_summary(history, left - count(recalled), recalled if units else "")
        plan.explain_earlier(history)
        self._finish(plan, recalled, bool(units))
        return plan

    def _allocated(self, history: History | None, units: Sequence[Unit], tokens: int) -> tuple[Plan, int]:
        """The earlier turns that stay and these units, written in their room, and the room of the summary."""
        earlier = (
            {own: self._units(own.turn).earlier(own, history.question) for own in history.stays} if history else {}
        )
        newest, given = _newest(units), _pinned(units) | {unit: unit.least for unit in earlier.values() if unit.pinned}
        free = max(0, tokens - sum(given.values()))
        needs = history.needs(free) if history and units else (0, 0)
        room = allocate(claims(newest, [u for u in units if u not in newest], earlier, *needs, free), free, given)
        plan = Plan(Edits(self.kit.count, follows_edits=len(self.past) > 1 and not self._is_small))
        old = sorted((own for u in earlier.values() for own in (u, *u.parts)), key=lambda u: u.messages[0].index)
        for unit in (*old, *units):
            plan.write(unit, room, is_old=unit not in newest)
        return plan, room.get(SUMMARY, 0)

    def _finish(self, plan: Plan, recalled: str, pressed: bool) -> None:
        """Add the recalled note.

        A history that was shortened but has no note gets an empty one, so that a later fit can tell that it was fitted.
        """
        asker, messages, edits = self.history.asker, self.history.messages, plan.edits
        plan.add_note(asker, recalled, "recalled")
        if not edits.notes and edits.tokens(messages) > self._small and (pressed or edits.changes(messages)):
            plan.add_note(asker, notes.summary([], self.kit.hint), "summarised")


def _newest(units: Sequence[Unit]) -> list[Unit]:
    """The prompts, the newest calls, and whatever follows them."""
    answered = (i for i, unit in enumerate(units) if any(message.role == "tool" for message in unit.messages))
    return [*units[:1], *units[max(answered, default=max(1, len(units) - 1)) :]]


def _pinned(units: Sequence[Unit]) -> Room:
    newest = _newest(units)
    return {unit: unit.least for unit in units if unit.pinned or unit in newest}
