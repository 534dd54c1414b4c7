"""`fit` and `count`: read the request, plan, write it back, and count again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.compressors.ranking import Scorer, Weights
from ctxbudget.history.edits import Edits

from .counting import limits
from .counting.meter import Meter
from .errors import BudgetError, CannotFit, InvalidRequest
from .planning.planner import Plan, Planner
from .planning.reading import annotate
from .report import Part, Report
from .settings import Budget
from .wire import CONTROL_KEY, Conversation, plain, wire_for

_DEFAULT = Budget()


@dataclass(frozen=True)
class Fitted:
    request: dict[str, Any]
    report: Report


def count(request: Mapping[str, Any], budget: Budget | None = None, *, api: str | None = None) -> int:
    """The input tokens that the provider would bill for `request`."""
    return Job(request, budget or _DEFAULT, api).conversation.tokens


def fit(request: Mapping[str, Any], budget: Budget | None = None, *, api: str | None = None) -> Fitted:
    """The smallest request that still answers the question in `request`, which is itself never changed."""
    return Job(request, budget or _DEFAULT, api).run()


def scorer_for(budget: Budget, download: bool = True) -> Scorer:
    ranking = budget.ranking
    weights = Weights(ranking.relevance, ranking.freshness, ranking.quality)
    return Scorer(
        budget.ranker, ranking.vectors, weights, ranking.prefer_domains, download, ranking.model, ranking.time_limit_s
    )


class Job:
    """One request on its way through."""

    def __init__(self, request: Mapping[str, Any], budget: Budget, api: str | None, download: bool = True) -> None:
        if not isinstance(request, Mapping):
            raise InvalidRequest(
                f"the request must be an object with a model and messages, not {type(request).__name__}"
            )
        if not isinstance(budget, Budget):
            raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
        self.request: dict[str, Any] = plain(request)
        control = self.request.pop(CONTROL_KEY, None)
        if not isinstance(control, dict | bool | None):
            raise InvalidRequest(f"{CONTROL_KEY} must be false, or an object of Budget settings")
        self.bypassed = control is False
        self.budget = budget.replace(**control) if isinstance(control, dict) else budget
        self.model = self.request.get("model") or ""
        if not isinstance(self.model, str):
            raise InvalidRequest("model must be a string")
        self.wire = wire_for(self.request, api)
        self.meter = Meter(self.model, self.budget.model.tokenizer)
        self.conversation = self.wire.read(self.request, self.meter)
        for item in self.request[self.wire.key]:
            if isinstance(item, dict):
                item.pop(CONTROL_KEY, None)
        self._scorer = scorer_for(self.budget, download)

    def run(self) -> Fitted:
        conversation, budget = self.conversation, self.budget
        ceiling = limits.ceiling(self.model, conversation.output_tokens, budget, self.meter.family.margin)
        warnings = [ceiling.warning] if ceiling.warning else []
        annotate(conversation.messages, budget.results, self.meter.text)
        planner = Planner(conversation.messages, budget, self._scorer, self.meter.text)
        try:
            if self.bypassed:
                request, plan, tokens = self._untouched(planner, ceiling.tokens, "bypassed for this call")
            else:
                request, plan, tokens = self._fit(planner, ceiling.tokens)
        except CannotFit as error:
            if not budget.shadow:
                raise
            warnings.append(f"outside shadow mode this would raise CannotFit: {error}")
            request, plan, tokens = self._untouched(planner, ceiling.tokens, "cannot be fitted")
        if self.meter.estimated:
            warnings.append(f"tokens are estimated for: {', '.join(sorted(self.meter.estimated))}")
        report = Report(
            self.model,
            conversation.tokens,
            tokens,
            ceiling.tokens,
            ceiling.output_reserve,
            plan.window + conversation.base_tokens + conversation.tool_tokens,
            plan.complexity.level,
            plan.complexity.reasons,
            self._scorer.name,
            _parts(conversation, planner, plan.edits, tokens),
            sorted(plan.edits.decisions, key=lambda decision: decision.first),
            plan.sources,
            warnings + self._scorer.warnings,
            budget.shadow,
        )
        return Fitted(self.request if budget.shadow else request, report)

    def _fit(self, planner: Planner, ceiling: int) -> tuple[dict[str, Any], Plan, int]:
        conversation = self.conversation
        fixed = conversation.base_tokens + conversation.tool_tokens
        parts = {"tools": conversation.tool_tokens, **planner.pinned_parts, "framing": conversation.base_tokens}
        pinned = sum(parts.values())
        could_stay = conversation.tokens <= ceiling and not conversation.orphans and not planner.history.too_many_turns
        # Joined text can count a little more than its parts did, so a plan may need a second try with less.
        allowed, tokens = ceiling, pinned
        while allowed >= pinned:
            plan = planner.plan(allowed - fixed)
            plan.edits.explain(conversation.orphans, "dropped", "a tool result without its call, which is refused")
            self._keep_needed_word(planner, plan.edits)
            request = self.wire.write(self.request, conversation, plan.edits)
            if request == self.request and conversation.tokens <= ceiling:
                return self.request, plan, conversation.tokens
            tokens = self.wire.read(request, self.meter).tokens
            if could_stay and tokens >= conversation.tokens and not self.budget.ranking.block_domains:
                break
            if tokens <= ceiling:
                return request, plan, tokens
            if allowed == pinned:
                break
            allowed = max(pinned, allowed - (tokens - ceiling) - (ceiling - allowed))
        if could_stay:
            return self._untouched(planner, ceiling, "compressing would not make the request smaller")
        raise CannotFit(max(tokens, pinned), ceiling, parts)

    def _keep_needed_word(self, planner: Planner, edits: Edits) -> None:
        """JSON mode is refused unless the word is in the messages, and it may have been in a turn that went."""
        word, asker = self.conversation.needs_word, planner.history.asker
        if word and asker:
            had = any(word in text.text.lower() for message in self.conversation.messages for text in message.texts)
            has = any(word in text.lower() for texts in [*edits.texts.values(), edits.notes.values()] for text in texts)
            if had and not has:
                edits.notes[asker.index] = edits.notes.get(asker.index, "") + f"(Reply in {word.upper()}.)\n"

    def _untouched(self, planner: Planner, ceiling: int, reason: str) -> tuple[dict[str, Any], Plan, int]:
        conversation = self.conversation
        edits = Edits(self.meter.text)
        edits.keep(conversation.messages + conversation.orphans, with_notes=True)
        edits.explain(conversation.messages, "kept", reason)
        window = ceiling - conversation.base_tokens - conversation.tool_tokens
        return self.request, Plan(edits, window, planner.current.question.complexity), conversation.tokens


def _parts(conversation: Conversation, planner: Planner, edits: Edits, tokens_after: int) -> dict[str, Part]:
    """Each column sums to the request's total: results embedded in a message count as results, and notes as history."""
    current = planner.current
    bare = replace(edits, notes={})
    system, question = (current.tokens_without_replies(messages) for messages in (current.system, current.turn.opening))
    calls = [message for message in current.turn if message.role == "assistant"]
    history = edits.tokens(planner.history.messages + current.messages) - bare.tokens(current.messages)
    parts = {
        "system": Part(system, system),
        "tools": Part(conversation.tool_tokens, conversation.tool_tokens),
        "history": Part(planner.history.tokens, history),
        "question": Part(question + conversation.base_tokens, question + conversation.base_tokens),
        "calls": Part(sum(message.tokens for message in calls), bare.tokens(calls)),
    }
    before = conversation.tokens - sum(part.tokens_before for part in parts.values())
    after = tokens_after - sum(part.tokens_after for part in parts.values())
    if not before:  # a note and the text after it may count a token more or less together than apart
        parts["history"], after = Part(planner.history.tokens, history + after), 0
    return {**parts, "results": Part(before, after)}
