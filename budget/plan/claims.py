"""The order in which the parts of a request get tokens when they do not all fit under the ceiling."""

from collections.abc import Iterator, Sequence
from enum import IntEnum, auto

from ctxbudget.history.choice import Stay

from .allocation import Claim
from .searches import Search
from .shares import ALL, Unit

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


def claims(
    newest: Sequence[Unit], older: Sequence[Unit], earlier: dict[Stay, Unit], summary: int, recall: int, room: int
) -> Iterator[Claim]:
    """All the claims on `room`, which is the tokens that the pinned parts leave.

    `newest` and `older` are the units of the current turn, and `earlier` those of the earlier turns that stay.
    `summary` and `recall` are the tokens that the two notes want.
    """
    rounds = [(unit, None) for unit in older[::-1]] + [
        (part, unit) for unit in earlier.values() for part in unit.parts[::-1]
    ]
    for unit in newest:
        # The newest output comes first if it fits. If it must be cut anyway, it takes only half of the room here.
        output = ALL if sum(own.size_of("output") for own in newest) <= 0.8 * room else room // 2
        yield Claim(Rank.BASICS, unit.wants(ALL, output=output, search=min(400, room // min(10, 1 + 3 * len(rounds)))))
        yield Claim(Rank.EVIDENCE, unit.wants(ALL))
    yield Claim(
        Rank.BASICS,
        {SUMMARY: min(summary, room // (6 if recall else 4 if any(own.size_of("search") for own in newest) else 2))},
    )
    yield Claim(Rank.RECALLED, {RECALL: recall})
    yield Claim(Rank.OWN_WORDS, {SUMMARY: summary})
    for stay, unit in earlier.items():
        if stay.need == "last":
            yield Claim(Rank.LAST_EXCHANGE if 2 * unit.least <= room else Rank.OWN_WORDS, unit.wants(), whole=True)
            yield Claim(Rank.BASICS, unit.wants(min(150, max(40, room // 8))), after=unit)
        elif stay.held or stay.searches:
            yield Claim(Rank.ROUNDS, unit.wants(60), whole=True)
        else:
            yield Claim(Rank.TURNS, unit.wants(ALL), whole=True)
            yield from (Claim(Rank.TURNS, part.wants(ALL), whole=True, after=unit) for part in unit.parts[::-1])
        yield Claim(Rank.EVIDENCE, unit.wants(ALL if stay.held else 0, search=ALL), after=unit)
        yield Claim(Rank.ANSWERS, unit.wants(ALL), after=unit)
    yield from _of_rounds(rounds, room)


def _of_rounds(rounds: Sequence[tuple[Unit, Unit | None]], room: int) -> Iterator[Claim]:
    """The claims of the older rounds.

    `rounds` is newest first, each with its earlier turn, or None in the current one.
    """
    recent = 0
    for unit, turn in rounds:
        if unit.size_of("output") and (recent := recent + unit.most) <= room // 3:
            yield Claim(Rank.ROUNDS, unit.wants(ALL, search=0), whole=True, after=turn)

    def merit(place: int) -> float:
        matches = [share.earned.match for share in rounds[place][0].shares if isinstance(share, Search)]
        return max(matches, default=0.5) + 0.1 / (1 + place)

    for unit, turn in (rounds[place] for place in sorted(range(len(rounds)), key=merit, reverse=True)):
        # An earlier turn's tool output needs no place here, since the summary holds its ids.
        if turn is None or unit.size_of("search"):
            yield Claim(
                Rank.ROUNDS, unit.wants(30, search=min(LEAST_SEARCH, room // 4)), whole=not unit.pinned, after=turn
            )
            yield Claim(Rank.EVIDENCE, unit.wants(400, search=ALL), after=unit)
    for unit, turn in rounds:
        yield Claim(Rank.WHOLE_OUTPUTS, unit.wants(ALL), whole=True, after=turn)
