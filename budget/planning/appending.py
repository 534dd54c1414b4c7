"""Add new messages to what was sent before, leaving every byte of that as it was."""

from dataclasses import replace

from ctxbudget.history.turns import Message, Round, Turn

from . import window
from .current import Current
from .planner import Plan, Planner

_SLACK = 20  # tokens; joined texts can count a little more than their parts
_LATER_SEARCH = 0.6  # of the window, for each search of a turn after its first
_LATER_SEARCH_OF_ROOM = 0.18  # so that three of them fit between the low mark and the ceiling
_AS_BEFORE = "as it was sent before, for the prompt cache"


def append(sent: Plan, new: list[Message], planner: Planner, asks: bool, tokens: int) -> Plan | None:
    """None when the ceiling, the high mark or `max_turns` is in the way. `asks`: the new messages open a turn."""
    current, history, kit = planner.current, planner.history, planner.kit
    past = history.turns[: max(0, len(history.turns) - kit.budget.max_turns)]
    if asks and any(m.index in sent.edits.texts for turn in past if not turn.pinned for m in turn):
        return None
    fresh = {message.index for message in new}
    earlier = [slot for slot in current.slots if slot.message.index not in fresh]
    shown = {(source.message, source.number) for source in sent.sources if source.tokens_after}
    repeated = {(c.name, c.arguments) for message in new for c in message.calls}  # what was passed over then, is again
    steps = [message for message in new if message.role in ("assistant", "tool")]
    added = Current(
        [message for message in new if message.role == "system"],
        Turn(
            current.turn.number, [message for message in new if message.role == "user"], [Round(steps)] if steps else []
        ),
        current.question,
        kit,
        [
            document
            for slot in earlier
            for document in slot.material.documents
            if (slot.message.index, document.number) in shown
            or ((call := slot.text.call) and (call.name, call.arguments) in repeated)
        ],
    )
    volume = sum(slot.tokens for slot in added.slots)
    complexity = current.question.complexity
    full = target = window.size(complexity, volume + history.tokens, tokens, kit.budget.window)
    if earlier and not complexity.whole_text:
        target = replace(
            full, tokens=int(min(_LATER_SEARCH * full.tokens, _LATER_SEARCH_OF_ROOM * planner.room(tokens)))
        )
        spent = sent.edits.tokens({slot.message.index: slot.message for slot in earlier}.values())
        if added.slots and spent + min(volume, target.tokens) > window.high_mark(full):
            return None
    left = tokens - sent.edits.tokens(planner.messages) - sum(message.note_tokens for message in new) - _SLACK
    # A new question needs room for its own search, or for what it may recall.
    hidden = asks and sent.edits.changes(m for m in history.messages if m.index not in fresh)
    wanted = full.tokens if hidden else min(volume, target.tokens)
    if added.tokens_without_material(added.messages) + wanted > left:
        return None

    fit = added.fit(left, target)
    plan = Plan(sent.edits.copy(), planner.window_tokens(full, tokens), complexity, [*sent.sources, *fit.sources])
    plan.warnings = (*(() if asks else sent.warnings), *fit.warnings)
    if asks:
        plan.edits.decisions = [
            replace(d, reason=_AS_BEFORE) if d.action == "kept" else d for d in plan.edits.decisions
        ]
    plan.edits.update(fit.edits)
    plan.edits.notes |= {message.index: message.note for message in new if message.note}
    if hidden:
        history.add_recalled(plan.edits, full.tokens - fit.result_tokens, planner.recall_price(full))
    return planner.signed(plan)
