"""Decide which stretches of a message are search results or pages. When in doubt, none are."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from .. import blocks
from ..cache import Cache, fingerprint
from ..pages import clean, is_html, read_page
from ..sentences import CJK
from ..sources import ANSWER, Source
from . import literals
from .listings import read_listing
from .records import Encrypted, Records


@dataclass(frozen=True)
class Origin:
    """Who wrote a text, which sets how much it must look like results before it counts as such."""

    # "search": a tool that searches or fetches. "declared": the user said so. "tool": any other tool.
    kind: Literal["system", "user", "tool", "search", "declared"]
    url: str = ""  # the page that the call asked for


@dataclass(frozen=True)
class Reply:
    """One stretch of results, `text[start:end]`."""

    start: int
    end: int
    sources: tuple[Source, ...]
    total: int  # results in the engine's reply
    form: Literal["results", "page", "html", "fitted"] = "results"


_MARKERS = (
    ("<search_results>", "</search_results>"),
    ("[搜索结果开始]", "[搜索结果结束]"),
    ("<tool_response>", "</tool_response>"),
)
_DATA_START = re.compile(
    r"""(?:^|(?<=[:：]))[ \t]{0,8}(?=\[\s*(?:[\[{(]|\w+\(|["'])|\{\s*["']|page_content='|[A-Z]\w+\(\w+=)""", re.M
)
_MAX_DATA_ATTEMPTS = 8
_QUICK_CHARS = 500  # a chat line is not worth a place in the cache
_MAX_PREAMBLE = 600  # characters of a tool's own words around its results
_WRAPPING = re.compile(r"\s*(?:```\w*)?\s*")
_CODE_OR_LOG_LINE = re.compile(
    r"[{};]\s*$|^\s*(?:def|class|import|from|return|if|for|at|File|#include)\b.*[:()\"]|^\W{0,3}\d{2,4}[-/:]\d\d"
    r"|^\S+:\d+:|^\W{0,3}(?:INFO|WARN|ERROR|DEBUG)|^[-dl][-rwx]{9}|^\s*[\w.]+ ?= ?\S|^(?:[^,\t]*(?:,(?! )|\t)){3}"
)
_SENTENCE_END = re.compile(rf"[a-z)\"”][.!?](?:\s|$)|[{CJK}”）][。！？]")

_found: Cache[tuple[Reply, ...]] = Cache(megabytes=64, entries=1200)


def find_replies(text: str, origin: Origin) -> tuple[Reply, ...]:
    key = (fingerprint(text), origin)
    replies = _found.find(key)
    if replies is None:
        try:
            replies = tuple(_find(text, origin))
        except Encrypted:
            replies = ()
        if replies or len(text) > _QUICK_CHARS:
            _found.put(key, replies, sum(2 * len(source.text) + 400 for reply in replies for source in reply.sources))
    return replies


def _find(text: str, origin: Origin) -> Iterator[Reply]:
    if origin.kind in ("system", "user") and (marked := list(_marked(text, origin))):
        yield from marked
    elif fitted := list(_fitted(text)) if origin.kind != "system" else []:
        # A tool's page could quote our format to keep the text around it from being cut.
        if origin.kind == "user" or len(text) - sum(reply.end - reply.start for reply in fitted) <= _MAX_PREAMBLE:
            yield from fitted
        else:
            yield from _read(text, origin)
    elif origin.kind != "system":
        yield from _read(text, origin)


def _marked(text: str, origin: Origin) -> Iterator[Reply]:
    # A system prompt may show what a tool's response looks like.
    markers = dict(_MARKERS[:2] if origin.kind == "system" else _MARKERS)
    openings = re.compile("|".join(map(re.escape, markers)))
    position = 0
    while opening := openings.search(text, position):
        end = text.find(markers[opening[0]], opening.end())
        if end < 0:
            return
        start = text.rfind(opening[0], opening.start(), end) + len(opening[0])  # the marker may be named before use
        inner = text[start:end]
        start += len(inner) - len(inner.lstrip())
        kind: Literal["search", "declared"] = "search" if opening[0] == "<tool_response>" else "declared"
        for reply in _find(inner.strip(), Origin(kind)):
            yield replace(reply, start=start + reply.start, end=start + reply.end)
        position = end


def _fitted(text: str) -> Iterator[Reply]:
    for match in blocks.RESULTS.finditer(text):
        sources = blocks.read_entries(match[3])
        if sources is not None and len(sources) == int(match[1]):
            yield Reply(match.start(), match.end(), tuple(sources), int(match[2]), "fitted")


def _read(text: str, origin: Origin) -> Iterator[Reply]:
    from_tool, vouched = origin.kind != "user", origin.kind in ("search", "declared")
    if from_tool and is_html(text):
        yield _reply(0, len(text), [read_page(text, origin.url)], "html")
        return
    data, is_data = _read_data(text, origin)
    if data:
        yield from data
        return
    if not is_data and (listing := read_listing(text, open_ended=from_tool)):
        start, end, sources = listing
        linked = sum(bool(source.url) for source in sources)
        # A fetched page may hold a list of links, but its text is not theirs.
        inside_page = from_tool and (start > _MAX_PREAMBLE or len(text) - end > _MAX_PREAMBLE)
        inside_page |= bool(origin.url) and sources[0].url != origin.url
        if not inside_page and (vouched or linked >= 2):
            yield _reply(0 if from_tool and _only_announces(text[:start]) else start, end, sources)
            return
    if from_tool and text.strip() and (origin.kind == "declared" or (not is_data and _is_page(text, vouched))):
        yield _reply(0, len(text), [read_page(text, origin.url)], "page")


def _read_data(text: str, origin: Origin, depth: int = 0) -> tuple[list[Reply], bool]:
    """The replies among the data in `text`, and whether the text is mostly data, results or not."""
    replies, position, data_chars = [], 0, 0
    if text.startswith('"') and (quoted := literals.parse(text)) and quoted[1] >= len(text.rstrip()) and depth < 3:
        sources = _read_nested(quoted[0], origin, depth + 1) if isinstance(quoted[0], str) else []
        return ([_reply(0, len(text), sources)], True) if sources else ([], False)
    attempts = 0
    while attempts < _MAX_DATA_ATTEMPTS and (opening := _DATA_START.search(text, position)):
        start = opening.end()
        value, end = literals.parse(text, start) or (None, start + 1)
        records = Records(lambda inner: _read_nested(inner, origin, depth + 1) if depth < 3 else [])
        records.walk(value)
        sources = records.sources()
        prose = sum(len(source.text) for source in sources if source.title or len(source.text) > 60)
        is_reading = prose > 0.15 * (end - start) and records.data_records <= len(sources) / 2
        plausible = origin.kind == "declared" or (origin.kind == "search" and is_reading)
        lone_page = origin.kind != "user" and prose > 0.5 * (end - start)
        certain = records.unmistakable and (len(sources) > 1 or lone_page or origin.kind == "search")
        if sources and (certain or plausible):
            if _WRAPPING.fullmatch(text[:start]) and _WRAPPING.fullmatch(text[end:]):
                start, end = 0, len(text)
            replies.append(_reply(start, end, [replace(s, url=s.url or origin.url) for s in sources]))
        else:
            attempts += 1
        data_chars += end - start
        position = end
    is_data = data_chars > 0.6 * len(text)
    return (replies if origin.kind == "user" or len(text) - data_chars <= _MAX_PREAMBLE or is_data else []), is_data


def _read_nested(text: str, origin: Origin, depth: int) -> list[Source]:
    replies, is_data = _read_data(text, origin, depth)
    if replies or is_data:
        return [source for reply in replies for source in reply.sources]
    listing = read_listing(text, open_ended=True)
    whole = listing and listing.start <= _MAX_PREAMBLE and len(text) - listing.end <= _MAX_PREAMBLE
    return listing.sources if listing and whole and listing.sources[0].url and not origin.url else []


def _only_announces(preamble: str) -> bool:
    """A line such as "Found 9 results for ...", which the block's own opening line replaces."""
    lines = [line for line in preamble.splitlines() if line.strip()]
    return all(
        re.search(r"^#|\d+ results|results for|[条个](?:搜索)?结果|搜索结果[:：]?$", line, re.I) for line in lines
    )


def _is_page(text: str, vouched: bool) -> bool:
    if len(text) < 4000 and '<cut shown="' in text:  # what a fit left of a log is too little to be known for one
        return False
    sample = text[:20_000]
    lines = [line[:300] for line in re.sub(r"(?s)```.*?```", "", sample).splitlines() if line.strip()]
    if sum(bool(_CODE_OR_LOG_LINE.search(line)) for line in lines) > 0.3 * len(lines):
        return False
    return vouched or (len(text) > 8000 and len(_SENTENCE_END.findall(sample)) > len(sample) / 300)


def _reply(start: int, end: int, sources: list[Source], form: Literal["results", "page", "html"] = "results") -> Reply:
    """Results keep the numbers they came with, unless those are missing or start again for each query."""
    given = [source.number for source in sources if source.number and source.number != ANSWER]
    usable = len(set(given)) == len(given) and all(len(number) < 7 for number in given)
    following = max(map(int, given), default=0) if usable else 0
    numbered = []
    for source in sources:
        if source.number != ANSWER and not (usable and source.number):
            following += 1
            source = replace(source, number=str(following))
        numbered.append(replace(source, url=clean(source.url)))
    return Reply(start, end, tuple(numbered), len(numbered), form)
