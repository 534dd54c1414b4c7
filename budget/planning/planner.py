"""Plan one request afresh: share the ceiling between the current turn and the history."""

from dataclasses import dataclass, field, replace

from ctxbudget.compressors.question import Complexity
from ctxbudget.history.edits import Edits
from ctxbudget.history.selection import History, Rules
from ctxbudget.history.turns import Message, group

from ..report import SourceReport
from . import window
from .current import Current
from .kit import Kit
from .reading import question_of

_LAST_EXCHANGE_TOKENS = 400  # what results leave for it, when the ceiling is far off
_LOW_MARK = 0.45  # of the room, so that the searches after a compaction can be appended


@dataclass
class Plan:
    edits: Edits
    window: int
    complexity: Complexity
    sources: list[SourceReport] = field(default_factory=list)
    ranker: str = ""
    warnings: tuple[str, ...] = ()

    def copy(self) -> "Plan":
        return replace(self, edits=self.edits.copy(), sources=list(self.sources))


class Planner:
    def __init__(self, messages: list[Message], kit: Kit, max_turns: int | None = None) -> None:
        *past, turn = group(messages)
        question = question_of(turn, past[-1] if past else None)
        budget, settings = kit.budget, kit.budget.history
        max_turns = budget.max_turns if max_turns is None else max_turns
        rules = Rules(
            max_turns,
            settings.relevant_only,
            settings.summary_tokens,
            settings.recall,
            kit.hint,
        )
        self.messages, self.kit = messages, kit
        self.current = Current([message for message in messages if message.role == "system"], turn, question, kit)
        asker = turn.opening[0] if turn.opening else None
        self.history = History(
            past, asker, question, rules, kit.scorer, kit.count, bool(self.current.slots), kit.helper
        )

    @property
    def pinned_parts(self) -> dict[str, int]:
        current = self.current
        steps = [message for message in current.pinned_messages if message.role in ("assistant", "tool")]
        return {
            "system": current.least_tokens(current.system),
            "question": current.least_tokens(current.turn.opening),
            "calls and their results": current.least_tokens(steps),
            "pinned history": self.history.pinned_tokens,
        }

    def room(self, tokens: int) -> int:
        return tokens - self.current.least_tokens([*self.current.system, *self.current.turn.opening])

    def window_tokens(self, target: window.Window, tokens: int) -> int:
        fixed = self.current.tokens_without_material(self.current.messages)
        return min(tokens, fixed + self.history.pinned_tokens + target.tokens)

    def recall_price(self, target: window.Window) -> float:
        """With fresh results at hand, the past is less likely to hold the answer."""
        return target.price * (10 if self.current.slots else 1)

    def signed(self, plan: Plan) -> Plan:
        """The plan with the ranker that made it and whatever went wrong, which a cached plan must still tell."""
        return replace(
            plan, ranker=self.kit.scorer.name, warnings=(*dict.fromkeys([*plan.warnings, *self.kit.warnings]),)
        )

    def is_fitted(self, tokens: int) -> bool:
        """Whether this is our own output: it has our marks, and no turn holds more results than we would send."""
        marked = any(m.note or any(r.form == "fitted" for t in m.texts for r in t.materials) for m in self.messages)
        if not marked or self.history.too_many_turns or sum(message.tokens for message in self.messages) > tokens:
            return False
        past = (Current([], turn, question_of(turn, None), self.kit) for turn in self.history.turns)
        return all(
            own.is_settled(window.size(own.question.complexity, 0, tokens, self.kit.budget.window))
            for own in (self.current, *past)
        )

    def plan(self, tokens: int, compacting: bool = False) -> Plan:
        """The messages in `tokens`, which must hold the pinned parts. `compacting` leaves room for more searches."""
        current, history = self.current, self.history
        complexity = current.question.complexity
        volume = sum(slot.tokens for slot in current.slots) + history.tokens
        target = window.size(complexity, volume, tokens, self.kit.budget.window)
        if compacting and not complexity.whole_text and len({slot.material.age for slot in current.slots}) > 1:
            target = replace(target, tokens=min(target.tokens, int(_LOW_MARK * self.room(tokens))))
        fixed = current.tokens_without_material(current.messages)
        spare = tokens - history.pinned_tokens

        reason = history.reason_to_leave(target.largest + history.in_hand_tokens)
        if reason and current.is_settled(target) and fixed + volume <= tokens:
            fit = current.fit(tokens - history.tokens, target)
        else:
            fit = current.fit(spare - self._history_reserve(spare, fixed, target, bool(reason)), target)
        left = spare - fit.edits.tokens(current.messages)
        if reason and history.tokens <= left + history.pinned_tokens:
            fit.edits.update(history.untouched(reason))
        elif history.turns:
            share = max(_LAST_EXCHANGE_TOKENS, target.tokens - int(fit.result_tokens * target.result_weight))
            share = min(share, target.largest) + history.in_hand_tokens
            fit.edits.update(history.select(max(0, min(left, share)), self.recall_price(target)))
        fit.edits.follows_edits = history.may_have_been_edited
        return self.signed(
            Plan(fit.edits, self.window_tokens(target, tokens), complexity, fit.sources, "", (*fit.warnings,))
        )

    def _history_reserve(self, spare: int, fixed: int, target: window.Window, could_stay: bool) -> int:
        """What the current turn must leave for the history."""
        current, history = self.current, self.history
        room = spare - current.least_tokens(current.pinned_messages)
        if not current.slots and fixed <= spare:  # exact output is not cut for the sake of history
            return min(history.least_tokens, spare - fixed)
        reserve = history.least_tokens
        if could_stay and history.tokens <= room // 4:
            reserve = history.tokens
        elif current.slots and room < target.tokens + reserve and len(history.turns) > 0:
            results = current.ranked([slot for slot in current.slots if slot not in current.to_leave(target)])
            if history.match > float(results.ranking.match.max(initial=0)) + 0.1:
                reserve = max(reserve, room // 2)  # the past speaks to the question better than the search did
        return min(reserve, room // 2)
