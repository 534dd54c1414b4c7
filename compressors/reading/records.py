"""Find the results in parsed data by its structure and the sense of its keys, whoever the vendor is."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from ..documents import ANSWER, Document
from .pages import clean
from .roles import BOOKKEEPING, all_ids, describe, is_business, is_prose, is_url, role_of

_MAX_DEPTH = 12

_AD_LABELS = {"ad", "ads", "advertisement", "sponsored", "promoted", "广告", "推广"}
_ENGINE_KEY = re.compile(r"snippet|score|position|rank|highlights|relevance|display|engine|page_?age", re.I)
_PAGING_KEY = re.compile(
    r"(?:(?:estimated|num(?:berof)?)?total|nb(?=hits)|num(?:berof)?)(?:estimated)?(?:results?|count|hits|matches|found|pages|items)?"
    r"|count|has(?:more|next).*|more(?:results)?available|next(?:page|link|url|offset|start)?|offset|page"
    r"|.*(?:cursor|pagetoken|nexttoken|continuation(?:token)?|scrollid)|searchafter|总数"
)


class Encrypted(Exception):
    """The data holds a payload that the provider will check."""


@dataclass
class Records:
    """The results in one reply. `read_text` reads a reply that is nested in a string, as MCP does it."""

    read_text: Callable[[str], list[Document]]
    results: list[tuple[str, Document]] = field(default_factory=list)  # each with the path of keys that led to it
    answers: list[Document] = field(default_factory=list)
    unmistakable: bool = False  # only a search reply has this shape, so the tool's name does not matter
    data_records: int = 0  # results that are orders, products or mails, whose every field may matter
    unfamiliar: int = 0  # results with several fields that no search engine gives
    nodes: dict[int, Any] = field(default_factory=dict)  # by the id of a document, the value that it was read from

    def documents(self) -> list[Document]:
        """Answer boxes, then the main list, so that its numbers are the engine's own, then the side lists."""
        sizes = Counter[str]()
        for path, document in self.results:
            sizes[path] += 200 if document.title else min(200, len(document.text))
        results = [document for _, document in sorted(self.results, key=lambda item: -sizes[item[0]])]
        given = [document for document in results if document.number]
        # The numbers clash and will be replaced, so keep each record's own ids for citing.
        if len({d.number for d in given}) < len({(d.number, d.url) for d in given}):
            results = [self._with_all_ids(document) for document in results]
        return self.answers + results

    def _with_all_ids(self, document: Document) -> Document:
        node = self.nodes.get(id(document))
        return replace(document, ids=all_ids(list(_fields(node)))) if isinstance(node, dict) else document

    def walk(self, node: Any, path: str = "", depth: int = 0, listed: bool = False) -> None:
        if depth > _MAX_DEPTH:
            return
        if isinstance(node, list):
            for item in node:
                self.walk(item, path, depth + 1, listed=True)
        elif isinstance(node, str) and listed and is_prose(node):
            inner = self.read_text(node)
            self._add(path, *(inner or [Document(clean(node))]), node=None if inner else node)
        elif isinstance(node, dict) and not _is_ad(node):
            self._walk_object(node, path, depth, listed)

    def _walk_object(self, node: dict[str, Any], path: str, depth: int, listed: bool) -> None:
        document, known_keys = describe(list(_fields(node)))
        complete = bool(document.url and document.text)
        if not (listed and complete):
            before = len(self.results)
            strings = self._walk_children(node, path, depth, listed, nested_replies=not complete)
            inside = self.results[before:]
            if inside and not _are_parts_of(document, [inner for _, inner in inside], listed):
                if listed and document.url:  # passages of one page
                    self.results[before:] = [(at, s if s.url else replace(document, text=s.text)) for at, s in inside]
                beside, _ = describe(strings)  # prose beside the list is the engine's own summary
                if is_prose(beside.text):
                    self.answers.append(replace(beside, number=ANSWER))
                return
            del self.results[before:]
        if document.text and any(answer.text == document.text for answer in self.answers[-1:]):
            return
        if document.text or (document.url and document.title and listed):
            self._add(path, document if document.text else replace(document, text=document.title, title=""), node=node)
            is_record = any(map(is_business, node))
            unknown = [key for key in node if not role_of(key)[0] and not BOOKKEEPING.fullmatch(key)]
            values = [str(node[key]) for key in unknown if not isinstance(node[key], dict | list | bool | None)]
            # In a record with a title, prose under an unknown key is already in the text, so it is not a value at risk.
            has_values = any(not (document.title and " " in value and value in document.text) for value in values)
            self.unmistakable |= known_keys and is_url(document.url) and not is_record
            self.data_records += is_record or (has_values and not document.url and len(document.text) < 300)
            self.unfamiliar += len(unknown) > 1 and not any(map(_ENGINE_KEY.search, node))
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
                record = copy(value)  # a copy keeps the class, so a `PlacedDict` keeps its offsets
                record.update({"url": key} | value if is_url(key) else {})
                self.walk(record, path, depth + 1, listed=True)
            elif not isinstance(value, str):
                self.walk(value, f"{path}/{key}", depth + 1)
            elif nested_replies and len(value) > 80 and (inner := self.read_text(value)):
                self._add(path, *inner)
                self.unmistakable = True
            else:
                strings.append((key, value))
        return strings

    def _add(self, path: str, *documents: Document, node: Any = None) -> None:
        self.nodes |= {id(document): node for document in documents}
        self.answers += [document for document in documents if document.number == ANSWER]
        self.results += [(path, document) for document in documents if document.number != ANSWER]

    def _add_answers(self, value: Any) -> None:
        for box in value if isinstance(value, list) else [value]:
            if isinstance(box, dict):
                about, _ = describe(list(_fields(box, depth=0)))
                text = "\n".join(line for line in _lines(box) if line != f"title: {about.title}")
                if text:
                    self.answers.append(Document(clean(text), about.title, about.url, about.date, ANSWER))
            elif isinstance(box, str | int | float) and str(box).strip():
                self.answers.append(Document(clean(str(box)), number=ANSWER))


def _are_parts_of(document: Document, inside: list[Document], listed: bool) -> bool:
    """Whether what was found inside a record is only its own text again, or bare links such as a video's chapters."""
    if len(inside) == 1 and (document.title or document.url) and inside[0].text in document.text:
        return True
    return listed and bool(document.title and document.url) and all(inner.url and not inner.title for inner in inside)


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
    elif node not in (None, "") and not isinstance(node, bool) and not is_url(str(node)):
        yield f"{label}: {node}" if label else str(node)


def paging(node: Any, depth: int = 0) -> dict[str, Any]:
    """The totals and cursors beside the results, with which the model can ask for more."""
    found: dict[str, Any] = {}
    for key, value in node.items() if isinstance(node, dict) and depth < 4 and not _is_keyed_list(node) else ():
        if _PAGING_KEY.fullmatch(re.sub(r"[\W_]", "", key[:60].lower())):
            if value not in (None, "") and len(str(value)) <= 600:
                found[key] = value
        else:
            found = paging(value, depth + 1) | found
    return found
