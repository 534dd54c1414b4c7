"""Documents as a program hands them over: text, bytes, data, an SDK's objects, or an HTTP response."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass, replace
from typing import Any

from ..decoding import decode_page
from ..documents import Document, Material, merge_texts
from .finder import Origin, numbered, read
from .pages import clean, is_html, read_page
from .roles import describe, role_of

_TEXT_KEYS = ("text", "content", "page_content")
_FULL_TEXT_KEYS = ("raw_content", "markdown")  # beside these, the text is only a snippet
_NO_RESULTS = re.compile(r'\A\W*\Z|\[\s*\]|"(?:text|content|page_content)": (?:"\s*"|null)')
_DATA = re.compile(r'\s*(?:\{|\[\s*[]{"[])')


def read_given(given: object) -> Material:
    """A list has one document for each item, in its order. Anything else is read as a search reply or a page."""
    given = _checked(given, "documents", "a list of strings or dicts, or a search reply")
    if isinstance(given, list):
        items = [_item(item, f"documents[{index}]") for index, item in enumerate(given)]
        documents = [document for document in items if document]
        # Engines answer a batch of queries with a list of replies.
        if len(documents) == len(items) and any(document.text for document in documents):
            return Material(0, 0, tuple(numbered(documents)), len(documents))
        if len(documents) == len(items) and all(isinstance(record, Mapping) and "text" in record for record in given):
            return Material(0, 0, (), 0)  # they have the right form, but are blank, as a page of scripts is
    text = as_text(given)
    found = read_reply(text)
    if found is None and not _NO_RESULTS.search(text):
        raise ValueError("documents holds no text that we can find; give a list of dicts with title, url and text")
    return found or Material(0, 0, (), 0)


def _checked(value: object, place: str, expected: str) -> object:
    """The value as text, data or a response. A number or a path is refused, or its spelling would become the text."""
    if isinstance(value, str | bytes | Mapping) or hasattr(value, "raise_for_status"):
        return value
    plain = _plain(value)
    if isinstance(plain, str):
        raise ValueError(f"{place} must be {expected}, but is {'missing' if value is None else type(value).__name__}")
    return plain


def _item(given: object, place: str) -> Document | None:
    """None for an item that is no document itself, but may hold some."""
    expected = "a string or a dict with title, url and text"
    item = _checked(given, place, expected)
    if isinstance(item, Mapping):
        return _record(item, place)
    if not isinstance(item, list):
        return _page(as_text(item))
    if item and all(isinstance(part, str | int | float) for part in item):
        raise ValueError(f"{place} must be {expected}, but is {type(given).__name__}")
    return None


def _record(item: Mapping[Any, Any], place: str) -> Document | None:
    texts = {key: value for key, value in item.items() if isinstance(value, str) and role_of(str(key))[0] == "text"}
    key = next((key for key in _TEXT_KEYS if texts.get(key)), None)
    if key is None and not isinstance(item.get("text"), str | list | None):
        raise ValueError(f"{place}.text must be a string, not {type(item['text']).__name__}")
    metadata = item.get("metadata")
    fields = {**(metadata if isinstance(metadata, Mapping) else {}), **item}
    about, _ = describe([(str(k), str(v)) for k, v in fields.items() if k != key and isinstance(v, str | int)])
    if key is None and not (texts and about.url) and any(isinstance(v, Mapping | list) and v for v in item.values()):
        return None
    if key and item.get("type") == "text" and (inner := read_reply(texts[key])) and inner.documents[-1].url:
        return None  # a block of an MCP tool's reply
    if key is None:
        return about
    if any(len(texts.get(other, "")) > len(texts[key]) for other in _FULL_TEXT_KEYS):
        return replace(about, text=merge_texts([clean(texts[key]), about.text]))
    page = _page(texts[key])
    return replace(about, text=page.text, title=about.title or page.title, url=about.url or page.url)


def _page(text: str) -> Document:
    """Plain text is not cleaned, so that the offsets that we report still point into the caller's string."""
    return read_page(text) if is_html(text) else Document(text)


def as_text(reply: Any) -> str:
    if hasattr(reply, "raise_for_status"):
        reply.raise_for_status()
        # We decode it, since `.text` often ignores the encoding that the page declares.
        return decode_page(reply.content, reply.headers.get("content-type"))
    if isinstance(reply, bytes):
        return decode_page(reply)
    return reply if isinstance(reply, str) else json.dumps(reply or [], ensure_ascii=False, default=_plain)


def read_reply(text: str, url: str = "") -> Material | None:
    """Everything in the reply of a search or a fetch, to be written in our frame. None if it holds no document."""
    is_data = bool(_DATA.match(text))
    materials = read(text, Origin("search", url, declared=not is_data, rewrite=True))
    found = [material for material in materials if not (is_data and material.form == "page")]
    documents = numbered([document for material in found for document in material.documents])
    remarks = "\n".join(filter(None, (material.remarks for material in found)))
    if not documents:
        return None
    return Material(0, len(text), tuple(documents), len(documents), remarks=remarks, tail=found[-1].tail)


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if hasattr(value, "__iter__") else getattr(value, "__dict__", None) or str(value)
