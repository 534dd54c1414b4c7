"""Read the marks on a line that may belong to a record's frame: its bullet, number, label and link.

Each becomes a key, without the parts that vary between records. So "Source 1:" and "Source 2:" have the same key.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .prompts import NAMES_A_SEARCH, NAMES_MATERIAL, lines_of
from .roles import role_of

ADDRESS = re.compile(r"https?://(?:[^\s()<>\[\]\"'|\u3000-\u303f\uff00-\uffef]|'\w|\([^\s()]{0,200}\))++")

# The kinds of key: a label, a bullet or number with a link, one without, and a source in brackets at the line's end.
LABEL, LINK, LEAD, TRAILING = "label ", "link ", "lead ", "trailing"
NUMBERED = ("#.", "#、", "#)", "#:", "[#]")  # how the key of a numbered line ends

_HEAD_CHARS = 500
_NAMES_TEXT = re.compile(r"\b(?:contents?|file)\b|文件|内容", re.I)
_RULE = re.compile(r"(?:`{3}|~{3})\w{0,20}$|[^\w\s][\W_]{2,}$")
_START = re.compile(
    r"""
    (?:</?(?:br|hr|b|strong|p|li|h\d)\ ?/?>){0,4}+
    (?P<bullet>(?:[^\w\s\[(【<{"'“‘《「]{1,20}+[ \t]{0,3}+){0,3}+)
    (?: (?: (?P<count>\d{1,4})(?P<stop>[.、):])(?!\d)
          | [\[(【]{1,2}\^?(?P<id>\d{1,9}|(?<!\()(?![A-Z]{3,9}[\]】])[A-Za-z\d_.:†-]{1,40})  # "[PDF]" is no id
            \^?[\])】]{1,2}(?!\()[.:：]? )
        [ \t]{0,3}+\**+ )?
    (?P<open>[\[(【<{]{0,3}+)
    (?: (?P<name>/?[^\W\d_]{1,20}+(?:[ _-][^\W\d_]{1,20}+(?![\dA-Za-z]|://)){0,4}+)
        (?: (?:[ _#=\[(-]{0,2}|[:：]\ ?(?=[\w-]{1,40}(?:$|[\])】>|,])))"?
            (?P<label_id>(?=[A-Za-z_-]{0,20}\d)[A-Za-z\d_-]{1,40}+)"?
            (?:\ ?(?P<word>[^\W\d]{1,8})(?=[\]】>]|(?<![a-z])[:：]))? [\])】>*]{0,3}[:：]?\**
          | \**[\]】>]?(?P<colon>[:：])(?!//)\** | (?P<close>[\]】>]{1,3})(?!\() | (?P<link>\ )(?=https?://)
          | (?=\ [\[(]) | $ ) )?
    """,
    re.X,
)
_REST_OF_ID = re.compile(r"[!-~]{1,200}(?![!-~])")
_TOKENS_AND_ID = re.compile(r"((?:<\|\w{1,30}\|>){1,3})([\w-]{1,40})")
_OPENER = re.compile(r"""<\w{1,40}> ?|[^\W\d][\w ]{0,30}[:：] ?["“]?""")
_TRAILING = re.compile(r"[\[(（【](?P<name>[^\W\d]{1,12})?[:： ]{0,2}(?P<id>[^\s\[\]()（）【】]{1,300})[\])）】]\.?$")


class Line(NamedTuple):
    start: int
    end: int
    apart: bool  # after a blank line or a rule
    # Lines that play the same part in a frame share a key. Its value is the offset where the text after the mark
    # begins.
    keys: dict[str, int]
    name: str = ""  # its label
    id: str = ""
    url: str = ""
    rule: str = ""  # how it begins, if it is a rule or a fence

    @property
    def role(self) -> str:
        """What its label means, as a key in data would."""
        return role_of(self.name)[0] if self.name.lower() not in ("question", "subject", "age") else ""

    @property
    def names_material(self) -> bool:
        is_named = bool(NAMES_MATERIAL.search(self.name) or _NAMES_TEXT.search(self.name))
        return is_named or self.role in ("title", "url", "text")

    def is_strong(self, key: str) -> bool:
        """Whether this key of the line would hardly repeat by chance."""
        if key.startswith(LABEL):
            return self.names_material or bool(self.id)
        return key.startswith((LINK, TRAILING)) or key.endswith("[#]")


def read_lines(text: str, start: int, end: int) -> list[Line]:
    lines: list[Line] = []
    for first, last in lines_of(text, start, end):
        apart = not lines or bool(lines[-1].rule) or text.count("\n", lines[-1].end, first) > 1
        lines.append(_read(text, first, last, apart))
    return lines


def places_of(lines: Sequence[Line]) -> dict[str, list[int]]:
    """For each key, the lines that have it."""
    places: dict[str, list[int]] = {}
    for place, line in enumerate(lines):
        for key in line.keys:
            places.setdefault(key, []).append(place)
    return places


def without_opener(text: str, lines: list[Line]) -> list[Line]:
    """A template may put the first record of a list on the line of its own tag or label, as in `Context: Source 1`."""

    def after(opener: str, line: Line) -> Line:
        """The rest of the line if it looks like a record's first, and otherwise the line."""
        if line.role or line.start + len(opener) >= line.end or not text.startswith(opener, line.start):
            return line
        rest = _read(text, line.start + len(opener), line.end, True)
        return rest if any(uses[key] for key in rest.keys) else line

    uses = Counter(key for line in lines for key in line.keys if key.startswith((LABEL, LINK)) or key.endswith("[#]"))
    for line in lines[:200]:
        opener = _OPENER.match(text, line.start, line.end)
        is_tag = bool(opener and opener[0].startswith("<"))
        is_record = line.url or (line.names_material and not NAMES_A_SEARCH.search(line.name))
        if is_record and not is_tag and any(uses[key] > 1 for key in line.keys):
            break
        if opener and after(opener[0], line) is not line:
            return [after(opener[0], other) if other is line or is_tag else other for other in lines]
    return lines


def _read(text: str, start: int, end: int, apart: bool) -> Line:
    head = text[start : min(end, start + _HEAD_CHARS)]
    if _RULE.match(head):
        return Line(start, end, apart, {}, rule=head[:3])
    if tokens := _TOKENS_AND_ID.match(head):
        words = re.sub(r"[\W_]+", " ", tokens[1]).strip()
        return Line(start, end, apart, {f"{LABEL}{tokens[1]}": start + tokens.end()}, words, tokens[2])
    parts = _START.match(head)
    assert parts
    address = ADDRESS.search(head) if "://" in head and not head.startswith("![") else None
    number = "[#]" if parts["id"] else f"#{parts['stop']}" if parts["count"] else ""
    lead, opening, value = parts["bullet"].replace(" ", "") + number, parts["open"], start + parts.start("open")
    keys = {}
    is_label = any(parts.group("label_id", "colon", "close", "open")) or lead.strip("-*+•") not in ("", "#.")
    name = parts["name"] if is_label or (parts["link"] and _NAMES_TEXT.search(parts["name"])) else ""
    if name:
        # An id may go on, as in "guide-3.pdf#page=2:".
        rest = _REST_OF_ID.match(head, parts.end()) if parts.end() == parts.end("label_id") else None
        keys[f"{LABEL}{lead}{opening}{name} {parts['word'] or ''}"] = start + (rest or parts).end()
        name += f" {parts['word']}" if NAMES_MATERIAL.search(parts["word"] or "") else ""
    if address and (lead or opening[:1] == "[" or address.start() == parts.start("open") or end - start < 250):
        keys[f"{LINK}{lead or opening[:1]}"] = value
    if lead:
        keys[f"{LEAD}{lead}"] = value
    last = _TRAILING.search(text, max(start + 1, end - 340), end) if text[end - 1] in ")]）】." else None
    if last and opening == "[" and text.find("]", start, end) == last.start() - 1:
        last = None  # the whole line is one link
    if last and ("://" in last[0] or (NAMES_MATERIAL.search(last["name"] or "") and re.search(r"\d", last["id"]))):
        keys[TRAILING] = last.start()
    line_id = parts["id"] or parts["count"] or parts["label_id"] or ""
    return Line(start, end, apart, keys, name or "", line_id, address[0].rstrip(".,;:") if address else "")
