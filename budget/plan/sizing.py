"""Step 3 of `fit`: give each part its least size and its size by choice. All that is retrieved is ranked here."""

from ctxbudget.history.choice import History, Stay
from ctxbudget.history.edits import Edits
from ctxbudget.history.turns import Turn

from . import checkpoints, searches, writing
from .dividing import divide_with_history
from .labels import Sources
from .parts import ALL, Part, current_parts, earlier_part, least_of_pinned
from .record import Record
from .sizes import Past, Sizes
from .space import Space, history_before


def reason_to_leave(sources: Sources, space: Space) -> str:
    """Why a request that is within its limits needs no work, if that is so."""
    if sources.recaps:
        return "the conversation is to be summarised"
    turns = [(sources.turn, sources.system), *((turn, []) for turn in sources.past)]
    found = (search for turn, system in turns for search in searches.searches_in(turn, system, space).values())
    is_ours = any(message.note for message in sources.messages)
    return "already fitted" if is_ours and all(searches.reason_to_leave(search, space.kit) for search in found) else ""


def size(sources: Sources, space: Space) -> Sizes:
    parts, history = current_parts(sources.turn, sources.system, space), space.history
    # A small history goes whole unless the ceiling comes near, so until then it need not be ranked.
    is_safe = space.has_small_history and 2 * (history.tokens + sum(part.most for part in parts)) <= space.tokens
    past = Past(sources, space, history, {}) if is_safe else _past(sources, space, history)
    opening = _as_last_sent(past, space.tokens - parts[0].most)
    opening = opening or writing.write_with_history(past, [], divide_with_history(past, [], ALL))
    return Sizes(past, parts, _pinned(parts, sources, space), opening)


def _past(sources: Sources, space: Space, history: History) -> Past:
    return Past(sources, space, history, {stay: earlier_part(stay, history.question, space) for stay in history.stays})


def _pinned(parts: list[Part], sources: Sources, space: Space) -> dict[str, int]:
    prompts = parts[0]
    smallest = {
        text: small for share in prompts.shares for text, small in zip(share.texts, share.smallest, strict=True)
    }
    texts = [text for message in sources.system for text in message.texts if text in smallest]
    system = sum(m.tokens for m in sources.system) - sum(
        text.tokens - space.kit.count(smallest[text]) for text in texts
    )
    turns = (earlier_part(Stay(turn, "wanted", ""), turn.task, space) for turn in sources.past if turn.pinned)
    return {
        "system": system,
        "question": prompts.least - system,
        "calls and their results": sum(least_of_pinned(parts).values()) - prompts.least,
        "pinned history": sum(turn.least for turn in turns),
    }


def _as_last_sent(past: Past, tokens: int) -> Record | None:
    """The history as it was last chosen, with the turns since then. None if the question needs more of it."""
    sources, space, max_turns = past.sources, past.space, past.space.kit.budget.max_turns
    if space.has_small_history or not space.keeps_prefix:
        return None
    start, limit = checkpoints.across_turns(sources.past, space.prefix, max_turns, space.room // 2, space.caching)
    if (start, limit) == (len(sources.past), max_turns):
        return None
    record = Record(sources, Edits(space.kit.count))
    if start:
        asked = [*sources.past, sources.turn][start]
        then = _past(sources, space, history_before(asked, sources, limit, space.tokens, space.kit))
        record = writing.write_as_chosen(then, divide_with_history(then, [], ALL).room)
    record.keep(sources.past[start:], "as it was sent before, for the prompt cache")
    if start:
        writing.add_recalled(record, past, past.history.recalled(record.edits, ALL), is_pressed=False)
    needed = (stay for stay in past.history.stays if stay.held or stay.searches or stay.need == "last") if start else ()
    is_in_sight = all(m.index in record.edits.texts for stay in needed for m in Turn(0, stay.turn.opening, stay.rounds))
    return record if is_in_sight and record.edits.tokens(sources.messages) <= tokens else None
