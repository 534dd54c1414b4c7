"""Split text into the smallest pieces that can stand alone, as offsets, so that every cut is an exact slice."""

import re
from collections.abc import Sequence
from typing import NamedTuple

MAX_CHARS = 500
MAX_BLOCK_CHARS = 4000  # code blocks and table rows stay whole up to here
GAP = "…"
CJK = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"


class Span(NamedTuple):
    start: int
    end: int
    header: int = -1  # for a table row, the index of the span that holds the table's header


# A line that goes on in lower case was only wrapped.
_PARAGRAPH = re.compile(r"\S[^\n]*(?:(?<![.!?:|。！？`])\n(?=[a-z])[^\n]+)*")
_FENCE = re.compile(r"^[ \t]{0,8}(```|~~~)", re.M)
_TABLE_RULE = re.compile(r"\|? ?:?-{2,}[-:| ]*\|[-:| ]*$")
LIST_ITEM = re.compile(r"[-*+•] |\d{1,3}[.)] |\d{1,3}、")
_END = re.compile(
    rf"""
    [.!?。！？]
    (?: (?<=[。！？]) [。！？]{{0,3}}+ [”’」』）)"]{{0,3}}
      | (?<=[!?]) (?=[{CJK}])
      | (?<!\b[A-Z]\.) (?<!\b[a-z]\.[a-z]\.)
        (?<!\b(?:Mr|Ms|Dr|St|Jr|Sr|vs|No|Mt|Co|Lt|Ft|Ph)\.)
        (?<!\b(?:Mrs|Inc|Ltd|Gov|Sen|Rep|Gen|Col|Sgt|Rev|Fig|Vol|Jan|Feb|Aug|Sep|Oct|Nov|Dec)\.)
        (?<!\b(?:Prof|Corp|Sept|Capt)\.)
        ["'”’)\]]{{0,3}} (?:\[\d{{1,3}}\]){{0,6}} (?=\s++[^a-z])
    )""",
    re.X,
)
_CLAUSE_ENDS = (("\n", ". ", "? ", "! "), ("；", "; ", "   ", "}, "), ("，", ", ", "、"), (" ", "\t", "\u3000"))
_WORDS = re.compile(rf"[^\W\d]{{2}}|[{CJK}]")


def split(text: str) -> list[Span]:
    """Sentences, list items, table rows and code blocks, in order."""
    spans: list[Span] = []
    position = 0
    fences = _FENCE.finditer(text) if "```" in text or "~~~" in text else iter(())
    for opening in fences:
        closing = next((fence for fence in fences if fence[1] == opening[1]), None)
        if closing is None:
            break
        _add_prose(spans, text, position, opening.start())
        _add(spans, text, opening.start(1), closing.end(), MAX_BLOCK_CHARS)
        position = closing.end()
    _add_prose(spans, text, position, len(text))
    return spans


def _add_prose(spans: list[Span], text: str, begin: int, stop: int) -> None:
    header = -1
    for paragraph in _PARAGRAPH.finditer(text, begin, stop):
        line = paragraph[0].rstrip()
        start = paragraph.start()
        end = start + len(line)
        if "|" not in line:
            header = -1
        elif spans and _TABLE_RULE.match(line[:MAX_CHARS]):
            header = len(spans) - 1
            spans[-1] = Span(spans[-1].start, end)
            continue
        elif (header >= 0 or line[0] == "|") and len(line) <= MAX_BLOCK_CHARS:
            spans.append(Span(start, end, header))
            header = header if header >= 0 else len(spans) - 1
            continue
        if len(line) <= MAX_CHARS and LIST_ITEM.match(line):
            spans.append(Span(start, end))
            continue
        for stop_mark in _END.finditer(text, start, end):
            cut = stop_mark.end()
            if 12 < cut - start <= MAX_CHARS and not text[start + 1].isspace():  # the usual case, without a call
                spans.append(Span(start + text[start].isspace(), cut))
                start = cut
            elif cut - start > 12 or _WORDS.search(text, start, cut):  # "1." and "..." belong to what follows
                _add(spans, text, start, cut, MAX_CHARS)
                start = cut
        if start < end:
            _add(spans, text, start, end, MAX_CHARS)


def _add(spans: list[Span], text: str, start: int, end: int, limit: int) -> None:
    """The stretch without its outer white space, broken at the strongest pause wherever it passes `limit`."""
    while True:
        while start < end and text[start].isspace():
            start += 1
        if end - start <= limit:
            break
        cut = start + limit
        for marks in _CLAUSE_ENDS:
            found = [at + len(mark) for mark in marks if (at := text.rfind(mark, start + limit // 5, cut)) >= 0]
            if found:
                cut = max(found)
                break
        spans.append(Span(start, start + len(text[start:cut].rstrip())))
        start = cut
    if start < end:
        spans.append(Span(start, end))


def excerpt(text: str, spans: Sequence[Span], chosen: Sequence[int]) -> str:
    """The chosen spans in their original order, with a mark wherever something was left out."""
    pieces: list[str] = []
    previous = -1
    for index in sorted(chosen):
        span = spans[index]
        own_line = _needs_own_line(text, span) or (previous >= 0 and _needs_own_line(text, spans[previous]))
        space = "\n" if own_line else " "
        if index > previous + 1:
            pieces.append(f"{space}{GAP}{space}" if pieces else f"{GAP}{space}")
        elif pieces:
            between = text[spans[previous].end : span.start]
            pieces.append(between if len(between) <= 2 else "\n" if "\n" in between else " ")
        pieces.append(text[span.start : span.end])
        previous = index
    if previous < len(spans) - 1:
        space = "" if not pieces else "\n" if _needs_own_line(text, spans[previous]) else " "
        pieces.append(space + GAP)
    return "".join(pieces)


def _needs_own_line(text: str, span: Span) -> bool:
    return span.header >= 0 or text.startswith(("```", "~~~", "|"), span.start)
