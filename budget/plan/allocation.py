"""The one place where tokens are divided."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby

Room = dict[Hashable, int]


@dataclass(frozen=True)
class Claim:
    rank: int  # the lower is served first
    wants: Mapping[Hashable, int]  # the size that each holder is to be brought up to
    whole: bool = False  # all of it or nothing
    after: Hashable = None  # the claim is skipped unless this holder has already been given room


def allocate(claims: Iterable[Claim], tokens: int, given: Room) -> Room:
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
