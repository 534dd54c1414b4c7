"""Documents as a program hands them over: text, bytes, data, an SDK's objects, or an HTTP response."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass, replace
from typing import Any

from ..decoding import decode
from ..documents import Document, Material
from .finder import Origin, numbered, read
from .pages import is_html, read_page
from .roles import describe

_TEXT_KEYS = ("text", "content", "page_content")
_DATA = re.compile(r'\s*(?:\{|\[\s*[]{"[])')


def read_given(given: object) -> Material:
    """A list has one document for each item, in its order. Anything else is read as a search reply or a page."""
    if given is None or isinstance(given, int | float):
        found = "missing" if given is None else type(given).__name__
        raise ValueError(f"documents must be a list of strings or dicts, or a search reply, but is {found}")
    if not isinstance(given, str | bytes | Mapping) and not hasattr(given, "raise_for_status"):
        given = _plain(given)
    if isinstance(given, list):
        items = [
            item if isinstance(item, str | bytes | Mapping | None | int | float) else _plain(item) for item in given
        ]
        documents = [_item(item, f"documents[{index}]") for index, item in enumerate(items)]
        # Engines answer a batch of queries with a list of replies.
        if all(isinstance(document, Document) for document in documents):
            return Material(0, 0, tuple(numbered([d for d in documents if d])), len(documents))
    text = as_text(given)
    found = read_reply(text)
    if found is None and re.search(r"\w{2}.*[:=] ?\W?[^\W\d]{2}.{40}", text[:5000]):
        raise ValueError("documents holds no text that we can find; give a list of dicts with title, url and text")
    return found or Material(0, 0, (), 0)


def _item(item: object, place: str) -> Document | None:
    """None for an item that is no document itself, but may hold some."""
    if isinstance(item, str | bytes):
        text = as_text(item)
        return read_page(text) if is_html(text) else Document(text)
    if not isinstance(item, Mapping):
        raise ValueError(f"{place} must be a string or a dict with title, url and text, not {type(item).__name__}")
    key = next((key for key in _TEXT_KEYS if isinstance(item.get(key), str)), None)
    if key is None or any(len(str(item.get(other) or "")) > len(item[key]) for other in ("raw_content", "markdown")):
        if "text" in item and key is None:
            raise ValueError(f"{place}.text must be a string, not {type(item['text']).__name__}")
        return None
    metadata = item.get("metadata")
    fields = {**(metadata if isinstance(metadata, Mapping) else {}), **item}
    about, _ = describe([(str(k), str(v)) for k, v in fields.items() if k != key and isinstance(v, str | int)])
    page = read_page(item[key]) if is_html(item[key]) else Document(item[key])
    return replace(about, text=page.text, title=about.title or page.title, url=about.url or page.url)


def as_text(reply: Any) -> str:
    if hasattr(reply, "raise_for_status"):
        reply.raise_for_status()
        reply = reply.content  # its own text is often decoded by a guess that ignores the page's
    if isinstance(reply, bytes):
        return decode(reply)
    return reply if isinstance(reply, str) else json.dumps(reply or [], ensure_ascii=False, default=_plain)


def read_reply(text: str, url: str = "") -> Material | None:
    """Everything in the reply of a search or a fetch, to be written in our frame. None if it holds no document."""
    is_data = bool(_DATA.match(text))
    found = [m for m in read(text, Origin("search", url, declared=not is_data, rewrite=True))]
    found = [material for material in found if not (is_data and material.form == "page")]
    documents = numbered([document for material in found for document in material.documents])
    remarks = "\n".join(filter(None, (material.remarks for material in found)))
    return Material(0, len(text), tuple(documents), len(documents), remarks=remarks) if documents else None


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if hasattr(value, "__iter__") else getattr(value, "__dict__", None) or str(value)
