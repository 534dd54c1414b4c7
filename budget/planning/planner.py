"""Share the ceiling between the current turn and the history."""

from dataclasses import dataclass, field

from ctxbudget.compressors.question import Complexity
from ctxbudget.compressors.ranking import Scorer
from ctxbudget.history.edits import Count, Edits
from ctxbudget.history.selection import History, Rules
from ctxbudget.history.turns import Message, group

from ..report import SourceReport
from ..settings import Budget
from . import window
from .current import Current
from .reading import question_of

_LAST_EXCHANGE_TOKENS = 400  # what results leave for it, when the ceiling is far off


@dataclass
class Plan:
    edits: Edits
    window: int
    complexity: Complexity
    sources: list[SourceReport] = field(default_factory=list)


class Planner:
    def __init__(self, messages: list[Message], budget: Budget, scorer: Scorer, count: Count) -> None:
        *past, turn = group(messages)
        question = question_of(turn, past[-1] if past else None)
        settings = budget.history
        rules = Rules(
            budget.max_turns,
            settings.relevant_only,
            settings.summary_tokens,
            settings.recall,
            budget.ranking.block_domains,
        )
        system = [message for message in messages if message.role == "system"]
        self.current = Current(system, turn, question, budget, scorer, count)
        self.history = History(
            past, turn.opening[0] if turn.opening else None, question, rules, scorer, count, bool(self.current.slots)
        )
        self._budget = budget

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

    def plan(self, tokens: int) -> Plan:
        """The messages in `tokens`, which must hold the pinned parts."""
        current, history = self.current, self.history
        complexity = current.question.complexity
        volume = sum(slot.tokens for slot in current.slots) + history.tokens
        target = window.size(complexity, volume, tokens, self._budget.window)
        fixed = current.tokens_without_replies(current.messages)
        spare = tokens - history.pinned_tokens

        # What the user has just sent, in a message of its own before the question, is not yet history.
        unanswered = sum(m.tokens for turn in history.turns[-1:] if not turn.rounds for m in turn)
        reason = history.reason_to_leave(target.largest + unanswered)
        settled = len(current.to_leave(target)) == len(current.slots)
        if reason and settled and fixed + volume <= tokens:
            fit = current.fit(tokens - history.tokens, target)
        else:
            fit = current.fit(spare - self._history_reserve(spare, fixed, target, bool(reason)), target)
        left = spare - fit.edits.tokens(current.messages)
        if reason and history.tokens <= left + history.pinned_tokens:
            fit.edits.update(history.untouched(reason))
        elif history.turns:
            share = max(_LAST_EXCHANGE_TOKENS, target.tokens - int(fit.result_tokens * target.result_weight))
            share = min(share, target.largest) + unanswered
            # With fresh results at hand, the past is less likely to hold the answer.
            price = target.price * (10 if current.slots else 1)
            fit.edits.update(history.select(max(0, min(left, share)), price))
        return Plan(fit.edits, min(tokens, fixed + history.pinned_tokens + target.tokens), complexity, fit.sources)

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
            results = current.results([slot for slot in current.slots if slot not in current.to_leave(target)])
            if history.match > float(results.ranking.match.max(initial=0)) + 0.1:
                reserve = max(reserve, room // 2)  # the past speaks to the question better than the search did
        return min(reserve, room // 2)
