"""Results written out as text: labelled records, tagged records, and lists or sections around a link each."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from ..pages import clean
from ..sources import Source
from .records import describe, role_of


class Listing(NamedTuple):
    start: int
    end: int
    sources: list[Source]


_LABEL = re.compile(
    r"^[ \t>#*-]{0,8}(?:\[?(\d{1,4})[.)\]、] ?)?\**([A-Za-z][A-Za-z _]{1,18}|[\u4e00-\u9fff]{2,4})\**[:：]\**[ \t]*",
    re.M,
)
_LABEL_ALIASES = {"url source": "url", "page": "title", "markdown content": "content", "published time": "date"}
_RUN_IN = re.compile(r"snippet: (.{1,3000}?), title: (.{1,300}?), link: (https?://[^\s\],]+)\]?", re.S)
_TAGGED = re.compile(r"<(result|source|document|doc|item|search_result)(\s[^<>]{0,1000})?>")
_ATTRIBUTE = re.compile(r'(\w{1,30})="([^"]*)"')
_CHILD = re.compile(r"<(\w{1,30})>([^<]*)</\1>")

_ADDRESS = r"https?://(?:[^\s()<>]|\([^\s()]{0,200}\))++"
_LEAD = r"[ \t]{0,8}(?P<mark>(?:#{1,6} )?\**\[?(?P<number>\d{1,4})[.)\]、] ?|#{1,6} )"
_HEAD = re.compile(rf"^(?:{_LEAD}|\*\*)(?P<title>[^\n]+)", re.M)
_LINK_LINE = re.compile(
    rf"^(?:{_LEAD})?[ \t>*•-]{{0,8}}(?:[\w ]{{2,12}}\**[:：]\** ?)?"
    rf"(?:\[(?P<title>[^\n]{{0,300}}?)\]\((?P<linked>{_ADDRESS})\)\**[ :：–—-]{{0,3}}"
    rf"|(?(mark)(?P<plain>[^\n]{{0,300}}?))[(<]?(?P<bare>{_ADDRESS})[)>]?(?(mark)[ :：–—-]{{0,3}}|[ \t\r]*$))",
    re.M,
)
_DATE_LINE = re.compile(r"^[ \t]{0,8}(?:Date published|Published|Date|发布时间|日期)[:：] ?([^\n]{4,40})$", re.M)
_DIVIDER = re.compile(r"\n[ \t]{0,8}(?:={3,}|-{3,})\s*$")
_NEXT_QUERY = re.compile(r"\n={3,}\s[^=]{0,400}$")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_VISIBLE = re.compile(r"\S")


def read_listing(text: str, open_ended: bool) -> Listing | None:
    """The results in `text`. Unless `open_ended`, the last one stops early, since the writer's own words may follow."""
    readers: tuple[Callable[[str, bool], Listing | None], ...] = (_tagged, _labelled, _linked, _run_in)
    return next((found for read in readers if (found := read(text, open_ended))), None)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    """The end of the line or paragraph that holds the first visible character from `start`."""
    first = _VISIBLE.search(text, start)
    stop = first and pattern.search(text, first.end())
    return stop.start() if stop else len(text)


def _tagged(text: str, open_ended: bool) -> Listing | None:
    sources, start, end = [], -1, 0
    while opening := _TAGGED.search(text, end):
        closing = text.find(f"</{opening[1]}>", opening.end())
        if closing < 0:
            break
        body = text[opening.end() : closing]
        children = [(key.removeprefix("document_"), value.strip()) for key, value in _CHILD.findall(body)]
        attributes = [("rank" if key in ("id", "index") else key, v) for key, v in _ATTRIBUTE.findall(opening[2] or "")]
        sources.append(describe(attributes + (children or [("text", body)]))[0])
        start, end = opening.start() if start < 0 else start, closing + len(opening[1]) + 3
    return Listing(start, end, sources) if len(sources) > 1 and all(source.text for source in sources) else None


def _labelled(text: str, open_ended: bool) -> Listing | None:
    labels = [
        (match, key, role)
        for match in _LABEL.finditer(text)
        if (role := role_of(key := _LABEL_ALIASES.get(match[2].lower(), match[2]))[0])
        in ("title", "url", "text", "date")
        and key.lower() not in ("question", "name", "subject", "age")  # far more often the writer's own words
    ]
    if not labels or len({role for _, _, role in labels} - {"date"}) < 2:
        return None
    last, _, last_role = labels[-1]
    if last_role == "text" and open_ended:
        end = len(text)
    else:
        end = _end_of(re.compile("\n"), text, last.end())
    records: list[list[tuple[str, str]]] = []
    for (match, key, role), stop in zip(labels, [match.start() for match, _, _ in labels[1:]] + [end], strict=True):
        if role == labels[0][2] and (role != "text" or key == labels[0][1]):
            records.append([("rank", match[1] or "")])
        value = _DIVIDER.sub("", text[match.end() : stop].rstrip())
        if role != "text":
            value, _, rest = value.strip().partition("\n")
            records[-1] += [("text", rest)] if len(rest.strip()) > 20 else []
        if role == "url" and (address := re.search(_ADDRESS, value)):
            value = address[0]
        elif role == "url":
            records[-1].append(("title", value))  # a site's name, for want of a title
        records[-1].append((key, value.strip()))
    sources = [describe(fields)[0] for fields in records]
    # One or two labels at the head of a page, or among other lines, do not make a list of results.
    if sum(bool(source.text and (source.url or source.title)) for source in sources) < 0.7 * len(sources):
        return None
    if not any(source.url for source in sources) and _LINK_LINE.search(text):
        return None
    return Listing(labels[0][0].start(), end, [source for source in sources if source.text])


def _run_in(text: str, open_ended: bool) -> Listing | None:
    matches = list(_RUN_IN.finditer(text)) if ", link: http" in text and text.count("snippet: ") < 1000 else []
    if not matches:
        return None
    start = matches[0].start() - text.endswith("[", 0, matches[0].start())
    return Listing(start, matches[-1].end(), [Source(clean(m[1]), clean(m[2]), m[3]) for m in matches])


def _linked(text: str, open_ended: bool) -> Listing | None:
    links = list(_LINK_LINE.finditer(text)) if "://" in text else []
    marked = [link for link in links if link["number"]] or [link for link in links if link["mark"]]
    links = marked if len(marked) > 1 else links
    if len(links) < 2:
        return None
    gaps = list(zip([0] + [link.end() for link in links], [link.start() for link in links], strict=False))
    heads = [[] if link["mark"] else list(_HEAD.finditer(text, *gap)) for link, gap in zip(links, gaps, strict=True)]
    if not all(heads):
        heads = [[] for _ in links]
    link_last = all(
        not text[gap[0] : found[0].start()].strip(" \t\r\n-=")
        for gap, found in zip(gaps[1:], heads[1:], strict=True)
        if found
    ) and all(heads)
    titles = [found[0 if link_last and i else -1] if found else None for i, found in enumerate(heads)]
    starts = [
        title.start() if title else link.start() if link["mark"] or link["title"] else _paragraph_start(text, *gap)
        for link, title, gap in zip(links, titles, gaps, strict=True)
    ]
    if link_last or not text[links[0].end() : starts[1]].strip():
        end = links[-1].end()
    elif open_ended:
        end = len(text)
    else:  # the last result has as many paragraphs as the shortest of the others
        bodies = [text[link.end() : start].strip() for link, start in zip(links, starts[1:], strict=False)]
        end = links[-1].end()
        for _ in range(1 + min(len(_BLANK_LINE.findall(body)) for body in bodies)):
            end = _end_of(_BLANK_LINE if any("\n" in body for body in bodies) else re.compile("\n"), text, end)
    sources = [
        _linked_source(text, link, title, start, stop)
        for link, title, start, stop in zip(links, titles, starts, [*starts[1:], end], strict=True)
    ]
    if sum(bool(source.text) for source in sources) < 0.6 * len(sources):
        return None
    return Listing(starts[0], end, [s if s.text else replace(s, text=s.title, title="") for s in sources])


def _paragraph_start(text: str, start: int, stop: int) -> int:
    blanks = [blank.end() for blank in _BLANK_LINE.finditer(text, start, stop)]
    return blanks[-1] if blanks else start


def _linked_source(text: str, link: re.Match[str], head: re.Match[str] | None, start: int, stop: int) -> Source:
    title = head["title"] if head else link["title"] or link["plain"] or ""
    before, after = text[head.end() if head else start : link.start()].strip(), text[link.end() : stop].rstrip()
    if not title and after and "\n" not in before:
        title, before = before, ""
    body = _DIVIDER.sub("", _NEXT_QUERY.sub("", f"{before}\n{after}"))
    date = _DATE_LINE.search(body, 0, 200)
    if date:
        body = body[: date.start()] + body[date.end() :]
    number = (head or link)["number"] or ""
    return Source(
        clean(body), clean(title.strip(" *-–—:|\r")), link["linked"] or link["bare"], date[1] if date else "", number
    )
