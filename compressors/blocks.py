"""Split a document into sentences, list items, table rows and code, each with the blocks that it cannot stand without.

Blocks are offsets, so every cut is an exact slice.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import groupby, pairwise
from typing import NamedTuple

from .labels import Span, labels_in
from .sentences import CJK, MAX_CHARS, pieces, sentences

MAX_BLOCK_CHARS = 4000  # code and table rows stay whole up to here
LIST_ITEM = re.compile(r"[-*+•] |\d{1,3}[.)] |\d{1,3}、")

_SHORT_LIST_CHARS = 400  # a list this short is kept whole whenever its lead-in is kept
_MAX_HEADING_CHARS = 200
_MAX_HEADER_ROWS = 3
_MAX_LINKS = 8  # how far needs are followed, so that one block cannot pull in a whole page
_LEAST_CONTENTS = 3
_UNNUMBERED = 7  # the level of a heading without "#"

_LINE = re.compile(r"\S[^\n]*")
_FENCE = re.compile(r"^[ \t>]{0,12}(`{3,}|~{3,})([^`\n]{0,60})$", re.M)
_PROSE_FENCES = ("", "text", "txt", "plaintext", "markdown", "md")
_FULL_STOP = re.compile(rf"[a-z)\"”][.!?](?:\s|$)|[{CJK}”）][。！？]")
_SPEAKER = re.compile(r"\w[\w .]{0,24}: |\w{1,6}：")
_TABLE_RULE = re.compile(r"\|? ?:?-+[-:| ]*\|[-:| ]*$")
_HEADING = re.compile(r"(#{1,6})\s+\S|\*\*[^*]{1,80}\*\*$|[一二三四五六七八九十]{1,3}、[^。！？；，]{1,40}$")
_LINK = re.compile(r"\[(?:[^\[\]\n]|\[[^\[\]\n]{0,100}\]){0,200}+\]\([^()\s]{1,2000}+(?: \"[^\"\n]{0,200}\")?\)")
_PICTURE = re.compile(r"(?:!\[[^\[\]\n]{0,300}\]\([^()\n]{0,2000}\) ?){1,5}")
_COMMENT = re.compile(r"<!--.{0,600}?-->(?=[ \t\r]*(?:\n|\Z))", re.S)
_DEFINITION = re.compile(r"\[(?!\^|\d+\])[^\[\]\n]{1,200}\]: \S+$")
_AROUND_A_TITLE = re.compile(r"^[\W\d_]+|[\W\d_]+$")
_BROWSER_NODE = re.compile(r"- (\w+) .{0,300}(?:\[ref=\w+\]|uid=\w+)")
_SITE_TALK = re.compile(
    r"\b(?:sign(?:ed)? ?(?:in|out|up)|log ?(?:in|out)|refresh your session|skip to (?:main )?content"
    r"|all rights reserved|(?:uses?|accept(?: all)?) cookies|privacy policy|subscribe to our)\b"
    r"|登录|注册账号|版权所有|返回顶部|扫码关注",
    re.I,
)
_SITE_TALK_LINK_CHARS = 600
_LEANS_BACK = re.compile(
    r"(?:(?P<limit>(?:However|Except|Unless|Otherwise|The (?:only )?exception|This (?:does not|doesn't) apply"
    r"|But (?:not|only|if|you))\b|但是?(?!凡|愿)|不过|然而|除非|否则|例外)"
    r"|(?:It|Its|This|These|They|Their|He|She|His|Her|Such)\b|[它他她]们?|该|这(?!里|样的话)|其(?![他它实次])|此(?!外))"
)


class Kind(IntEnum):
    TEXT = 0
    HEADING = 1
    LEAD_IN = 2  # ends in a colon, and announces what follows
    ITEM = 3
    ROW = 4
    CODE = 5
    FENCE = 6  # one line, around text or code that is too long to be one block
    NAVIGATION = 7  # a site's menus, sign-in lines and the like
    CONTROL = 8  # a field in a browser snapshot
    PICTURE = 9
    COMMENT = 10


class Block(NamedTuple):
    start: int
    end: int
    kind: Kind = Kind.TEXT
    heading: int = -1  # the index of the nearest heading above it
    needs: tuple[int, ...] = ()  # the other blocks that it cannot stand without
    labels: tuple[Span, ...] = ()  # such as its speaker or its page's number, which are sent with it
    is_spoken: bool = False


def with_needs(blocks: Sequence[Block], index: int) -> list[int]:
    """The block, what it needs, and what those need."""
    found, newest = {index: None}, [index]
    for _ in range(_MAX_LINKS):
        needs = dict.fromkeys(need for member in newest for need in (blocks[member].heading, *blocks[member].needs))
        if not (newest := [need for need in needs if need >= 0 and need not in found]):
            break
        found |= dict.fromkeys(newest)
    return [*found]


def split(text: str) -> list[Block]:
    splitter = _Splitter(text)
    position = 0
    for opening, closing in _fences(text):
        splitter.add_lines(position, opening.start())
        splitter.add_fenced(opening, closing)
        position = closing.end()
    splitter.add_lines(position, len(text))
    return splitter.finished()


def _fences(text: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    fences = _FENCE.finditer(text) if "```" in text or "~~~" in text else iter(())
    for opening in fences:
        if closing := next((f for f in fences if f[1].startswith(opening[1]) and not f[2].strip()), None):
            yield opening, closing


class _Splitter:
    """Goes down the page once, and remembers the headings, list and table that it is in."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._blocks: list[Block] = []
        self._lines: list[Span] = []  # of prose, as they were before any was unwrapped
        self._headings: list[tuple[int, int]] = []  # the level and block index of each open heading, outermost first
        self._heading = -1
        self._items: list[tuple[int, int]] = []  # the indent and block index of each open list item, outermost first
        self._list_needs: tuple[int, ...] = ()
        self._table: list[int] = []  # its header rows
        self._row: tuple[int, ...] = ()  # its last row that has a first cell
        self._fence_needs: tuple[int, ...] = ()
        self._lead_ins: dict[int, list[int]] = {}  # the index of each lead-in, and those of its list's items

    def finished(self) -> list[Block]:
        for lead_in, items in self._lead_ins.items():
            if self._blocks[items[-1]].end - self._blocks[items[0]].start <= _SHORT_LIST_CHARS:
                self._need(lead_in, *items)
        blocks = self._blocks
        headings = [block.start for block in blocks if block.kind is Kind.HEADING] if self._headings else []
        for label in labels_in(self._text, self._lines, headings):
            first, end = (bisect_left(blocks, (offset,)) for offset in label.governs)
            for index in range(max(0, first - 1), end):
                if (block := blocks[index]).end > label.governs[0] and block.kind is not Kind.HEADING:
                    is_outside = label.span[1] <= block.start or label.span[0] >= block.end
                    labels = (*block.labels, label.span) if is_outside else block.labels
                    blocks[index] = Block(*block[:5], labels, block.is_spoken or label.is_speaker)
        for index in _contents(self._text, blocks) if len(headings) > _LEAST_CONTENTS else ():
            blocks[index] = blocks[index]._replace(kind=Kind.NAVIGATION)
        return blocks

    def add_fenced(self, opening: re.Match[str], closing: re.Match[str]) -> None:
        start, end = opening.start() + len(opening[0]) - len(opening[0].lstrip()), closing.end(1)
        stops = len(_FULL_STOP.findall(self._text, start, end)) if opening[2].strip() in _PROSE_FENCES else 0
        is_prose = end - start > MAX_CHARS and stops > (end - start) / 300
        if end - start <= MAX_BLOCK_CHARS and not is_prose:
            return self._add_announced(start, end, Kind.CODE)
        # Whatever is kept from between the fences brings both of them.
        first = len(self._blocks)
        self._add_announced(start, start + len(opening[0].strip()), Kind.FENCE)
        self._fence_needs, outer = (first,), (list(self._headings), self._heading)
        if is_prose:
            self.add_lines(opening.end(), closing.start())
        else:
            for piece in pieces(self._text, opening.end(), closing.start(), MAX_BLOCK_CHARS // 4):
                self._add(*piece, Kind.CODE)
        self._fence_needs, (self._headings, self._heading) = (), outer
        self._need(first, len(self._blocks), *([] if is_prose else [first + 1]))
        self._add(closing.end(1) - len(closing[0].strip()), end, Kind.FENCE, (first,))

    def add_lines(self, begin: int, stop: int) -> None:
        text = self._text
        given = [(line.start(), line.start() + len(line[0].rstrip())) for line in _LINE.finditer(text, begin, stop)]
        self._lines += given
        lines, comment_end = _unwrapped(text, given), 0
        for place, (start, end) in enumerate(lines):
            line = text[start:end]
            if line[0] == "<" and (comment := _COMMENT.match(text, start, stop)):
                self._add(start, comment_end := comment.end(), Kind.COMMENT)
            if start < comment_end:
                continue
            if "|" in line and self._add_row(start, end, line):
                continue
            self._table = []
            if line[0].isalpha() and end - start > 50 and "](" not in line:  # a shortcut for plain prose
                self._add_paragraph(start, end)
            elif line[0] in "=-" and len(line) > 2 and not line.strip(line[0]) and self._underlines(start):
                last = self._blocks.pop()
                self._add_heading(last.start, end, 1 if line[0] == "=" else 2)
            elif len(line) <= _MAX_HEADING_CHARS and (heading := _HEADING.match(line)):
                self._add_heading(start, end, len(heading[1]) if heading[1] else _UNNUMBERED)
            elif line[0] == "!" and _PICTURE.fullmatch(line):
                self._add(start, end, Kind.PICTURE)
            elif (kind := _furniture(text, lines, place)) is not Kind.TEXT:
                for piece in pieces(text, start, end, MAX_BLOCK_CHARS):
                    self._add(*piece, kind)
            elif LIST_ITEM.match(line):
                self._add_item(start, end)
            else:
                self._add_paragraph(start, end)

    def _add(self, start: int, end: int, kind: Kind, needs: tuple[int, ...] = ()) -> None:
        self._blocks.append(Block(start, end, kind, self._heading, needs + self._fence_needs))

    def _need(self, index: int, *needs: int) -> None:
        self._blocks[index] = self._blocks[index]._replace(needs=self._blocks[index].needs + needs)

    def _lead_in(self) -> tuple[int, ...]:
        """The last block, if it announces what comes now."""
        last = self._blocks[-1] if self._blocks else None
        if not last or not self._text[last.start : last.end].rstrip("*_").endswith((":", "：")):
            return ()
        if last.kind is Kind.TEXT:
            self._blocks[-1] = last._replace(kind=Kind.LEAD_IN)
        return (len(self._blocks) - 1,) if last.kind in (Kind.TEXT, Kind.ITEM) else ()

    def _add_announced(self, start: int, end: int, kind: Kind) -> None:
        """A block that stays or goes with its lead-in, if it has one."""
        lead_in = self._lead_in()
        for index in lead_in:
            self._need(index, len(self._blocks))
        self._add(start, end, kind, lead_in)

    def _underlines(self, start: int) -> bool:
        last = self._blocks[-1] if self._blocks else None
        if not last or last.kind is not Kind.TEXT or last.end - last.start > _MAX_HEADING_CHARS:
            return False
        is_whole_line = last.start == 0 or self._text[last.start - 1] == "\n"
        return is_whole_line and self._text[last.end : start].count("\n") == 1 and self._text[last.end - 1] not in ".。"

    def _add_heading(self, start: int, end: int, level: int) -> None:
        while self._headings and self._headings[-1][0] >= level:
            self._headings.pop()
        self._heading, self._items = self._headings[-1][1] if self._headings else -1, []
        self._add(start, end, Kind.HEADING)
        self._heading = len(self._blocks) - 1
        self._headings.append((level, self._heading))

    def _add_row(self, start: int, end: int, line: str) -> bool:
        blocks, header = self._blocks, self._table
        if blocks and _TABLE_RULE.match(line[:MAX_BLOCK_CHARS]) and blocks[-1].kind in (Kind.ROW, Kind.TEXT):
            blocks[-1] = blocks[-1]._replace(end=end, kind=Kind.ROW)
            self._table, self._row = header or [len(blocks) - 1], ()
        elif len(line) > MAX_BLOCK_CHARS or not (header or line[0] == "|"):
            return False
        elif not header:
            self._table, self._row = [len(blocks)], ()
            self._add_announced(start, end, Kind.ROW)
        else:
            # Under the header, a row with an empty first cell is part of the header. It often holds years or units.
            goes_on = header[-1] == len(blocks) - 1 and len(header) < _MAX_HEADER_ROWS and re.match(r"\|\s*\|", line)
            # Further down, it goes on with the cell above, as where cells were merged.
            is_merged = not goes_on and re.match(r"\|\s*\|", line)
            self._row = self._row if is_merged else () if goes_on else (len(blocks),)
            self._add(start, end, Kind.ROW, (*header, *(self._row if is_merged else ())))
            header += [len(blocks) - 1] if goes_on else []
        return True

    def _indent(self, start: int) -> int:
        return start - self._text.rfind("\n", max(0, start - 40), start) - 1 if start else 0

    def _add_item(self, start: int, end: int) -> None:
        indent = self._indent(start)
        if not self._items:
            self._list_needs = self._lead_in()
        while self._items and self._items[-1][0] >= indent:
            self._items.pop()
        first = len(self._blocks)
        needs = (self._items[-1][1],) if self._items else self._list_needs
        # Bytes, since a Chinese character says about three times as much as a letter.
        is_short = len(self._text[start:end].encode(errors="ignore")) <= MAX_CHARS
        for piece in [(start, end)] if is_short else sentences(self._text, start, end):
            self._add(*piece, Kind.ITEM, needs if len(self._blocks) == first else (first,))
        self._items.append((indent, first))
        for lead_in in self._list_needs:
            self._lead_ins.setdefault(lead_in, []).extend(range(first, len(self._blocks)))

    def _add_paragraph(self, start: int, end: int) -> None:
        text, blocks = self._text, self._blocks
        indent = self._indent(start) if text[start - 1] in " \t" else 0
        if not indent:
            self._items = []
        needs: tuple[int, ...] = (self._items[-1][1],) if self._items else ()
        if blocks and text[blocks[-1].end - 1] in ":：*":
            if indent >= 4 and not needs:
                return self._add_announced(start, end, Kind.CODE)
            for lead_in in (needs := self._lead_in() or needs) if blocks[-1].kind is Kind.TEXT else ():
                self._need(lead_in, len(blocks))
        elif indent >= 4 and blocks and blocks[-1].kind is Kind.CODE:
            is_fenced = text.startswith(("`", "~"), blocks[-1].start)
            if not is_fenced and end - blocks[-1].start <= MAX_BLOCK_CHARS:  # indented code goes on
                blocks[-1] = blocks[-1]._replace(end=end)
                return None
        needs += self._fence_needs
        subject = -1  # the sentence that a pronoun points to
        for place, (first, last) in enumerate(sentences(text, start, end)):
            index, sentence_needs = len(blocks), needs if place == 0 or indent else self._fence_needs
            if not (leaning := _LEANS_BACK.match(text, first)):
                subject = index
            elif leaning["limit"] and index and blocks[-1].kind is Kind.TEXT and self._is_plain(index - 1):
                self._need(index - 1, index)
                sentence_needs += (index - 1,)
            elif subject >= 0:
                sentence_needs += (subject,)
            blocks.append(Block(first, last, Kind.TEXT, self._heading, sentence_needs))

    def _is_plain(self, index: int) -> bool:
        """Whether the block does not open with "however" or the like.

        Linking each of those would chain a whole page.
        """
        leaning = _LEANS_BACK.match(self._text, self._blocks[index].start)
        return not (leaning and leaning["limit"])


def _contents(text: str, blocks: list[Block]) -> Iterator[int]:
    """The lines of a table of contents, which are known because later headings repeat them."""

    def title(block: Block) -> str:
        return _AROUND_A_TITLE.sub("", text[block.start : min(block.end, block.start + _MAX_HEADING_CHARS)]).casefold()

    headings = {title(block): block.start for block in blocks if block.kind is Kind.HEADING}
    is_entry = (b.kind in (Kind.ITEM, Kind.TEXT) and headings.get(title(b), 0) > b.start for b in blocks[:300])
    for is_run, run in groupby(enumerate(is_entry), key=lambda entry: entry[1]):
        if is_run and len(places := [place for place, _ in run]) >= _LEAST_CONTENTS:
            yield from places


def _unwrapped(text: str, lines: list[Span]) -> list[Span]:
    """The same lines, with those that were only wrapped joined."""
    joined = lines[:1]
    for place, ((start, end), (following, last)) in enumerate(pairwise(lines), 1):
        goes_on = (
            text[end - 1] not in ".!?。！？:：|" and text[start] not in "#|" and text.count("\n", end, following) == 1
        )
        if goes_on and _was_wrapped(text, lines, place) and not LIST_ITEM.match(text, following):
            joined[-1] = joined[-1][0], last
        else:
            joined.append(lines[place])
    return joined


def _was_wrapped(text: str, lines: list[tuple[int, int]], place: int) -> bool:
    """Whether line `place` goes on with the sentence before it."""
    (start, end), following = lines[place - 1], text[lines[place][0]]
    if not (following.isalnum() or following in '(["“`$（《'):
        return False
    if following.islower() or text[end - 1] in ",，、":
        return True
    if _SPEAKER.match(text, lines[place][0]):  # people often end a message without a full stop
        return False
    # Otherwise it was wrapped only if the next word would not have fitted on it, and the text near it is prose.
    nearby = lines[max(0, place - 3) : place + 3]
    width, (least, most) = max(b - a for a, b in nearby), (50, 130) if text[end - 1].isascii() else (18, 65)
    next_word = len(text[lines[place][0] : lines[place][0] + 30].split()[0]) if following.isascii() else 2
    is_full = least <= width <= most and end - start + next_word + 1 >= 0.92 * width
    return is_full and bool(_FULL_STOP.search(text, nearby[0][0], nearby[-1][1]))


def _furniture(text: str, lines: list[tuple[int, int]], place: int) -> Kind:
    """NAVIGATION or CONTROL if the line is a menu, a sign-in link or a form field, and TEXT if it is content."""
    start, end = lines[place]
    if node := _BROWSER_NODE.match(text, start, end):
        return Kind.CONTROL if node[1] in ("textbox", "searchbox", "combobox") else Kind.TEXT
    if text[start] == "[" and _DEFINITION.match(text, start, end):
        return Kind.NAVIGATION
    has_link = text.find("](", start, end) >= 0
    if end - start <= (_SITE_TALK_LINK_CHARS if has_link else 40) and _SITE_TALK.search(text, start, end):
        return Kind.NAVIGATION if len(_LINK.sub("", text[start:end])) < 250 else Kind.TEXT
    if has_link and (links := _bare_links(text, start, end)):
        # One link alone may be the download that was asked for, unless it leads back into the page.
        beside = sum(_bare_links(text, *line) for line in lines[max(0, place - 1) : place + 2])
        if max(links, beside) >= 2 or "#" in text[text.find("](", start) : end]:
            return Kind.NAVIGATION
    return Kind.TEXT


def _bare_links(text: str, start: int, end: int) -> int:
    """The number of links in a line that holds nothing else."""
    rest, links = _LINK.subn("", text[start:end])
    return links if len(re.findall(r"[^\W\d]", rest[:200])) <= 3 * links else 0


def is_spoken(blocks: Sequence[Block]) -> bool:
    """Whether they are of a conversation. Its middle tells, since it may have a preamble."""
    return any(block.is_spoken for block in blocks[len(blocks) // 2 :][:3])
