"""Where the sentences of a paragraph end, in Chinese and English."""

import re
from collections.abc import Iterator

MAX_CHARS = 500
GAP = "…"
CJK = r"\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uac00-\ud7af"

_END = re.compile(
    rf"""
    [.!?。！？]
    (?: (?<=[。！？]) [。！？]{{0,3}}+ [”’」』）)"]{{0,3}}
      | (?<=[!?]) (?=[{CJK}])
      | (?=["'”’)\]]{{0,3}} (?:\[\d{{1,3}}\]){{0,6}} \s++[^a-z])
        (?<!\b[A-Z]\.) (?<!\b[a-z]\.[a-z]\.)
        (?<!\b(?:Mr|Ms|Dr|St|Jr|Sr|vs|No|Mt|Co|Lt|Ft|Ph)\.)
        (?<!\b(?:Mrs|Inc|Ltd|Gov|Sen|Rep|Gen|Col|Sgt|Rev|Fig|Vol|Jan|Feb|Aug|Sep|Oct|Nov|Dec)\.)
        (?<!\b(?:Prof|Corp|Sept|Capt)\.)
        (?! (?: (?<=\b[a-z]\.) | (?<=\b(?:ca|pp|no|fl)\.) | (?<=\b(?:vol|est|fig)\.) | (?<=\bapprox\.) ) \s\d )
        \S*
    )""",
    re.X,
)
_CLAUSE_ENDS = (("\n", ". ", "? ", "! "), ("；", "; ", "   ", "}, "), ("，", ", ", "、"), (" ", "\t", "\u3000"))
# Search engines often give a page's lines as one, with spaces between them, and a Chinese line needs no full stop.
_LOST_BREAK = re.compile(rf"(?<=[^\s,，、:：])\s{{2,}}+(?=\S{{0,12}}[{CJK}])")
_LEAST_LINE, _SHORT_SENTENCE = 12, 50  # characters
_CHINESE = re.compile(f"[{CJK}]")
_WORDS = re.compile(rf"[^\W\d]{{2}}|[{CJK}]")


def sentences(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The offsets of the sentences in `text[start:end]`."""
    found: list[tuple[int, int]] = []
    paragraph = text[start:end]
    has_struck_text = "~~" in paragraph
    for stop in _END.finditer(text, start, end):
        cut = stop.end()
        if has_struck_text and cut - start <= MAX_CHARS and text.count("~~", start, cut) % 2:
            continue  # a cut inside ~~struck-out text~~ would make part of it look valid
        # The usual case, handled here because calling `pieces` is slower.
        if 12 < cut - start <= MAX_CHARS and not text[start + 1].isspace():
            found.append((start + text[start].isspace(), cut))
            start = cut
        elif cut - start > 12 or _WORDS.search(text, start, cut):  # "1." and "..." belong to what follows
            found += pieces(text, start, cut, MAX_CHARS)
            start = cut
    if 1 < end - start <= MAX_CHARS and not (text[start + 1].isspace() or text[end - 1].isspace()):
        found.append((start + text[start].isspace(), end))
    elif start < end:
        found += pieces(text, start, end, MAX_CHARS)
    if paragraph.isascii() or not _CHINESE.search(paragraph):
        return found
    return [line for sentence in found for line in _lines(text, *sentence)]


def _lines(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """A long sentence, broken where its page seems to have had a new line."""
    for gap in _LOST_BREAK.finditer(text, start, end) if end - start > _SHORT_SENTENCE else ():
        if gap.start() - start >= _LEAST_LINE and text.count("~~", start, gap.start()) % 2 == 0:
            yield start, gap.start()
            start = gap.end()
    yield start, end


def pieces(text: str, start: int, end: int, limit: int) -> list[tuple[int, int]]:
    """The stretch without its outer white space, broken at the strongest pause wherever it passes `limit`."""
    found: list[tuple[int, int]] = []
    while True:
        while start < end and text[start].isspace():
            start += 1
        cut = min(end, start + limit)
        for marks in _CLAUSE_ENDS if cut < end else ():
            if pauses := [at + len(mark) for mark in marks if (at := text.rfind(mark, start + limit // 5, cut)) >= 0]:
                cut = max(pauses)
                break
        if start == end:
            return found
        found.append((start, start + len(text[start:cut].rstrip())))
        start = cut
