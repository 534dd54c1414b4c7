"""Step 4, second half: from chosen blocks to text, in our frame or in the app's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from . import marks
from .blocks import Block, Kind
from .documents import BETWEEN_PROSE, Document, Material
from .exact import OMITTED
from .sentences import GAP

SUMMARY_MARK = "(summary) "

_IN_PROSE = (Kind.TEXT, Kind.LEAD_IN)
_GAPS = re.compile(rf"{GAP}(?:\s{{1,2}}{GAP})+")
_HARMLESS = str.maketrans("\"'\\<>[]{}`|", "”’/‹›（）（）’/")


def with_labels(blocks: list[Block]) -> list[Block]:
    """The blocks in their order, and their labels as blocks too."""
    if not (labels := {label for block in blocks for label in block.labels}):
        return sorted(blocks)
    ordered = sorted([*blocks, *(Block(*label, Kind.HEADING) for label in labels)], key=lambda b: (b.start, -b.end))
    ends = accumulate((block.end for block in ordered), max, initial=0)
    return [block for block, end in zip(ordered, ends, strict=False) if block.end > end]


def excerpt(text: str, blocks: Sequence[Block], chosen: Iterable[int], start: int = 0, end: int | None = None) -> str:
    """The chosen blocks of `text[start:end]` in their order, with a mark wherever something was left out.

    A block opens a line only if it did so before, so that no cut can turn page text into a line of the frame.
    """
    end = len(text) if end is None else end
    pieces: list[str] = []
    position, ends_line = start, False
    for block in with_labels([blocks[index] for index in chosen]):
        first, last = max(position, block.start), min(end, block.end)
        if first >= last:
            continue
        between = text[position:first]
        indent = between[between.rfind("\n") + 1 :] if "\n" in between else None
        if not between or between.isspace():
            pieces.append(between if len(between) <= 12 else " " if indent is None else f"\n{indent[:12]}")
        else:
            opens_line = block.kind not in _IN_PROSE and indent is not None and not indent.strip()
            before = "" if not pieces else "\n" if ends_line or opens_line else " "
            pieces.append(before + GAP + (f"\n{(indent or '')[:12]}" if opens_line else " "))
        pieces.append(text[first:last])
        position, ends_line = last, block.kind not in _IN_PROSE and text.startswith(("\n", "\r"), last)
    if text[position:end].strip():
        pieces.append(("" if not pieces else "\n" if ends_line else " ") + GAP)
    return _GAPS.sub(GAP, "".join(pieces))  # a gap mark from an earlier cut may stand next to a new one


def spelled(document: Document, text: str) -> str:
    """A piece of the document's text, escaped as its frame requires, for example inside a JSON string."""
    return text.translate(document.frame.escapes) if document.frame and document.frame.escapes else text


def entry(document: Document, blocks: Sequence[Block] = (), chosen: Sequence[int] = (), ending: str = "") -> str:
    """One document with the chosen blocks, under our header or inside its own frame."""
    if not document.frame:
        return marks.entry(document, excerpt(document.text, blocks, chosen))
    texts, start = [], 0
    for prose in document.frame.prose:
        texts.append(excerpt(document.text, blocks, chosen, start, start + len(prose)))
        start += len(prose) + len(BETWEEN_PROSE)
    return _in_frame(document, [*texts[:-1], *(last + ending for last in texts[-1:])])


def summary_entry(document: Document, summary: str) -> str:
    if not document.frame:
        return marks.entry(document, SUMMARY_MARK + summary)
    return _in_frame(document, [GAP] * (len(document.frame.prose) - 1) + [SUMMARY_MARK + harmless(summary)])


def harmless(text: str) -> str:
    """On one line, and without the characters that could break a frame whose escapes we do not know."""
    return " ".join(text.split()).translate(_HARMLESS)


def _in_frame(document: Document, texts: Sequence[str]) -> str:
    assert document.frame
    *literals, last = document.frame.literals
    return "".join(literal + spelled(document, text) for literal, text in zip(literals, texts, strict=True)) + last


def in_app_frame(material: Material, entries: Mapping[int, str]) -> str:
    """The records that have an entry or must stay. `entries` is keyed by their places in the material."""
    pieces: list[str] = []
    for place, document in enumerate(material.documents):
        if document.frame and (place in entries or (document.stays and not document.refused)):
            pieces += [entries.get(place) or entry(document), document.frame.gap]
    is_data = any(document.frame and document.frame.escapes for document in material.documents[:1])
    return ("".join(pieces[:-1]) or ("" if is_data else GAP)) + material.tail


def in_our_frame(material: Material, entries: Mapping[int, str], note: str, hint: str, gaps: str = "") -> str:
    listed = [entries[i] for i in sorted(entries)]
    if material.tail and len(material.documents) - 1 in entries:
        listed[-1] += f"\n{marks.escape(material.tail)}"
    return marks.results_block(listed, material.total, note, hint, "\n".join(filter(None, (material.remarks, gaps))))


def whole(material: Material) -> str:
    """All the documents that may be sent, uncut."""
    entries = {
        place: _in_frame(document, document.frame.prose) if document.frame else marks.entry(document, document.text)
        for place, document in enumerate(material.documents)
        if not document.refused
    }
    return in_app_frame(material, entries) if material.in_place else in_our_frame(material, entries, "", "")


def of_earlier_turn(material: Material) -> str:
    """What replaces the results of an earlier turn, whose answer has already used them."""
    return emptied(material) if material.in_place else marks.results_block([], material.total, "earlier turn")


def emptied(material: Material) -> str:
    """The least that can stand in the material's place."""
    return in_app_frame(material, {}) if material.in_place else OMITTED
