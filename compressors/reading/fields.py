"""Divide the records of a run into their frame, which names them, and their prose, which may be cut."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, takewhile
from statistics import median

from ..documents import Document, Frame, framed
from .lines import ADDRESS, LABEL, LEAD, LINK, TRAILING, Line, read_lines
from .pages import HTML_NAMES, clean
from .prompts import Span
from .roles import describe, is_business, role_of

Fields = list[tuple[str, str]]

_MAX_FIELD_CHARS = 250  # a longer value is prose
_MAX_CLOSER_CHARS = 20
_ATTRIBUTE = re.compile(r"""([\w-]{1,30})=(?:"([^"]*)"|'([^']*)'|(.*?)(?= [\w-]{1,30}=|>?$))""", re.S)
_CHILD = re.compile(r"\s*+<([^\W\d][\w:.-]{0,40})(?:\s[^<>]{0,1000})?>")
_OPENS_PROSE = re.compile(r"(?:[\s)>\]*:：|–—-]|</(?:b|strong)>){0,12}+")
_CLOSES_PROSE = re.compile(r"(?:\]\]>| \||</\w{1,40}>|<\|\w{1,30}\|>)$")
_LINK_TITLE = re.compile(r"\[(.*)\]\($")


@dataclass(frozen=True)
class RecordSpan:
    start: int
    end: int
    prose: Sequence[Span]
    about: Document  # its title, URL, date and number
    fields: Fields

    @staticmethod
    def of(start: int, end: int, prose: Sequence[Span], fields: Fields) -> "RecordSpan":
        return RecordSpan(start, end, prose, describe([*fields, ("text", ".")])[0], fields)

    @property
    def is_data(self) -> bool:
        return any(is_business(key) for key, _ in self.fields)

    @property
    def is_plain(self) -> bool:
        """Whether our own header can say all that its frame does."""
        return all(role_of(key)[0] or key.lower() in ("score", "relevance") for key, _ in self.fields)

    def rewritten(self, text: str) -> Document:
        document, _ = describe([*self.fields, *(("text", text[start:end]) for start, end in self.prose)])
        return document if document.text else replace(document, text=document.title, title="")

    def in_place(self, text: str, gap: str) -> Document:
        edges = [self.start, *(edge for span in self.prose for edge in span), self.end]
        pieces = tuple(text[start:end] for start, end in pairwise(edges))
        return framed(Frame(pieces[::2], pieces[1::2], gap), self.about)


@dataclass(frozen=True)
class Run:
    records: list[RecordSpan]
    named: bool  # its frame calls the records sources, documents or the like, or numbers them as citations are
    has_ids: bool = False
    doubt: int = 0  # how many characters after the last record could be either its text or the app's
    breaks: tuple[int, ...] = ()  # the places in `records` at which the header of a later group stands
    is_open: bool = False  # its records are known by their lines, so nothing is sure to end the last

    def by_group(self) -> list["Run"]:
        edges = sorted({0, *self.breaks, len(self.records)})
        runs = [Run(self.records[start:end], self.named) for start, end in pairwise(edges)]
        return [*runs[:-1], replace(runs[-1], doubt=self.doubt, is_open=self.is_open)]

    @property
    def start(self) -> int:
        return self.records[0].start

    @property
    def end(self) -> int:
        return self.records[-1].end + self.doubt

    @property
    def linked(self) -> bool:
        return 2 * sum(bool(record.about.url) for record in self.records) > len(self.records)


def tagged_records(text: str, elements: Sequence[tuple[int, int, int, int]]) -> list[RecordSpan]:
    """Each element is four offsets: the start and end of its opening tag, then those of its closing tag."""
    leaves = [list(_leaves(text, start, end)) for _, start, end, _ in elements]
    if all(leaves):
        parts = [_from_leaves(text, children, element[2]) for children, element in zip(leaves, elements, strict=True)]
    else:
        groups = [read_lines(text, start, end) for _, start, end, _ in elements]
        template = _Template(text, groups, anchor="")
        parts = [template.read(group) for group in groups]
    records = []
    for (start, inside, _, end), (prose, fields) in zip(elements, parts, strict=True):
        found = _ATTRIBUTE.findall(text[start:inside][:3000])
        attributes = [(key, "".join(values)) for key, *values in found]
        numbers = [("position", value) for key, value in attributes if key in ("id", "index")]
        records.append(RecordSpan.of(start, end, prose, attributes + numbers + fields))
    return records if any(record.prose for record in records) else []


def _leaves(text: str, start: int, end: int, depth: int = 0) -> Iterator[tuple[str, int, int, int]]:
    """The innermost elements at the head of a stretch: each name, the offsets of its text, and its end."""
    while (child := _CHILD.match(text, start, end)) and child[1].lower() not in HTML_NAMES - {"title", "link", "body"}:
        closing = text.find(f"</{child[1]}>", child.end(), end)
        if closing < 0:
            return
        start = closing + len(child[1]) + 3
        inner = list(_leaves(text, child.end(), closing, depth + 1)) if depth < 3 else []
        for name, first, last, _ in inner or [(child[1], child.end(), closing, start)]:
            yield name.removeprefix("document_"), first, last, start


def _from_leaves(text: str, leaves: list[tuple[str, int, int, int]], end: int) -> tuple[list[Span], Fields]:
    prose: list[Span] = []
    fields: Fields = []
    for name, first, last, _ in [*leaves, ("text", leaves[-1][3], end, end)]:
        role = role_of(name)[0]
        if role == "text" or (not role and last - first > _MAX_FIELD_CHARS // 2):
            prose += _trimmed(text, first, last)
        else:
            fields.append((name, text[first:last].strip().removeprefix("<![CDATA[").removesuffix("]]>")))
    return prose, fields


def _trimmed(text: str, start: int, end: int) -> list[Span]:
    """The span without its outer white space, CDATA wrapper or closing mark. Empty if nothing is left."""
    stretch = text[start:end]
    start, end = start + len(stretch) - len(stretch.lstrip()), start + len(stretch.rstrip())
    if text.startswith("<![CDATA[", start):
        start += len("<![CDATA[")
    if closing := _CLOSES_PROSE.search(text, max(start, end - 50), end):
        end = closing.start()
    return [(start, end)] if start < end else []


def line_records(text: str, groups: list[list[Line]], anchor: str) -> list[RecordSpan]:
    """`anchor` is the key by which the groups were found."""
    ends = [next(line for line in reversed(group) if not line.rule or line is group[0]) for group in groups]
    closers = {text[line.start : line.end] for line in ends}
    if len(groups) > 1 and len(closers) == 1 and len(*closers) <= _MAX_CLOSER_CHARS:  # such as "[end]"
        groups = [
            [line._replace(keys={}, rule="end") if line is end and line is not group[0] else line for line in group]
            for group, end in zip(groups, ends, strict=True)
        ]
    template = _Template(text, groups, anchor)
    return [RecordSpan.of(group[0].start, group[-1].end, *template.read(group)) for group in groups]


class _Template:
    """The layout that the records of a run have in common.

    It is learned from all of them, since a line of one page's text can look like a label by chance.
    """

    def __init__(self, text: str, groups: list[list[Line]], anchor: str) -> None:
        self._text, self._anchor = text, anchor
        self._keys = [*filter(None, [anchor]), *_usual_keys(groups)]
        self._with_url: set[str] = set()
        self._with_prose: set[str] = set()
        uses: dict[str, list[tuple[Line, bool]]] = {}
        for group in groups:
            for line, key in zip(group, self._keys_of(group), strict=True):
                uses.setdefault(key, []).append((line, len(group) == 1))
        uses.pop("", None)  # prose
        for key, keyed in uses.items():
            if sum(bool(line.url) for line, _ in keyed) >= 0.6 * len(keyed):
                self._with_url.add(key)
            role = _role(keyed[0][0], key)
            short = sum(not alone and self._is_title(self._after_url(line, key), line.end) for line, alone in keyed)
            if role == "text" or (not role and short < 0.8 * len(keyed)):
                self._with_prose.add(key)
        # A short line without a full stop, near the top of nearly every record, is its title.
        openings = [(group, keys.index("")) for group in groups if "" in (keys := self._keys_of(group)[:-1][:2])]
        titles = sum(self._is_title(group[place].start, group[place].end) for group, place in openings)
        self._is_titled = bool(anchor) and titles >= 0.8 * len(groups) > 1

    def read(self, lines: list[Line]) -> tuple[list[Span], Fields]:
        prose: list[Span] = []
        fields: Fields = []
        is_open = False  # whether the line before was prose
        last = max((place for place, line in enumerate(lines) if not line.rule), default=0)
        for place, (line, key) in enumerate(zip(lines, self._keys_of(lines), strict=True)):
            is_title = self._is_titled and not prose and place < min(2, last) and self._is_title(line.start, line.end)
            if line.rule and (not prose or place > last):
                is_open = False
            elif key:
                value = self._read_field(line, key, fields)
                prose += value
                is_open = bool(value)
            elif not prose and line.role in ("date", "url") and self._is_title(line.start, line.end) and place < last:
                fields.append((line.name, self._text[max(line.keys.values()) : line.end].strip()))
            elif is_title and not any(role_of(name)[0] == "title" for name, _ in fields):
                fields.append(("title", self._text[line.start : line.end].strip(" *#")))
            elif is_open:
                prose[-1] = prose[-1][0], line.end
            else:
                prose.append((line.start, line.end))
                is_open = True
        return [span for start, end in prose for span in _trimmed(self._text, start, end)], fields

    def _keys_of(self, lines: list[Line]) -> list[str]:
        """For each line, the key that makes it part of the frame, or "" for prose.

        A label counts anywhere in the record. Other keys, such as links and bullets, count only near its start or end.
        """
        keys, seen = [], set[str]()
        for place, line in enumerate(lines):
            at_edge = place < 3 or place == len(lines) - 1
            found = [key for key in self._keys if key in line.keys]
            candidates = (key for key in found if key.startswith(LABEL) or (at_edge and key not in seen))
            keys.append(max(candidates, key=lambda key: key.startswith(LABEL), default=""))
            seen.update(line.keys if keys[-1] else ())
        return keys

    def _is_title(self, start: int, end: int) -> bool:
        line = self._text[start:end]
        return len(line) < _MAX_FIELD_CHARS and (not line.endswith((".", "。")) or line.endswith("..."))

    def _after_url(self, line: Line, key: str) -> int:
        at = self._text.find(line.url, line.keys[key], line.end) if line.url and key in self._with_url else -1
        return at + len(line.url) if at >= 0 else line.keys[key]

    def _read_field(self, line: Line, key: str, fields: Fields) -> list[Span]:
        """Add what a line of the frame says to `fields`, and return the prose on it."""
        text, start, name = self._text, line.keys[key], line.name if key.startswith(LABEL) else ""
        if key == TRAILING:
            address = ADDRESS.search(text, start, line.end)
            fields.append(("url", address[0]) if address else ("mark", ""))
            return [(line.start, start)]
        role, has_id = _role(line, key), bool(line.id) and (bool(name) or "#" in key[len(LEAD) :])
        if has_id and self._anchor in line.keys:
            fields.append(("position" if line.id.isdecimal() else "mark", line.id))
        if name and (not role or (has_id and self._anchor == key)):  # the app's own way to cite, such as "[doc 3]"
            fields.append(("mark" if role else name, ""))
        rest = self._after_url(line, key) if role != "text" else start
        if rest > start:
            fields.append(("url", line.url))
        head = text[start : rest - len(line.url) if rest > start else start if key in self._with_prose else line.end]
        if link := _LINK_TITLE.search(head):
            head = "" if role_of(link[1])[0] == "url" else link[1]
        if head := clean(head).strip(" *" if link else " *-–—:：|(（<#=\"'[]"):
            fields.append((name if role and role != "url" else "heading", head))
        has_opening = rest > start or text[rest : line.end].strip() in "|>-"
        opening = _OPENS_PROSE.match(text, rest, line.end) if has_opening else None
        start = opening.end() if opening else rest
        return [(start, line.end)] if key in self._with_prose and start < line.end else []


def _usual_keys(groups: list[list[Line]]) -> list[str]:
    """The labels that most records hold once, and the links that most of them have at an edge."""
    if len(groups) == 1:  # a single record has nothing to compare with, so take the known labels at its start
        head = takewhile(lambda line: line.role, groups[0][:8])
        return [key for line in head for key in line.keys if key.startswith(LABEL)]

    def usual(counts: Iterator[Counter[str]]) -> list[str]:
        uses: dict[str, list[int]] = {}
        for key, count in (item for of_record in counts for item in of_record.items()):
            uses.setdefault(key, []).append(count)
        return [
            key for key, repeats in uses.items() if len(repeats) >= max(2, 0.6 * len(groups)) and median(repeats) == 1
        ]

    labels = usual(Counter(key for line in group for key in line.keys if _is_label(line, key)) for group in groups)
    known = set(labels)
    edges = ([line for line in (*group[:3], *group[-1:]) if known.isdisjoint(line.keys)] for group in groups)
    return labels + usual(
        Counter({key for line in edge for key in line.keys if key.startswith(LINK)}) for edge in edges
    )


def _role(line: Line, key: str) -> str:
    """The role of the text after the label. A label such as "Passage 3" only names its record, so it has none."""
    return line.role if key.startswith(LABEL) and not (line.id and line.role == "text") else ""


def _is_label(line: Line, key: str) -> bool:
    """Whether the key is a label of the frame. A plain heading such as "# Overview" is not, even if pages share it."""
    return key.startswith(LABEL) and (not key.startswith(LABEL + "#") or line.names_material or bool(line.id))
