"""Keep the prompt cache warm, without remembering any conversation.

A request holds every earlier call of its conversation as a prefix. Adding up their sizes shows at which of them the
request was last compacted. That call is planned again, and all that came after it is appended.
"""

from collections.abc import Sequence

from ctxbudget.history.choice import SMALL
from ctxbudget.history.turns import Turn

from ..counting.prices import Caching
from .claims import LEAST_SEARCH
from .shares import Unit

LEAST_ROOM = 1500  # tokens; with less, each call needs all of it for its own question
_LOW_MARK = 0.55  # of the room, so that the rounds after a compaction can be appended
_LEAST_OLDER = 1200  # tokens; the ids and best lines of the older rounds count for more than a long batch
_SUMMARY_OF_ANSWERS = 250  # tokens


def in_turn(start: int, least: int, rounds: Sequence[Unit], tokens: int) -> tuple[int, int] | None:
    """How many units the last compaction held, the prompts among them, and the tokens that it left.

    `start` is the size of the turn's first call by choice, and `least` the size that it cannot go under.
    """
    last, size = (1, tokens) if start > tokens else None, min(start, tokens)
    floors = 0
    for held, unit in enumerate(rounds, 2):
        if (size := size + unit.most) > tokens:
            kept = min(tokens, least + unit.most)
            older = max(int(_LOW_MARK * (tokens - kept)), min(_LEAST_OLDER, tokens - kept - unit.most))
            older = max(older, floors * (floors <= tokens - kept))  # no search goes while the ceiling has room for it
            size = tokens if held == 2 or not unit.shares else kept + older
            last = held, size
        least += unit.least * unit.pinned
        floors += sum(unit.wants(search=LEAST_SEARCH).values()) if unit.size_of("search") else 0
    return last


def across_turns(past: Sequence[Turn], fixed: int, max_turns: int, most: int, caching: Caching) -> tuple[int, int]:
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
        if turns > max_turns or (total > SMALL and (turn.searches or is_dearer or size + turn.tokens > most)):
            # Past `max_turns`, a batch goes at once and the turns that follow take its place.
            in_batch = is_cached and not turn.searches and number > max_turns
            start, limit = number, (max_turns + 1) // 2 if in_batch else max_turns
            size, outputs, turns = min(fresh, 2 * SMALL), min(outputs, SMALL), min(number, limit)
        size += exact + sum(m.tokens for m in turn if m.role != "tool" and not m.has_material)
        own_words += sum(message.tokens for message in turn.opening if not message.has_material)
        outputs += exact
    return start, limit
