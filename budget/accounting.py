"""Add a plan up into a report."""

from dataclasses import replace
from statistics import fmean

from ctxbudget.history.edits import Edits

from . import window
from .counting.limits import Ceiling
from .counting.prices import Tariff, Usage
from .plan.plan import Plan
from .plan.planner import Planner
from .report import Part, Report
from .wire import Conversation


def report_of(
    model: str,
    tariff: Tariff,
    conversation: Conversation,
    ceiling: Ceiling,
    planner: Planner,
    plan: Plan,
    tokens: int,
    warnings: list[str],
) -> Report:
    kit, task = planner.kit, planner.turn.task
    helper_tokens, helper_usd = kit.helper_spend(tariff)
    parts = _parts(conversation, planner, plan.edits, tokens)
    searches = list(dict.fromkeys(planner.current.searches.values()))
    room = kit.budget.window.tokens or parts["results"].tokens_after
    shares = [plan.kept.get(search, float(search.messages[0].index in plan.edits.texts)) for search in searches]
    expected = round(fmean(shares), 3) if shares else None
    if expected is not None and plan.is_pressed:
        warnings = warnings + window.shortfall(expected, kit.budget)
    return Report(
        model=model,
        tokens_before=conversation.tokens,
        tokens_after=tokens,
        ceiling=ceiling.tokens,
        output_reserve=ceiling.output_reserve,
        window=min(ceiling.tokens, tokens - parts["results"].tokens_after + room),
        complexity=window.complexity(task),
        complexity_reasons=(task.kind,),
        ranker=plan.ranker or kit.scorer.name,
        parts=parts,
        decisions=sorted(plan.edits.decisions, key=lambda decision: decision.first),
        sources=plan.sources,
        warnings=list(dict.fromkeys([*warnings, *plan.warnings, *kit.warnings])),
        shadow=kit.budget.shadow,
        usd_before=tariff.usd(Usage(conversation.tokens)),
        usd_after=tariff.usd(Usage(tokens)),
        helper_tokens=helper_tokens,
        helper_usd=helper_usd,
        kind=task.kind,
        expected_kept=expected,
    )


def _parts(conversation: Conversation, planner: Planner, edits: Edits, tokens_after: int) -> dict[str, Part]:
    """Each column sums to the request's total: results embedded in a message count as results, and notes as history."""
    bare = replace(edits, notes={})
    system, question = (
        sum(
            m.tokens - m.note_tokens - sum(t.tokens - edits.count(t.own_words()) for t in m.texts if t.materials)
            for m in messages
        )
        for messages in (planner.system, planner.turn.opening)
    )
    calls = [message for message in planner.turn if message.role == "assistant"]
    history = edits.tokens(planner.messages) - bare.tokens([*planner.system, *planner.turn])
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
