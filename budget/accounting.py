"""Add a plan up into a report."""

from dataclasses import replace

from ctxbudget.history.edits import Edits

from .counting import prices
from .counting.limits import Ceiling
from .counting.prices import Usage
from .planning.kit import Kit
from .planning.planner import Plan, Planner
from .report import Part, Report
from .settings import PriceSettings
from .wire import Conversation


def report_of(
    model: str,
    conversation: Conversation,
    ceiling: Ceiling,
    planner: Planner,
    plan: Plan,
    tokens: int,
    warnings: list[str],
) -> Report:
    kit = planner.kit
    helper_tokens, helper_usd = helper_spend(model, kit)
    return Report(
        model=model,
        tokens_before=conversation.tokens,
        tokens_after=tokens,
        ceiling=ceiling.tokens,
        output_reserve=ceiling.output_reserve,
        window=plan.window + conversation.base_tokens + conversation.tool_tokens,
        complexity=plan.complexity.level,
        complexity_reasons=plan.complexity.reasons,
        ranker=plan.ranker or kit.scorer.name,
        parts=_parts(conversation, planner, plan.edits, tokens),
        decisions=sorted(plan.edits.decisions, key=lambda decision: decision.first),
        sources=plan.sources,
        warnings=[*warnings, *plan.warnings],
        shadow=kit.budget.shadow,
        usd_before=prices.usd(model, Usage(conversation.tokens), kit.budget.prices),
        usd_after=prices.usd(model, Usage(tokens), kit.budget.prices),
        helper_tokens=helper_tokens,
        helper_usd=helper_usd,
    )


def helper_spend(model: str, kit: Kit) -> tuple[int, float]:
    """Tokens and dollars. A helper that is not listed is priced like the main model, rather than as free."""
    usage, helper = kit.helper.asker.usage if kit.helper else Usage(), kit.budget.helper
    listed = prices.usd(helper.model, usage, PriceSettings()) if helper else 0.0
    return usage.tokens, (prices.usd(model, usage, kit.budget.prices) or 0.0) if listed is None else listed


def _parts(conversation: Conversation, planner: Planner, edits: Edits, tokens_after: int) -> dict[str, Part]:
    """Each column sums to the request's total: results embedded in a message count as results, and notes as history."""
    current = planner.current
    bare = replace(edits, notes={})
    system, question = (
        current.tokens_without_material(messages) for messages in (current.system, current.turn.opening)
    )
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
