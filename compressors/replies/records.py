"""Find the results in parsed data by its structure and the sense of its keys, whoever the vendor is."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from ..pages import clean
from ..sentences import CJK
from ..sources import ANSWER, Source, merge_texts

_MAX_DEPTH = 12

# What a key means, tried in this order on its lower-case letters. Within a role, an earlier name is preferred.
_ROLES = {
    "encrypted": "encrypted.*",
    "answer": "answers?|answerbox(?:list)?|directanswer|instantanswer|featuredsnippets?|knowledge(?:graph|panel)"
    "|infobox(?:es)?|aioverview|abstracttext|答案",
    "noise": "(?:.*(?:top|bottom|inline|text|shopping|local|search))?ads?(?:results)?"
    r"|advert.*|sponsored.*|promot.*|广告"
    "|.*(?:images?|thumbnails?|icons?|logo)(?:urls?|results|src)?|img.*|related(?:searches|queries)|suggestions"
    "|.*pagination|paging|(?:next|prev|previous)(?:page|link|cursor).*|search(?:parameters|metadata|information)"
    "|query.*|queries|followupquestions|sitelinks|pagemap|metaurl|profile|rankingresponse|mixed|html(?:title|snippet)"
    "|.*formattedurl|display(?:ed)?(?:url|link)|cached.*|redirect.*|.*highlightedwords|highlight|embeddings?|vector",
    "url": "url|link|href|sourceurl|pageurl|weburl|uri|permalink|descriptionlink|website|链接|网址|source|来源",
    "title": "title|name|headline|heading|pagetitle|doctitle|question|subject|标题",
    "text": "snippets?|summary|description|abstract|excerpts?|highlights|extrasnippets|content|pagecontent|text|body"
    "|passages?|chunks?|markdown|rawcontent|fulltext|maintext|html|desc|摘要|内容|正文",
    "date": "(?:date)?publish(?:ed)?(?:date|time|at)?|pub(?:date|time)|date|pageage|age|(?:last)?updated(?:at)?"
    "|日期|时间|发布时间",
    "number": "position|rank|序号",
    "fact": "authors?|.*price|currency|rating|reviews|address|phone(?:number)?|hours"
    r"|(?:in)?stock|version|year|doi|作者|价格",
}
_PATTERNS = {role: [re.compile(name) for name in re.split(r"\|(?![^(]*\))", names)] for role, names in _ROLES.items()}
_AD_LABELS = {"ad", "ads", "advertisement", "sponsored", "promoted", "广告", "推广"}
_BUSINESS_KEYS = frozenset(("status", "state", "price", "amount", "quantity", "assignee"))
_BOOKKEEPING = re.compile(r"id|.*_?(?:id|score|index|type|distance|similarity|lang\w*|page|site\w*|file\w*|path)", re.I)
_PROSE = re.compile(rf"(?:[^\W\d]+[,.]? ){{5}}|[{CJK}][{CJK}，、]{{11}}")


class Encrypted(Exception):
    """The data holds a payload that the provider will check."""


@lru_cache(4096)
def role_of(key: str) -> tuple[str, int]:
    letters = re.sub(r"[\W_]", "", key[:60].lower())
    for role, names in _PATTERNS.items():
        for preference, name in enumerate(names):
            if name.fullmatch(letters):
                return role, preference
    return "", 0


def _is_prose(text: str) -> bool:
    return bool(_PROSE.search(text[:400]))


def _is_url(text: str) -> bool:
    return text.startswith(("http://", "https://")) and len(text) < 2000 and "\n" not in text


@dataclass
class Records:
    """The results in one reply. `read_text` reads a reply that is nested in a string, as MCP does it."""

    read_text: Callable[[str], list[Source]]
    results: list[tuple[str, Source]] = field(default_factory=list)  # each with the path of keys that led to it
    answers: list[Source] = field(default_factory=list)
    unmistakable: bool = False  # shaped as only search replies are, so that the tool's name need not vouch for it
    data_records: int = 0  # results that are orders, products or mails, whose every field may matter

    def sources(self) -> list[Source]:
        """Answer boxes, then the main list, so that its numbers are the engine's own, then the side lists."""
        sizes = Counter[str]()
        for path, source in self.results:
            sizes[path] += 200 if source.title else min(200, len(source.text))
        return self.answers + [source for _, source in sorted(self.results, key=lambda item: -sizes[item[0]])]

    def walk(self, node: Any, path: str = "", depth: int = 0, listed: bool = False) -> None:
        if depth > _MAX_DEPTH:
            return
        if isinstance(node, list):
            for item in node:
                self.walk(item, path, depth + 1, listed=True)
        elif isinstance(node, str) and listed and _is_prose(node):
            self._add(path, *(self.read_text(node) or [Source(clean(node))]))
        elif isinstance(node, dict) and not _is_ad(node):
            self._walk_object(node, path, depth, listed)

    def _walk_object(self, node: dict[str, Any], path: str, depth: int, listed: bool) -> None:
        source, known_keys = describe(list(_fields(node)))
        complete = bool(source.url and source.text)
        if not (listed and complete):
            before = len(self.results)
            own_strings = self._walk_children(node, path, depth, listed, nested_replies=not complete)
            inside = self.results[before:]
            if inside and not _are_parts_of(source, [inner for _, inner in inside], listed):
                if listed and source.url:  # passages of one page
                    self.results[before:] = [(at, s if s.url else replace(source, text=s.text)) for at, s in inside]
                beside, _ = describe(own_strings)  # prose beside the list is the engine's own summary
                if _is_prose(beside.text):
                    self.answers.append(replace(beside, number=ANSWER))
                return
            del self.results[before:]
        if source.text and any(answer.text == source.text for answer in self.answers[-1:]):
            return
        if source.text or (source.url and source.title and listed):
            self._add(path, source if source.text else replace(source, text=source.title, title=""))
            is_business_record = not _BUSINESS_KEYS.isdisjoint(node)
            self.unmistakable |= known_keys and _is_url(source.url) and not is_business_record
            unknown = any(not role_of(key)[0] and not _BOOKKEEPING.fullmatch(key) for key, _ in _fields(node, depth=0))
            self.data_records += is_business_record or (unknown and not source.url and len(source.text) < 300)
            self.unmistakable |= "page_content" in node or "_source" in node

    def _walk_children(
        self, node: dict[str, Any], path: str, depth: int, listed: bool, nested_replies: bool
    ) -> list[tuple[str, str]]:
        """Collect the results inside `node`, and return the strings that held none."""
        keyed = _is_keyed_list(node)
        strings = []
        for key, value in node.items():
            role = role_of(key)[0]
            if role == "noise" or _is_own_text(role, value, listed):
                continue
            if role == "answer" and not (listed and "question" in node):
                self._add_answers(value)
            elif keyed:
                self.walk({"url": key, **value} if _is_url(key) else value, path, depth + 1, listed=True)
            elif not isinstance(value, str):
                self.walk(value, f"{path}/{key}", depth + 1)
            elif nested_replies and len(value) > 80 and (inner := self.read_text(value)):
                self._add(path, *inner)
                self.unmistakable = True
            else:
                strings.append((key, value))
        return strings

    def _add(self, path: str, *sources: Source) -> None:
        self.answers += [source for source in sources if source.number == ANSWER]
        self.results += [(path, source) for source in sources if source.number != ANSWER]

    def _add_answers(self, value: Any) -> None:
        for box in value if isinstance(value, list) else [value]:
            if isinstance(box, dict):
                about, _ = describe(list(_fields(box, depth=0)))
                text = "\n".join(line for line in _lines(box) if line != f"title: {about.title}")
                if text:
                    self.answers.append(Source(clean(text), about.title, about.url, about.date, ANSWER))
            elif isinstance(box, str | int | float) and str(box).strip():
                self.answers.append(Source(clean(str(box)), number=ANSWER))


def _are_parts_of(source: Source, inside: list[Source], listed: bool) -> bool:
    """Whether what was found inside a record is only its own text again, or bare links such as a video's chapters."""
    if len(inside) == 1 and (source.title or source.url) and inside[0].text in source.text:
        return True
    return listed and bool(source.title and source.url) and all(inner.url and not inner.title for inner in inside)


def _is_own_text(role: str, value: Any, listed: bool) -> bool:
    return listed and role in ("text", "fact") and isinstance(value, list) and all(isinstance(v, str) for v in value)


def _is_keyed_list(node: dict[str, Any]) -> bool:
    """Results under their ids or URLs, in place of a list."""
    values = list(node.values())
    return len(values) > 1 and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values)


def _is_ad(node: dict[str, Any]) -> bool:
    flagged = any(node.get(key) is True for key in ("ad", "is_ad", "isAd", "sponsored", "is_sponsored", "isSponsored"))
    return flagged or any(str(node.get(key))[:20].lower() in _AD_LABELS for key in ("type", "kind", "label"))


def _fields(node: dict[str, Any], depth: int = 2) -> Iterator[tuple[str, str]]:
    """An object's own values as text, then those of the objects inside it (`_source`, `metadata`)."""
    inner = []
    for key, value in node.items():
        role = role_of(key)[0]
        if role == "encrypted" and value:
            raise Encrypted
        if role == "noise" or isinstance(value, bool):
            continue
        if isinstance(value, dict):
            inner += [value] if depth and role not in ("answer", "fact") else []
        elif isinstance(value, list):
            texts = [item.get("text") if isinstance(item, dict) and len(item) <= 2 else item for item in value]
            yield from ((key, text) for text in texts if isinstance(text, str) and role in ("text", "fact"))
        elif value is not None and value != "" and (role != "text" or isinstance(value, str)):
            yield key, str(value)
    if not _is_keyed_list(node):
        for value in inner:
            yield from _fields(value, depth - 1)


def describe(fields: list[tuple[str, str]]) -> tuple[Source, bool]:
    """The source that these fields describe, and whether its text stood under a key that we know."""
    by_role: dict[str, list[str]] = {}
    facts = []
    for key, value in sorted(fields, key=lambda item: role_of(item[0])[1]):
        role = role_of(key)[0]
        by_role.setdefault("text" if role == "answer" else role, []).append(value)
        if role == "fact":
            facts.append(f"{key}: {value}")
    unknown = by_role.get("", [])
    places = by_role.get("url", [])
    url = next((value for value in places + unknown if _is_url(value)), "")
    url = url or next((value for value in places if len(value) < 300 and re.search(r"[./]", value)), "")
    known = [value for value in by_role.get("text", []) if not _is_url(value)]
    title = by_role.get("title", [""])[0]
    if not known:
        wordy = [value for value in unknown if not _is_url(value) and re.search(rf"\w \w|[{CJK}]{{3}}", value[:200])]
        if not title and len(wordy) > 1 and len(wordy[0]) < min(200, max(map(len, wordy))):
            title = wordy.pop(0)
        texts = [value for value in wordy if _is_prose(value) or (title and len(value) > 25)]
    else:
        texts = known + [value for value in unknown if len(value) > 300 and _is_prose(value)]
    text = merge_texts([clean(value) for value in texts])
    if text and facts:
        text += "\n" + clean("; ".join(dict.fromkeys(facts)))
    date = re.sub(r"(?<=\d{4}-\d\d-\d\d)[T ].*", "", by_role.get("date", [""])[0])[:40]
    number = by_role.get("number", [""])[0]
    return Source(text, clean(title), clean(url), clean(date), number if number.isdecimal() else ""), bool(known)


def _lines(node: Any, label: str = "", depth: int = 0) -> Iterator[str]:
    """An answer box has no fixed keys, so each of its values becomes a line under its own name."""
    if depth > 4:
        return
    if isinstance(node, dict):
        if "label" in node and "value" in node:
            yield f"{node['label']}: {node['value']}"
            return
        for key, value in node.items():
            if role_of(key)[0] not in ("noise", "url") and key not in ("engine", "engines", "urls", "kgmid"):
                yield from _lines(value, "" if role_of(key)[0] == "text" else key, depth + 1)
    elif isinstance(node, list):
        for item in node:
            yield from _lines(item, label, depth + 1)
    elif node not in (None, "") and not isinstance(node, bool) and not _is_url(str(node)):
        yield f"{label}: {node}" if label else str(node)
