"""Text in a prompt that has no records: a block of context, or something pasted with a question."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise

from ..documents import Document, Frame, Material, framed
from . import prompts
from .prompts import NAMES_MATERIAL, Span

_TAG = re.compile(r"<([^\W\d][\w:.-]{0,40})(?:\s[^<>]{0,300})?>")
_NAMES_DATA = re.compile(r"data|info|content|text|file|kb|manual|faq|background|memory", re.I)
_SAYS_SEARCH = re.compile(r"(?:search|web)[ _-]?results|搜索结果", re.I)
LEAST_CHARS = 1000  # less than this is no document
_MAX_OPENERS = 20


def between(text: str, markers: Mapping[str, str]) -> Iterator[tuple[str, int, int]]:
    """Each stretch between a pair of the markers, without its outer white space, and with its opening marker."""
    patterns = (re.escape(m[:-1]) + r"(?:\s[^<>]{0,300})?>" if m[0] == "<" else re.escape(m) for m in markers)
    openings, names = re.compile("|".join(f"({pattern})" for pattern in patterns)), list(markers)
    position = 0
    while opening := openings.search(text, position):
        marker = names[(opening.lastindex or 1) - 1]
        position = text.find(markers[marker], opening.end())
        if position < 0:
            return
        # Instructions may mention the marker before it is used, so the last opening before the closer is the real one.
        *_, last = (m for m in openings.finditer(text, opening.start(), position) if m.lastindex == opening.lastindex)
        if lines := prompts.lines_of(text, last.end(), position):
            yield marker, lines[0][0], lines[-1][1]


def bare_material(text: str, start: int, end: int) -> Material:
    return Material(start, end, (framed(Frame(("", ""), (text[start:end],)), Document("", number="1")),), 1, "page")


def announced(text: str, only_searches: bool, asks: bool) -> Span | None:
    """The longest block that a tag or a line announces as material, or, with `only_searches`, as search results."""
    names = dict.fromkeys(tag[1] for tag in _TAG.finditer(text) if _names(tag[1], only_searches))
    markers = {f"<{name}>": f"</{name}>" for name in list(names)[:_MAX_OPENERS] if f"</{name}>" in text}
    spans = [(start, end) for _, start, end in between(text, markers)] if markers else []
    spans = spans or list(_after_lead_ins(text, only_searches, asks))
    return max((span for span in spans if span[1] - span[0] >= LEAST_CHARS), key=lambda s: s[1] - s[0], default=None)


def _names(name: str, only_searches: bool) -> bool:
    return bool(_SAYS_SEARCH.search(name) if only_searches else NAMES_MATERIAL.search(name) or _NAMES_DATA.search(name))


def _after_lead_ins(text: str, only_searches: bool, asks: bool) -> Iterator[Span]:
    lines = prompts.lines_of(text, 0, min(len(text), 20_000))
    said = [text[start:end] for start, end in lines]
    # The block begins with the first long line of prose, after the last line that could announce it.
    opener = None
    for place, line in enumerate(said):
        is_rule = prompts.is_scaffold(line)
        words = " ".join(said[max(0, place - 2) : place + 1]) if is_rule or len(line) < 20 else line
        announces = is_rule or line.endswith((":", "：")) or (line[0] == "#" and len(line) < 40)
        if announces and (_SAYS_SEARCH.search(words) if only_searches else prompts.presents(words)):
            opener = place
        elif opener is not None and prompts.is_instruction(line):
            opener = None
        elif opener is not None and prompts.width(line) > 80:
            break
    if opener is None or opener + 1 == len(lines):
        return
    start = lines[opener + 1][0]
    closing = text.rfind(f"\n{said[opener]}", start) if prompts.is_scaffold(said[opener]) else -1
    end = closing if closing > 0 else prompts.words_after(text, start, len(text), text[:start] if asks else None)
    rest = prompts.lines_of(text, start, end)
    # A heading or a lead-in may also introduce more instructions, so few of the lines may read as instructions.
    if rest and 5 * sum(prompts.is_instruction(text[a:b]) for a, b in rest[:200]) < len(rest[:200]):
        is_doubtful = closing < 0 and len(rest) > 1 and rest[-1][1] - rest[-1][0] < 300
        yield start, rest[-1 - is_doubtful][1]


def pasted(text: str) -> Span | None:
    """All of a user's message but the request at its start or its end."""
    lines = prompts.lines_of(text, 0, len(text))
    if len(text) < LEAST_CHARS or not lines:
        return None
    if len(lines) == 1:  # the request may share one line with the text
        stops = [stop.end() for stop in re.finditer(r"[.?!:] |[。？！：]", text)]
        edges = [0, *stops[:1], *[stop for stop in stops[1:] if stop < lines[0][1]][-1:], lines[0][1]]
        lines = [(start, end) for start, end in pairwise(edges) if start < end]
    head, tail = _edge(text, lines), _edge(text, lines[::-1])
    if len(lines) > 1:  # a request may also be a few keywords, set apart
        head = head or _is_set_apart(text, lines[0], lines[0][1], lines[1][0])
        tail = tail or _is_set_apart(text, lines[-1], lines[-2][1], lines[-1][0])
    return (lines[head][0], lines[-1 - tail][1]) if 0 < head + tail < len(lines) else None


def _is_set_apart(text: str, line: Span, start: int, end: int) -> int:
    return int(line[1] - line[0] < LEAST_CHARS / 2 and text.count("\n", start, end) > 1)


def _edge(text: str, lines: list[Span]) -> int:
    """How many short lines at one edge hold a request, or lead up to one."""
    count = size = 0
    for place, (start, end) in enumerate(lines[:12]):
        size += end - start
        line = text[start:end].strip()
        if size > LEAST_CHARS or (count and prompts.width(line) > 200):
            break
        if prompts.is_request(line) or prompts.is_instruction(line) or line.endswith((":", "：")):
            count = place + 1
        elif count or prompts.width(line) > 300:
            break
    return count
