"""Keep the prompt cache warm, without remembering any conversation.

A request holds every earlier call of its conversation as a prefix. Adding up their sizes shows at which of them the
request was last compacted. That call is planned again, and all that came after it is appended.
"""

from collections.abc import Sequence

from ctxbudget.history.choice import SMALL, USUAL_TURNS
from ctxbudget.history.turns import Turn

from ..counting.prices import Caching
from .claims import LEAST_SEARCH
from .parts import Part

_LOW_MARK = 0.55  # a compaction fills only this share of the free room, so that later rounds can be appended
# Tokens kept for the ids and best lines of older rounds, even if the next compaction then comes sooner.
_LEAST_OLDER = 1200
_SUMMARY_OF_ANSWERS = 250  # tokens


def in_turn(start: int, least: int, rounds: Sequence[Part], tokens: int) -> tuple[int, int] | None:
    """Find the last call of this turn that had to be compacted.

    Returns how many parts it held, counting the prompts as one, and the size that it was compacted to. None if no call
    passed `tokens`. `start` is the size of the turn's first call with no ceiling, and `least` the smallest that it can
    be made.
    """
    last, size = (1, tokens) if start > tokens else None, min(start, tokens)
    floors = 0
    for held, part in enumerate(rounds, 2):
        if (size := size + part.most) > tokens:
            kept = min(tokens, least + part.most)
            older = max(int(_LOW_MARK * (tokens - kept)), min(_LEAST_OLDER, tokens - kept - part.most))
            # Keep a minimal excerpt of every older search, as long as all of them fit.
            older = max(older, floors * (floors <= tokens - kept))
            size = tokens if held == 2 or not part.shares else kept + older
            last = held, size
        least += part.least * part.pinned
        floors += sum(part.wants(search=LEAST_SEARCH).values()) if part.size_of("search") else 0
    return last


def across_turns(
    past: Sequence[Turn], fixed: int, max_turns: int | None, most: int, caching: Caching
) -> tuple[int, int | None]:
    """How many turns there were when the history was last chosen, and how many it could then keep.

    It is chosen again when that is cheaper than the cached prefix, or when a search, `max_turns` or `most` tokens call
    for it.
    """
    start, limit = 0, max_turns
    size = total = own_words = outputs = turns = 0
    for number, turn in enumerate(past, 1):
        exact = sum(message.tokens for message in turn if message.role == "tool" and not message.has_material)
        # Exact output that is taken out is likely to be read again, at the full price.
        fresh = min(size, min(SMALL, own_words + _SUMMARY_OF_ANSWERS) + outputs)
        is_cached = caching.read < 1 and fixed + size >= caching.min_tokens
        total, turns = total + turn.tokens, turns + 1
        is_dearer = not is_cached or (size + turn.tokens) * caching.read > (fresh + turn.tokens) * caching.write
        # A long chat is likely to go on, so a new choice may pay for itself over the next calls.
        saved_later = (1 + number // 3) * (size - fresh) * caching.read
        is_dearer |= turns > USUAL_TURNS and saved_later > fresh * (caching.write - caching.read)
        is_over_cap = max_turns is not None and turns > max_turns
        if is_over_cap or (total > SMALL and (turn.searches or is_dearer or size + turn.tokens > most)):
            start, limit = number, max_turns
            # Past `max_turns`, half of the turns go at once, so that the next few can be appended to a cached prefix.
            if max_turns is not None and is_cached and not turn.searches and number > max_turns:
                limit = (max_turns + 1) // 2
            size, outputs = min(fresh, 2 * SMALL), min(outputs, SMALL)
            turns = min(number, USUAL_TURNS // 2 if limit is None else limit)
        size += exact + sum(m.tokens for m in turn if m.role != "tool" and not m.has_material)
        own_words += sum(message.tokens for message in turn.opening if not message.has_material)
        outputs += exact
    return start, limit
