"""Find a run of records that each stand in a pair of tags."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from .fields import Run, tagged_records
from .pages import HTML_NAMES
from .prompts import NAMES_MATERIAL, PARTS_OF_A_TEXT, Span

_CLOSING_TAG = re.compile(r"</([^\W\d][\w:.-]{0,40})>")
_OPENING_END = re.compile(r"""(?:\s(?:="[^"]{0,2000}"|[^>]){0,1000}+)?>""")
_BETWEEN_TAGS = re.compile(r"[\W_]{0,200}")
_MAX_NAMES = 12


def tagged_runs(text: str) -> Iterator[Run]:
    closings: dict[str, list[Span]] = {}
    for closing in _CLOSING_TAG.finditer(text):
        if closing[1].lower() not in HTML_NAMES - {"article", "section"}:
            closings.setdefault(closing[1], []).append(closing.span())
    commonest = sorted(closings, key=lambda name: -len(closings[name]))[:_MAX_NAMES]
    elements = {name: found for name in commonest if (found := list(_elements(text, name, closings[name])))}
    repeated = any(len(found) > 1 for found in elements.values())
    position = 0
    for name in sorted(elements, key=lambda name: elements[name][0][0]):
        found, named = elements[name], bool(NAMES_MATERIAL.search(name))
        # One element is a record only if it has an id or an address, and does not merely hold the others.
        is_lone = len(found) == 1 and not repeated and named and "=" in text[found[0][0] : found[0][1]]
        if found[0][0] < position or not (is_lone or len(found) > 1) or PARTS_OF_A_TEXT.match(name):
            continue
        if any(len(inner) > 2 * len(found) and _holds(found, inner) for inner in elements.values()):
            continue
        cuts = [i for i, (a, b) in enumerate(pairwise(found), 1) if not _BETWEEN_TAGS.fullmatch(text, a[3], b[0])]
        together = tagged_records(text, found) if cuts else []  # a record alone does not show which lines are its frame
        for first, last in pairwise([0, *cuts, len(found)]):
            records = together[first:last] if cuts and last - first == 1 else tagged_records(text, found[first:last])
            if records and (len(records) > 1 or named):
                yield Run(records, named, "=" in text[found[0][0] : found[0][1]])
                position = records[-1].end


def _elements(text: str, name: str, closings: list[Span]) -> Iterator[tuple[int, int, int, int]]:
    """The elements with this name, each as the start and end of its opening tag and of its closing tag.

    An app's instructions may mention a tag before it is used, so the last opening before each closing tag counts.
    """
    opening, position = re.compile(rf"<{re.escape(name)}(?=[\s>])"), 0
    for start, end in closings:
        last = max((found.end() for found in opening.finditer(text, position, start)), default=0)
        if last and (rest := _OPENING_END.match(text, last, start)) and text[rest.end() : start].strip():
            yield last - len(name) - 1, rest.end(), start, end
        position = end


def _holds(outer: Sequence[tuple[int, ...]], inner: Sequence[tuple[int, ...]]) -> bool:
    """Whether the outer elements only group the inner ones, as a search groups its results."""
    is_inside = outer[0][0] < inner[0][0] and inner[-1][-1] < outer[-1][-1]
    return is_inside and sum(e[-1] - e[0] for e in inner) > 0.95 * sum(e[2] - e[1] for e in outer)
