"""Step 4 of `fit`: divide the tokens among the parts. No other code does."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import groupby

from ctxbudget.history import notes

from . import checkpoints
from .claims import Claim, claims
from .parts import ALL, Part, Room, least_of_pinned
from .sizes import Division, Past, Sizes


def divide(sizes: Sizes, tokens: int) -> Division:
    """`tokens` must hold the pinned parts.

    The earlier calls of the turn are replayed by their sizes. The last that had to be compacted is divided as it was
    then, and the rounds since get their size by choice, so that the cached prefix holds.
    """
    past, (prompts, *rounds) = sizes.past, sizes.parts
    first_call = sizes.opening.edits.tokens(past.sources.messages) + prompts.most
    if past.space.keeps_prefix:
        compaction = checkpoints.in_turn(first_call, prompts.least + sizes.pinned["pinned history"], rounds, tokens)
    else:
        compaction = (len(sizes.parts), tokens) if first_call + sum(part.most for part in rounds) > tokens else None
    division = divide_with_history(past, sizes.parts[: compaction[0]], compaction[1]) if compaction else Division({})
    appended = {holder: size for part in sizes.parts[division.compacted :] for holder, size in part.wants(ALL).items()}
    return replace(division, room=division.room | appended)


def divide_with_history(past: Past, parts: Sequence[Part], tokens: int) -> Division:
    """The history and these parts of the current turn in `tokens`."""
    space, history, given = past.space, past.history, least_of_pinned(parts)
    if space.has_small_history and 4 * history.tokens <= tokens - sum(given.values()):
        free = max(0, tokens - history.tokens - sum(given.values()))
        return Division(_allocate(claims(parts, {}, 0, 0, free), free, given), len(parts))
    tokens -= space.kit.count(notes.summary([], space.kit.hint).text) * (min(tokens, history.tokens) > space.small)
    given |= {part: part.least for part in past.parts.values() if part.pinned}
    free = max(0, tokens - sum(given.values()))
    for_summary, for_recall = history.needs(free) if parts else (0, 0)
    return Division(
        _allocate(claims(parts, past.parts, for_summary, for_recall, free), free, given), len(parts), tokens
    )


def _allocate(claims: Iterable[Claim], tokens: int, given: Room) -> Room:
    """The room of each holder, once `tokens` are added to what it was given.

    Within a rank, whole claims are served in their order, and the others then share what is left evenly.
    """
    room = dict(given)
    for _, tier in groupby(sorted(claims, key=lambda claim: claim.rank), key=lambda claim: claim.rank):
        shared: Room = {}
        for claim in tier:
            if claim.after is not None and claim.after not in room:
                continue
            sizes = {holder: max(size, room.get(holder, 0)) for holder, size in claim.wants.items()}
            if not claim.whole:
                shared |= sizes
            elif (cost := sum(size - room.get(holder, 0) for holder, size in sizes.items())) <= tokens:
                room |= sizes
                tokens -= cost
        lacks = {holder: size - room.get(holder, 0) for holder, size in shared.items() if size > room.get(holder, 0)}
        for served, holder in enumerate(sorted(lacks, key=lacks.__getitem__)):
            more = max(0, min(lacks[holder], tokens // (len(lacks) - served)))
            room[holder] = room.get(holder, 0) + more
            tokens -= more
    return room
