"""Decide which stretches of a message are retrieved material. When in doubt, none are."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile, pairwise
from typing import Literal

from .. import marks
from ..cache import Cache, fingerprint
from ..documents import ANSWER, Document, Material
from ..sentences import CJK
from . import bare, literals, prompts
from .data import Data, find_data, in_place
from .fields import Run
from .lined import lined_runs
from .owners import enclosure
from .pages import is_html, read_page
from .records import Encrypted
from .snapshots import is_snapshot, read_snapshot
from .subtitles import are_subtitles
from .tagged import tagged_runs


@dataclass(frozen=True)
class Origin:
    """Who wrote a text, which sets how much it must look like material before it counts as such."""

    # "search": a tool that searches or fetches. "tool": any other tool.
    kind: Literal["system", "user", "assistant", "tool", "search"]
    url: str = ""  # the page that the call asked for
    declared: bool = False  # a setting or a marker says that it is material
    tags: tuple[str, ...] = ()  # the tags that the settings say hold retrieved context
    asks: bool = False  # the user's question is in this message, rather than in one beside it
    observes: bool = False  # it is the result of a search that the assistant asked for in plain text
    screens: bool = False  # it is only asked what to mask and block, so whatever looks like results counts
    rewrite: bool = False  # the results may be rewritten in our frame, as the caller does not need the app's

    @property
    def is_prompt(self) -> bool:
        return self.kind in ("system", "user", "assistant")


OBSERVATION = re.compile(
    r"^[\W_]{0,4}(?:observation|tool (?:result|output|response)|观察|工具结果)s?\W{0,3}?[:：\]>\n]", re.I | re.M
)

_MARKERS = {"<search_results>": "</search_results>", "[搜索结果开始]": "[搜索结果结束]"}
_TOOL_RESPONSE = {"<tool_response>": "</tool_response>"}
_QUICK_CHARS = 500  # a text this short with no material is quick to read again, so it is not cached
_MAX_TOOL_WORDS = 3000  # characters; with more text than this around them, results are only a list inside a page
_NEAR_CHARS = 1000  # this much text on each side of a run is searched for words that introduce it
_MAX_LEAD_IN_BYTES = 400
_MAX_MATERIALS = 200  # in one text; with more, their frames alone would fill the window
_LONG_ANSWER_CHARS = 6000  # a shorter list of sources in the model's message is its answer
_NEXT_LINE = re.compile(r"\s*+(.{1,2})")
_FENCE_BEFORE, _FENCE_AFTER = re.compile(r"```\w{0,10}\s{0,8}$"), re.compile(r"\s{0,8}```")
_CODE_OR_LOG_LINE = re.compile(
    r"[{};]\s*$|^\s*(?:def|class|import|from|return|if|for|at|File|#include)\b.*[:()\"]|^\W{0,3}\d{2,4}[-/:]\d\d"
    r"|^[!-~]+:\d+:|^\W{0,3}(?:INFO|WARN|ERROR|DEBUG)|^[-dl][-rwx]{9}|^\s*[\w.]+ ?= ?\S"
)
_TIME = re.compile(r"^\W{0,3}\d[\d:/ .,-]{3,24}\W{0,3}")
_CELL_END = re.compile(r",(?! )|\t")
_SENTENCE_END = re.compile(rf"[a-z)\"”][.!?](?:\s|$)|[{CJK}”）][。！？]")

_found: Cache[tuple[Material, ...]] = Cache(megabytes=64)


def read(text: str, origin: Origin) -> tuple[Material, ...]:
    """The retrieved material in `text`, in order. It may be cut even when the request is within its ceiling."""
    return materials if len(materials := read_all(text, origin)) <= _MAX_MATERIALS else ()


def read_all(text: str, origin: Origin) -> tuple[Material, ...]:
    key = (fingerprint(text), origin)
    materials = _found.find(key)
    if materials is None:
        try:
            materials = tuple(_find(text, origin))
        except Encrypted:
            materials = ()
        if materials or len(text) > _QUICK_CHARS:
            _found.put(key, materials, sum(4 * len(d.text) + 400 for m in materials for d in m.documents))
    return materials


def read_pasted(text: str, origin: Origin, stands_alone: bool) -> Material | None:
    """What could be excerpted in a prompt that is too long: a bare block of context, or text beside a request.

    `stands_alone`: the request may be in another part of the message.
    """
    spans = [bare.announced(text, only_searches=False, asks=origin.asks)]
    if origin.kind == "user":
        spans.append(bare.pasted(text) or ((0, len(text)) if stands_alone and len(text) > _MAX_TOOL_WORDS else None))
    found = sorted(filter(None, spans), key=lambda span: span[1] - span[0])
    if not found:
        return None
    # Prefer the announced block, so that the words around it stay whole, unless those are long as well.
    is_most = spans[0] and len(text) - (spans[0][1] - spans[0][0]) <= _MAX_TOOL_WORDS
    return replace(bare.bare_material(text, *(spans[0] if spans[0] and is_most else found[-1])), form="pasted")


def _find(text: str, origin: Origin) -> list[Material]:
    if not origin.is_prompt:
        fitted = list(_fitted(text))
        # A page could imitate our block to avoid being cut, so the block counts only if little else is around it.
        return fitted if fitted and _outside(text, fitted) <= _MAX_TOOL_WORDS else _in_reply(text, origin)
    return list(_marked(text, origin)) or list(_fitted(text)) or _in_prompt(text, origin)


def _outside(text: str, materials: Sequence[Material | Run | Data]) -> int:
    return len(text) - sum(material.end - material.start for material in materials)


def _fitted(text: str) -> Iterator[Material]:
    for match in marks.RESULTS.finditer(text):
        remarks, documents = marks.read_entries(match[3])
        if len(documents) == int(match[1]) and len(remarks) <= _MAX_TOOL_WORDS:
            yield Material(match.start(), match.end(), tuple(documents), int(match[2]), "fitted", remarks)


def _marked(text: str, origin: Origin) -> Iterator[Material]:
    # A system prompt may show what a tool's response looks like.
    markers = _MARKERS | {f"<{tag}>": f"</{tag}>" for tag in origin.tags}
    for marker, start, end in bare.between(text, markers | ({} if origin.kind == "system" else _TOOL_RESPONSE)):
        inner = text[start:end]
        if marker in _TOOL_RESPONSE:
            found = _find(inner, Origin("search"))
        else:
            found = list(_fitted(inner)) or _in_prompt(inner, replace(origin, declared=True))
        yield from (replace(material, start=start + material.start, end=start + material.end) for material in found)


def _in_prompt(text: str, origin: Origin) -> list[Material]:
    """Material that is edited in place, where the words around it present it as such."""
    if origin.declared and is_html(text):
        return [_rewritten(0, len(text), [read_page(text)], form="html")]
    data = list(find_data(text, lambda inner: _nested(inner, origin, 1)))
    found = [value for value in data if value.documents and (value.is_reading or origin.declared)]
    found = [value for value in found if value.records.unmistakable] or found  # a long query is no result
    if found and _is_presented(text, found, found[0].records.unmistakable, origin):
        return [_with_cited(in_place(text, value), value) or _from_data(text, value) for value in found]
    if _outside(text, data) < 0.4 * len(text) and not origin.declared:
        return []
    runs = [
        run
        for run in _runs(text, not origin.declared, origin.asks and not origin.declared)
        if origin.declared or not run.records[0].is_data
    ]
    runs = [run for run in runs if _is_presented(text, [run], run.linked or run.named, origin)]
    runs = list(dropwhile(lambda run: _is_list_in_a_text(text, run), runs))
    if runs and not (origin.declared and _outside(text, runs) > _MAX_TOOL_WORDS):
        around = None if origin.declared else enclosure(text, runs[0].start, runs[-1].end, of_material=True)
        return _each_in_place(text, _up_to(text, runs, len(text) if origin.declared else around[1] if around else 0))
    if origin.declared:
        return [bare.bare_material(text, 0, len(text))]
    span = bare.announced(text, only_searches=True, asks=origin.asks) if origin.kind != "assistant" else None
    return [replace(bare.bare_material(text, *span), is_open=True)] if span else []


def _runs(text: str, is_prompt: bool, asks: bool = False) -> list[Run]:
    return list(tagged_runs(text)) or lined_runs(text, is_prompt, asks)


def _is_list_in_a_text(text: str, run: Run) -> bool:
    """Whether a plain frame begins in the midst of prose, as a document's own list or footnotes do."""
    if text.startswith("<", run.start) or (run.named and (run.has_ids or run.linked)):
        return False
    before = [text[start:end] for start, end in prompts.lines_of(text, max(0, run.start - _NEAR_CHARS), run.start)]
    return prompts.width("".join(before)) > _MAX_LEAD_IN_BYTES and not prompts.leads_in(before[-1])


def _is_presented(text: str, found: Sequence[Run | Data], speaks_for_itself: bool, origin: Origin) -> bool:
    start, end = found[0].start, found[-1].end
    before, after = text[max(0, start - _NEAR_CHARS) : start], text[end : end + _NEAR_CHARS]
    if origin.declared or origin.observes or OBSERVATION.search(before):
        return True
    if origin.kind == "assistant":
        return end - start > _LONG_ANSWER_CHARS and speaks_for_itself and prompts.presents(before[-200:])
    if not speaks_for_itself:  # the records do not look like results, so the words before them must say that they are
        return prompts.presents(before.rstrip()[-200:])
    # With no word beside them, an app has sent them as a message of their own.
    if origin.kind == "user" and (origin.screens or not (origin.asks or f"{before}{after}".strip())):
        return True
    is_tagged = text.startswith("<", start) and bool(prompts.NAMES_MATERIAL.search(text, start, start + 20))
    return is_tagged or prompts.presents(f"{before} {after}")


def _up_to(text: str, runs: Sequence[Run], end: int) -> list[Run]:
    """With all before `end` as the doubtful text of the last record, since no one else's words are sure to be there."""
    last, end = runs[-1], len(text[:end].rstrip())
    is_followed = last.is_open and end > last.end
    return [*runs[:-1], replace(last, doubt=end - last.records[-1].end) if is_followed else last]


def _each_in_place(text: str, runs: Sequence[Run]) -> list[Material]:
    """Each group is a material of its own, so that the headers between them stay."""
    return [_in_place(text, group) for run in runs for group in run.by_group()]


def _in_place(text: str, run: Run) -> Material:
    gaps = [text[a.end : b.start] for a, b in pairwise(run.records)]
    documents = numbered([record.in_place(text, gap) for record, gap in zip(run.records, [*gaps, ""], strict=True)])
    # The lines after an open run may belong to the last record. It stays, or they would seem to be another's.
    after = _NEXT_LINE.match(text, run.end)
    documents[-1] = replace(documents[-1], stays=bool(run.doubt or (run.is_open and after and after[1][:2] != "</")))
    tail = text[run.records[-1].end : run.end]
    return Material(run.start, run.end, tuple(documents), len(documents), tail=tail, is_open=run.is_open)


def _in_reply(text: str, origin: Origin, depth: int = 0) -> list[Material]:
    """The material in a tool's reply.

    `depth` is above 0 for a reply nested in a JSON string. There only lists of results count, and pages do not.
    """
    if not depth and (is_html(text) or (origin.kind == "search" and are_subtitles(text))):
        return [_rewritten(0, len(text), [read_page(text, origin.url)], form="html")]
    quoted, end = (text.startswith('"') and literals.parse(text)) or (None, 0)
    if isinstance(quoted, str) and end >= len(text.rstrip()) and (documents := _nested(quoted, origin, depth + 1)):
        return [_rewritten(0, len(text), documents)]
    data = list(find_data(text, lambda inner: _nested(inner, origin, depth + 1)))
    is_data = _outside(text, data) < 0.4 * len(text)
    found = [value for value in data if value.documents and _holds_results(value, origin)]
    if found and (is_data or _outside(text, found) <= _MAX_TOOL_WORDS):
        return [_from_data(text, value, origin.url) for value in found]
    if not depth and not is_data and is_snapshot(text):
        page, remarks = read_snapshot(text, origin.url)
        return [_rewritten(0, len(text), [page], remarks, "page")]
    if not is_data and (runs := _listed(text, origin)):
        is_plain = all(run.linked and all(record.is_plain for record in run.records) for run in runs)
        runs = _up_to(text, runs, len(text))
        if not (is_plain or depth or origin.rewrite):
            return _each_in_place(text, runs)
        documents = [record.rewritten(text) for run in runs for record in run.records]
        tail = text[runs[-1].records[-1].end : runs[-1].end].strip()
        documents[-1] = replace(documents[-1], stays=bool(tail))
        return [replace(_rewritten(runs[0].start, runs[-1].end, documents), tail=tail)]
    if not depth and text.strip() and (origin.declared or (not is_data and _is_page(text, origin.kind == "search"))):
        start, end = (
            prompts.lines_of(text, max(0, len(text) - 400), len(text))[-1:][0] if text[-400:].strip() else (0, 0)
        )
        cursor = text[start:end] if start and prompts.PAGING.search(text, start, end) else ""
        return [_rewritten(0, len(text), [read_page(text[:start] if cursor else text, origin.url)], cursor, "page")]
    return []


def _holds_results(data: Data, origin: Origin) -> bool:
    records, half = data.records, len(data.documents) / 2
    if origin.declared:
        return True
    if origin.kind == "search":
        return data.is_reading or (records.unmistakable and records.data_records <= half)
    is_certain = records.unmistakable and max(records.data_records, records.unfamiliar) <= half
    return is_certain and (len(data.documents) > 1 or data.prose_share > 0.5)


def _listed(text: str, origin: Origin) -> list[Run]:
    """The runs of records, if they make up most of the reply. A list of links inside a page does not count."""
    runs = _runs(text, is_prompt=False)
    if not runs or _outside(text, runs) > min(_MAX_TOOL_WORDS, max(600, len(text) // 3)):
        return []
    first = runs[0]
    # One fetched page is one source, whatever links it holds. Its reply may have a header, or come in chunks.
    is_headed = len(runs) == len(first.records) == 1 and first.start == 0
    if origin.url and not is_headed and {record.about.url for run in runs for record in run.records} != {origin.url}:
        return []
    if origin.declared:
        return runs
    is_vouched = (first.linked and len(first.records) > 1) or (
        origin.kind == "search" and (first.named or first.linked or first.has_ids)
    )
    return runs if is_vouched and not first.records[0].is_data else []


def _nested(text: str, origin: Origin, depth: int) -> list[Document]:
    """The results in a string inside data, as MCP sends them."""
    kind: Literal["search", "tool"] = "search" if origin.kind == "search" else "tool"
    found = _in_reply(text, Origin(kind, origin.url, origin.declared), depth) if depth <= 3 else []
    documents = [document for material in found for document in material.documents]
    return documents if _outside(text, found) <= 600 else []


def _is_page(text: str, vouched: bool) -> bool:
    # A log that we cut earlier may be too short to be recognised as a log.
    if len(text) < 4000 and '<cut shown="' in text:
        return False
    sample = text[:20_000]
    lines = [line for line in re.sub(r"(?s)```.*?```", "", sample).splitlines() if line.strip()]
    # A transcript has times as a log does, but sentences follow them.
    bare_lines = (_TIME.sub("", line) if vouched and _SENTENCE_END.search(line) else line for line in lines)
    if sum(bool(_CODE_OR_LOG_LINE.search(line[:300])) for line in bare_lines) > max(1, 0.3 * len(lines)):
        return False
    cells = Counter(len(_CELL_END.findall(line)) for line in lines)
    if any(ends > 1 and rows > max(2, 0.5 * len(lines)) for ends, rows in cells.items()):
        return False
    return vouched or (len(text) > 8000 and len(_SENTENCE_END.findall(sample)) > len(sample) / 300)


def _from_data(text: str, data: Data, url: str = "") -> Material:
    start, end = data.start, data.end
    opening, closing = _FENCE_BEFORE.search(text, max(0, start - 30), start), _FENCE_AFTER.match(text, end)
    if opening and closing:
        start, end = opening.start(), closing.end()
    if not (text[:start].strip() or text[end:].strip()):
        start, end = 0, len(text)
    material = _rewritten(start, end, [replace(d, url=d.url or url) for d in data.documents], data.remarks)
    return _with_cited(material, data) or material


def _with_cited(material: Material | None, data: Data) -> Material | None:
    """Mark the sources that the engine's own answer cites to stay, so that its citations still point to something."""
    if material is None:
        return None
    said = " ".join(answer.text for answer in data.records.answers)
    cited = set(marks.cited(said))
    documents = (replace(d, stays=True) if d.number in cited else d for d in numbered(material.documents))
    return replace(material, documents=tuple(documents))


def _rewritten(
    start: int,
    end: int,
    documents: list[Document],
    remarks: str = "",
    form: Literal["results", "page", "html"] = "results",
) -> Material:
    return Material(start, end, tuple(numbered(documents)), len(documents), form, remarks)


def numbered(documents: Sequence[Document]) -> list[Document]:
    """Results keep the numbers they came with, unless those are missing or start again for each query."""
    given = [document for document in documents if document.number and document.number != ANSWER]
    # Chunks of one page may share its number.
    usable = len({document.number for document in given}) == len({(d.number, d.url) for d in given})
    following = max((int(document.number) for document in given), default=0) if usable else 0
    result = []
    for document in documents:
        if document.number != ANSWER and not (usable and document.number):
            following += 1
            document = replace(document, number=str(following))
        result.append(document)
    return result
