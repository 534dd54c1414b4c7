"""The map of what a cut leaves out of one reply: parts of lists, whole results, and sections."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, zip_longest
from typing import NamedTuple

import numpy as np

from .blocks import LIST_ITEM, Block, Kind
from .ranking import Ranking
from .rendering import harmless
from .selection import Count

OPENING = "Left out: "
MAP_OF_WINDOW = 10  # a map takes at most a tenth of the tokens that are sent of its text

_NAME_BYTES = 60  # about ten words, in Chinese as in English
_COUNTED = {Kind.ITEM: "list items", Kind.ROW: "table rows"}


class _Gap(NamedTuple):
    document: int  # in the ranking; -1 for a result that is left out whole
    place: int
    words: str
    is_name: bool = True


def name(text: str) -> str:
    """The start of a title or a question, on one line."""
    line = harmless(text[: 4 * _NAME_BYTES].strip("#*=- \n"))
    start = line.encode(errors="ignore")[:_NAME_BYTES].decode(errors="ignore")
    return line if start == line else f"{start.rpartition(' ')[0] if start.isascii() and ' ' in start else start}…"


def gap_map(
    ranking: Ranking, of_reply: Sequence[int], chosen: Mapping[int, list[int]], tokens: int, count: Count, names: bool
) -> str:
    """One line of at most `tokens`, or "". `of_reply` are the reply's documents, and `chosen` their blocks that go.

    A model does not notice that a list is incomplete, so those counts come first. `names` adds titles and headings,
    the likeliest first, for a model that has a tool to ask for them.
    """
    likeliest = sorted(of_reply, key=lambda i: -ranking.relevance[i])
    gaps = [gap for i in likeliest if i in chosen for gap in _in_lists(ranking, i, set(chosen[i]))]
    pictures = ((i, pictures_left_out(ranking.blocks[i], chosen[i])) for i in likeliest if i in chosen)
    gaps += [_Gap(i, -1, words, is_name=False) for i, words in pictures if words]
    titles = [_title(ranking, i) for i in likeliest if i not in chosen and ranking.blocks[i]] if names else []
    sections = _sections(ranking, {i: chosen[i] for i in likeliest if i in chosen}) if names else []
    gaps += [gap for pair in zip_longest(titles, sections) for gap in pair if gap]
    shown, left = [], tokens
    for gap in gaps:
        if (left := left - count(gap.words) - 1) < 0:
            break
        shown.append(gap)
    while shown and count(line := _line(ranking, shown, gaps)) > tokens:
        shown.pop()
    return line if shown else ""


def pictures_left_out(blocks: Sequence[Block], chosen: Sequence[int]) -> str:
    missing = sum(block.kind is Kind.PICTURE for block in blocks) - sum(blocks[p].kind is Kind.PICTURE for p in chosen)
    return f"{missing} picture{'s' * (missing > 1)}" if missing else ""


def _title(ranking: Ranking, i: int) -> _Gap:
    document = ranking.documents[i]
    return _Gap(-1, i, f"[{document.number}] {name(document.title or ranking.text(i, 0))}")


def _in_lists(ranking: Ranking, i: int, chosen: set[int]) -> Iterator[_Gap]:
    """How much is missing of the lists and tables that are partly shown."""
    text, blocks, totals = ranking.documents[i].text, ranking.blocks[i], dict[Kind, tuple[int, int]]()
    if not any(blocks[position].kind in _COUNTED for position in chosen):
        return
    for kind, run in groupby(range(len(blocks)), lambda position: blocks[position].kind):
        entries = [position for position in run if kind in _COUNTED and _is_entry(text, blocks[position], blocks)]
        if 0 < (missing := len(set(entries) - chosen)) < len(entries):
            before = totals.get(kind, (0, 0))
            totals[kind] = before[0] + missing, before[1] + len(entries)
    for kind, (missing, total) in totals.items():
        yield _Gap(i, -1, f"{missing} of {total} {_COUNTED[kind]}", is_name=False)


def _is_entry(text: str, block: Block, blocks: Sequence[Block]) -> bool:
    """Not the later sentence of an item, nor the header of a table."""
    if block.kind is Kind.ITEM:
        return bool(LIST_ITEM.match(text, block.start))
    return any(blocks[need].kind is Kind.ROW for need in block.needs)


def _sections(ranking: Ranking, chosen: Mapping[int, list[int]]) -> list[_Gap]:
    """The headings with prose under them of which none is sent, the most valuable first."""
    values: dict[tuple[int, int], float] = {}
    for i, positions in chosen.items():
        blocks = ranking.blocks[i]
        is_shown = {blocks[position].heading for position in positions} | {-1}
        for row in np.flatnonzero(ranking.document == i).tolist():
            block = blocks[ranking.position.item(row)]
            if block.heading not in is_shown and block.kind not in (Kind.HEADING, Kind.NAVIGATION):
                values[i, block.heading] = values.get((i, block.heading), 0) + ranking.value.item(row)
    return [_Gap(*place, name(ranking.text(*place))) for place in sorted(values, key=lambda place: -values[place])]


def _line(ranking: Ranking, shown: list[_Gap], gaps: list[_Gap]) -> str:
    sentences = []
    for i, group in groupby(sorted(shown), lambda gap: gap.document):
        listed = list(group)
        parts, named = [gap.words for gap in listed if not gap.is_name], [gap.words for gap in listed if gap.is_name]
        more = sum(gap.document == i and gap.is_name for gap in gaps) - len(named)
        if named:
            parts.append(("results " if i < 0 else "sections ") + "; ".join(named + [f"{more} more"] * (more > 0)))
        sentences.append(("" if i < 0 else f"from [{ranking.documents[i].number}], ") + " and ".join(parts))
    return OPENING + " | ".join(sentences)
