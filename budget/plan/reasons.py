"""Put into the record why each message was kept, cut or left out."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from ctxbudget.history.choice import History
from ctxbudget.history.edits import Action
from ctxbudget.history.turns import Message, Turn

from .parts import Part
from .record import Record
from .searches import Excerpts

_KEPT = {
    "system": "the system prompt",
    "user": "the current question",
    "assistant": "a step in the current turn",
    "tool": "exact output, not search results or a page",
}


def explain_earlier(record: Record, history: History) -> None:
    edits, stays = replace(record.edits, notes={}), {stay.turn: stay for stay in history.stays}

    def fate(turn: Turn) -> tuple[Action, str, int]:
        if not any(message.index in edits.texts for message in turn):
            if turn.number <= len(history.turns) - history.most_turns and turn not in stays:
                return "evicted", f"older than the newest {history.most_turns} turns", 0
            why = "the ceiling leaves no room for it" if turn in stays else "not relevant enough to the question"
            return "summarised", why, turn.number
        searched = "; its search results are left to recall" * bool(turn.searches and not stays[turn].searches)
        return "shortened" if edits.changes(turn) else "kept", stays[turn].reason + searched, turn.number

    for (action, reason, _), turns in groupby(history.turns, fate):
        edits.explain([message for turn in turns for message in turn], action, reason)
    for kind, lost in Counter(
        a.kind for m in history.messages if m.index not in edits.texts for a in m.attachments
    ).items():
        record.warnings.append(f"of the earlier turns, {lost} {kind}{'s' * (lost > 1)} did not go")
    for stay in stays.values():
        words = [message for message in stay.turn if message.role != "tool" and not message.calls]
        is_cut = any(m.index not in edits.texts or any(text in record.forced for text in m.texts) for m in words)
        if stay.held and is_cut and not history.recaps:
            record.warnings.append(f"turn {stay.turn.number} should go whole ({stay.reason}), but passes the ceiling")


def explain_current(record: Record, parts: Sequence[Part]) -> None:
    edits = replace(record.edits, notes={})
    for part in parts:
        if part.messages and part.messages[0].index not in edits.texts:
            edits.explain(part.messages, "dropped", "an earlier round that the ceiling leaves no room for")
            continue
        earned = {text: share.search[1] for share in part.shares if share.search for text in share.texts}
        for message in part.messages:
            edits.explain(
                [message], *_fate(record, message, [earned[text] for text in message.texts if text in earned])
            )


def _fate(record: Record, message: Message, searches: list[Excerpts]) -> tuple[Action, str]:
    forced = {record.forced[text] for text in message.texts if text in record.forced}
    if "search" in forced or any(not search.reason_to_leave for search in searches):
        materials = [material for text in message.texts for material in text.materials]
        what = "a page" if materials[0].form in ("page", "html") else f"{sum(m.total for m in materials)} results"
        return "compressed", f"{what}, ranked against the question"
    if "pasted" in forced:
        record.warnings.append(f"the text in message {message.index} passes the ceiling, so only excerpts were sent")
        return "cut", "pasted text that is too large for the ceiling"
    if forced:
        return "cut", "exact output that is too large for the ceiling"
    locked = next((text.locked for text in message.texts if text.locked), "")
    return "kept", locked or (searches[0].reason_to_leave if searches else _KEPT[message.role])
