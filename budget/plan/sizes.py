"""What sizing hands to dividing, and what dividing hands to writing."""

from dataclasses import dataclass

from ctxbudget.history.choice import History, Stay

from .labels import Sources
from .parts import Part, Room
from .record import Record
from .space import Space


@dataclass(frozen=True)
class Past:
    """The history as one question sees it."""

    sources: Sources
    space: Space
    history: History
    parts: dict[Stay, Part]  # of the earlier turns that stay, the most needed first


@dataclass(frozen=True)
class Sizes:
    past: Past
    parts: list[Part]  # of the current turn: the prompts, and then each round
    pinned: dict[str, int]  # the tokens that cannot be cut, by what holds them
    # The history at its size by choice. It is settled at the turn's first call, so that later calls can be appended.
    opening: Record


@dataclass(frozen=True)
class Division:
    room: Room  # a part that has none is not sent
    # How many parts of the current turn were compacted together with the history. With none, the opening stands.
    compacted: int = 0
    tokens: int | None = None  # for those parts and the history with its notes; None if a small history goes whole
