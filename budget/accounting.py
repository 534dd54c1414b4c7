"""Add a record up into a report."""

from dataclasses import replace
from statistics import fmean

from . import window
from .counting.prices import Usage
from .plan.record import Record
from .reading import Reading
from .report import Report, SourceReport, Tokens
from .wire import Conversation


def report_of(reading: Reading, record: Record, tokens: int, warnings: list[str]) -> Report:
    """`tokens` are those of the request that is sent."""
    conversation, target, kit, ceiling = (
        reading.conversation,
        reading.target,
        reading.target.kit,
        reading.target.ceiling,
    )
    given = (reading.bare or reading).conversation  # our tool counts as sent, and not as given
    helper_tokens, helper_usd = kit.helper_spend(target.tariff)
    parts = _parts(conversation, record, tokens)
    parts["tools"] = Tokens(given.tool_tokens, conversation.tool_tokens)
    room = kit.budget.window.tokens or parts["results"].tokens_after
    expected = round(fmean(record.expected), 3) if record.expected else None
    estimated = ", ".join(sorted(target.meter.estimated))
    general = [ceiling.warning, estimated and f"tokens are estimated for: {estimated}"]
    shortfall = window.shortfall(expected, kit.budget) if expected is not None and record.is_pressed else []
    rankers = [excerpts.ranker for excerpts in record.excerpts.values() if excerpts.ranker]
    return Report(
        model=target.model,
        tokens_before=given.tokens,
        tokens_after=tokens,
        ceiling=ceiling.tokens,
        output_reserve=ceiling.output_reserve,
        window=min(ceiling.tokens, tokens - parts["results"].tokens_after + room),
        ranker=rankers[-1] if rankers else kit.scorer.name,
        parts=parts,
        decisions=sorted(record.edits.decisions, key=lambda decision: decision.first),
        sources=[*map(SourceReport.of, record.results)],
        warnings=list(dict.fromkeys(filter(None, [*general, *shortfall, *record.warnings, *kit.warnings, *warnings]))),
        shadow=kit.budget.shadow,
        usd_before=target.tariff.usd(Usage(given.tokens)),
        usd_after=target.tariff.usd(Usage(tokens)),
        helper_tokens=helper_tokens,
        helper_usd=helper_usd,
        kind=record.sources.turn.task.kind,
        expected_kept=expected,
    )


def _parts(conversation: Conversation, record: Record, tokens_after: int) -> dict[str, Tokens]:
    """Each column sums to the request's total: results embedded in a message count as results, and notes as history."""
    sources, edits = record.sources, record.edits
    past = sum(turn.tokens for turn in sources.past) + sum(m.note_tokens for m in sources.turn.opening[:1])
    bare = replace(edits, notes={})
    system, question = (
        sum(
            m.tokens - m.note_tokens - sum(t.tokens - edits.count(t.own_words()) for t in m.texts if t.materials)
            for m in messages
        )
        for messages in (sources.system, sources.turn.opening)
    )
    calls = [message for message in sources.turn if message.role == "assistant"]
    history = edits.tokens(sources.messages) - bare.tokens([*sources.system, *sources.turn])
    parts = {
        "system": Tokens(system, system),
        "tools": Tokens(conversation.tool_tokens, conversation.tool_tokens),
        "history": Tokens(past, history),
        "question": Tokens(question + conversation.base_tokens, question + conversation.base_tokens),
        "calls": Tokens(sum(message.tokens for message in calls), bare.tokens(calls)),
    }
    before = conversation.tokens - sum(part.tokens_before for part in parts.values())
    after = tokens_after - sum(part.tokens_after for part in parts.values())
    if not before:  # a note and the text after it may count a token more or less together than apart
        parts["history"], after = Tokens(past, history + after), 0
    return {**parts, "results": Tokens(before, after)}
