"""The order in which the parts of a request get tokens when they do not all fit under the ceiling."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from ctxbudget.history.choice import Stay

from .parts import ALL, Part, Room, newest

SUMMARY, RECALL = "summary", "recall"
LEAST_SEARCH = 110  # tokens: a frame, a header and a sentence or two


class Rank(IntEnum):
    LAST_EXCHANGE = auto()
    BASICS = auto()  # enough of the newest results, the last exchange and the user's words to make sense
    ROUNDS = auto()  # a place for each earlier round, with its best lines or its ids
    EVIDENCE = auto()  # an even share for every search, and for a document or draft being worked on
    RECALLED = auto()
    OWN_WORDS = auto()
    WHOLE_OUTPUTS = auto()  # newest first
    ANSWERS = auto()
    TURNS = auto()


@dataclass(frozen=True)
class Claim:
    rank: Rank  # the lower is served first
    wants: Room  # the size that each holder is to be brought up to
    whole: bool = False  # all of it or nothing
    after: Hashable = None  # the claim is skipped unless this holder has already been given room


def claims(current: Sequence[Part], earlier: dict[Stay, Part], summary: int, recall: int, room: int) -> Iterator[Claim]:
    """All the claims on `room`, which is the tokens that the pinned parts leave.

    `current` are the parts of the current turn, and `earlier` those of the earlier turns that stay.
    `summary` and `recall` are the tokens that the two notes want.
    """
    new = newest(current)
    rounds: list[tuple[Part, Part | None]] = [(part, None) for part in current[::-1] if part not in new]
    rounds += [(round_, turn) for turn in earlier.values() for round_ in turn.rounds[::-1]]
    all_output, has_search = sum(part.size_of("output") for part in new), any(part.size_of("search") for part in new)
    for part in new:
        # The newest output comes first if it fits. If it must be cut anyway, it takes only half of the room here.
        output = ALL if all_output <= 0.8 * room else room // 2
        yield Claim(Rank.BASICS, part.wants(ALL, output=output, search=min(400, room // min(10, 1 + 3 * len(rounds)))))
        yield Claim(Rank.EVIDENCE, part.wants(ALL))
    yield Claim(
        Rank.BASICS,
        {SUMMARY: min(summary, room // (6 if recall else 4 if has_search else 2))},
    )
    yield Claim(Rank.RECALLED, {RECALL: recall})
    yield Claim(Rank.OWN_WORDS, {SUMMARY: summary})
    for stay, part in earlier.items():
        if stay.need == "last":
            yield Claim(Rank.LAST_EXCHANGE if 2 * part.least <= room else Rank.OWN_WORDS, part.wants(), whole=True)
            yield Claim(Rank.BASICS, part.wants(min(150, max(40, room // 8))), after=part)
        elif stay.held or stay.searches:
            yield Claim(Rank.ROUNDS, part.wants(60), whole=True)
        else:
            yield Claim(Rank.TURNS, part.wants(ALL), whole=True)
            yield from (Claim(Rank.TURNS, round_.wants(ALL), whole=True, after=part) for round_ in part.rounds[::-1])
        yield Claim(Rank.EVIDENCE, part.wants(ALL if stay.held else 0, search=ALL), after=part)
        yield Claim(Rank.ANSWERS, part.wants(ALL), after=part)
    yield from _of_rounds(rounds, room)


def _of_rounds(rounds: Sequence[tuple[Part, Part | None]], room: int) -> Iterator[Claim]:
    """The claims of the older rounds.

    `rounds` is newest first, each with its earlier turn, or None in the current one.
    """
    recent = 0
    for part, turn in rounds:
        if part.size_of("output") and (recent := recent + part.most) <= room // 3:
            yield Claim(Rank.ROUNDS, part.wants(ALL, search=0), whole=True, after=turn)

    def merit(place: int) -> float:
        matches = [share.search[1].match for share in rounds[place][0].shares if share.search]
        return max(matches, default=0.5) + 0.1 / (1 + place)

    for part, turn in (rounds[place] for place in sorted(range(len(rounds)), key=merit, reverse=True)):
        # An earlier turn's tool output needs no place here, since the summary holds its ids.
        if turn is None or part.size_of("search"):
            yield Claim(
                Rank.ROUNDS, part.wants(30, search=min(LEAST_SEARCH, room // 4)), whole=not part.pinned, after=turn
            )
            yield Claim(Rank.EVIDENCE, part.wants(400, search=ALL), after=part)
    for part, turn in rounds:
        yield Claim(Rank.WHOLE_OUTPUTS, part.wants(ALL), whole=True, after=turn)
