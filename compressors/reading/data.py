"""Results in data: JSON, or what Python prints."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from ..documents import Document, Frame, Material, framed
from . import literals
from .literals import PlacedDict, PlacedText
from .records import Records, paging
from .roles import is_prose, role_of

_START = re.compile(
    r"""(?:^|(?<=[:：>"]))[ \t]{0,8}(?=\[\s{0,80}(?:[\[{(]|\w+\(|["'])|\{\s{0,80}["']|page_content='|[A-Z]\w+\(\w+=)""",
    re.M,
)
_MAX_MISSES = 8  # the search gives up after this many values that hold no results
_MAX_ENVELOPE_CHARS = 600  # with more than this around its records, data is an engine's whole reply
_KEY_BEFORE = re.compile(r"""(?:"[^"\n]*"|'[^'\n]*'|\d+)\s*:\s*$""")
_ESCAPE = re.compile(r"\\(?:u[\da-fA-F]{4}|x[\da-fA-F]{2}|U[\da-fA-F]{8}|.)")


@dataclass(frozen=True)
class Data:
    """One value in a text, and the results in it."""

    start: int
    end: int
    records: Records
    documents: list[Document]
    value: Any

    @property
    def prose_share(self) -> float:
        return sum(len(d.text) for d in self.documents if d.title or len(d.text) > 60) / (self.end - self.start)

    @property
    def is_reading(self) -> bool:
        """Whether the results are text to be read, rather than records such as orders, whose every field may matter."""
        return self.prose_share > 0.15 and self.records.data_records <= len(self.documents) / 2

    @property
    def remarks(self) -> str:
        found = paging(self.value)
        return json.dumps(found, ensure_ascii=False, default=str) if found else ""


def find_data(text: str, read_text: Callable[[str], list[Document]]) -> Iterator[Data]:
    """`read_text` reads a reply that is nested in a string."""
    position, misses = 0, 0
    while misses < _MAX_MISSES and (opening := _START.search(text, position)):
        start = opening.end()
        value, position = literals.parse(text, start) or (None, start + 1)
        records = Records(read_text)
        records.walk(value)
        misses += not records.results
        yield Data(start, position, records, records.documents(), value)


def in_place(text: str, data: Data) -> Material | None:
    """The results with their frames, if they are the items of one list and the data holds little else."""
    values = literals.placed(text, data.start, data.end)
    records = Records(lambda _: [])
    records.walk(values[0] if len(values) == 1 else values)
    found = [
        (document, records.nodes[id(document)]) for _, document in records.results if id(document) in records.nodes
    ]
    if not found or len(found) != len(data.records.results) or not all(hasattr(node, "span") for _, node in found):
        return None
    spans = [_with_key(text, *node.span) if len(found) > 1 else node.span for _, node in found]
    start, end = spans[0][0], spans[-1][1]
    gaps = [text[a[1] : b[0]] for a, b in pairwise(spans)]
    before, after = text[data.start : start].rstrip(), text[end : data.end].lstrip()
    is_listed = (before[-1:], after[:1]) in (("[", "]"), ("{", "}"), ("(", ")"), ("", ""))
    is_one_list = (is_listed or not gaps) and all(re.fullmatch(literals.BETWEEN_VALUES, gap) for gap in gaps)
    if not is_one_list or len(before) + len(after) > _MAX_ENVELOPE_CHARS or spans != sorted(spans):
        return None
    documents = [
        framed(_frame(text, span, node, document, gap), replace(document, stays=not is_listed or not (gaps or before)))
        for (document, node), span, gap in zip(found, spans, [*gaps, ""], strict=True)
    ]
    return Material(start, end, tuple(documents), len(documents))


def _with_key(text: str, start: int, end: int) -> tuple[int, int]:
    follows_colon = text[max(0, start - 20) : start].rstrip().endswith(":")
    key = _KEY_BEFORE.search(text, max(0, start - 300), start) if follows_colon else None
    return key.start() if key else start, end


def _frame(text: str, span: tuple[int, int], node: Any, document: Document, gap: str) -> Frame:
    quoted = (string for string in _prose(node, "text") if string != document.title and text[string.span[0]] in "\"'")
    strings = sorted(quoted, key=lambda string: string.span)
    edges = [span[0], *(edge for string in strings for edge in (string.span[0] + 1, string.span[1] - 1)), span[1]]
    pieces = [text[start:end] for start, end in pairwise(edges)]
    # Use the same escapes as the app did. Printable non-ASCII text is left unescaped, since that costs fewer tokens.
    escapes = {ord("\n"): r"\n"}
    for escape in {found for piece in pieces[1::2] for found in _ESCAPE.findall(piece)}:
        character = literals.unquoted(f'"{escape}"')
        if len(character) == 1 and (character.isascii() or not character.isprintable()):
            escapes[ord(character)] = max(escape, escapes.get(ord(character), ""))
    return Frame(tuple(pieces[::2]), tuple(map(str, strings)), gap, escapes)


def _prose(node: Any, key: str) -> Iterator[PlacedText]:
    role = role_of(key)[0]
    if isinstance(node, PlacedText):
        if node and (role == "text" or (not role and len(node) > 60 and is_prose(node))):
            yield node
    elif isinstance(node, PlacedDict | list):
        for inner, value in node.items() if isinstance(node, dict) else ((key, item) for item in node):
            yield from _prose(value, inner)
