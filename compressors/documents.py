"""What reading gives: documents, and the stretch of a message that they came from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

ANSWER = "answer"  # stands in for the number of an answer box
BETWEEN_PROSE = "\n\n"  # joins the stretches of prose of one record into the document's text
URL = re.compile(r"https?://[^\s<>\"'`\u3000-\u303f\uff00-\uffef]+")

_TRACKING = re.compile(r"utm_.*|gclid|fbclid|msclkid|yclid|igshid|mc_[ce]id|spm|ref|ref_src|srsltid|share_\w+", re.I)


@dataclass(frozen=True, eq=False)
class Frame:
    """A record as the app wrote it: `literals[0]`, `prose[0]`, `literals[1]`, and so on. Only the prose is edited."""

    literals: tuple[str, ...]
    prose: tuple[str, ...]
    gap: str = ""  # between this record and the next
    escapes: Mapping[int, str] = field(default_factory=dict)  # for `str.translate`, if the prose stands in quotes


@dataclass(frozen=True, slots=True)
class Document:
    """A search result, a page or a message."""

    text: str
    title: str = ""
    url: str = ""
    date: str = ""
    number: str = ""  # as in the original reply, so that citations still point the right way
    ids: str = field(default="", repr=False)  # whatever else the app may cite it by
    frame: Frame | None = field(default=None, repr=False)  # if it is to be edited in place
    stays: bool = field(default=False, repr=False)  # something cites it, so its header is sent even with no text
    refused: str = field(default="", repr=False)  # why none of it may be sent

    @property
    def page(self) -> str:
        """Equal for all the extracts of one page."""
        return normal_url(self.url) if self.url else self.title + self.text[:80]


@dataclass(frozen=True)
class Material:
    """One stretch of retrieved text, `text[start:end]`."""

    start: int
    end: int
    documents: tuple[Document, ...]
    total: int  # results in the engine's reply
    form: Literal["results", "page", "html", "fitted", "pasted"] = "results"
    remarks: str = ""  # text that is in no document but must stay, such as a total or a cursor
    tail: str = ""  # after the last document, and perhaps its text. It stays there, so that it has no other source
    is_open: bool = False  # no mark closes it, so that even the text after `end` may be a page's
    max_results: int | None = None
    is_users: bool = False  # it stands in a user's message, so it may be something that they pasted

    @property
    def in_place(self) -> bool:
        return bool(self.documents) and self.documents[0].frame is not None


def framed(frame: Frame, about: Document) -> Document:
    text = BETWEEN_PROSE.join(frame.prose)
    return Document(text, about.title, about.url, about.date, about.number, frame=frame, stays=about.stays)


def host(url: str) -> str:
    try:
        name = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    except ValueError:
        return ""
    return name.rstrip(".").removeprefix("www.")


def in_domains(url: str, domains: Sequence[str]) -> bool:
    return any(f".{host(url)}".endswith(f".{host(domain.lstrip('*.'))}") for domain in domains)


@lru_cache(maxsize=2048)
def normal_url(url: str) -> str:
    """The URL without what does not change the page: scheme, www, tracking, anchor, trailing slash."""
    try:
        parts = urlsplit(url)
        port = "" if parts.port in (None, 80, 443) else f":{parts.port}"
    except ValueError:
        return url
    query = sorted(pair for pair in parse_qsl(parts.query, keep_blank_values=True) if not _TRACKING.fullmatch(pair[0]))
    route = parts.fragment if parts.fragment.startswith(("/", "!")) else ""  # single-page sites route by anchor
    site = (parts.hostname or "").removeprefix("www.").removeprefix("m.")
    return f"{site}{port}{unquote(parts.path).rstrip('/')}?{urlencode(query)}#{route}"


def normal_text(text: str) -> str:
    return "".join(text.casefold().split())


def merge_texts(texts: Sequence[str]) -> str:
    """Several extracts of one page as one text, without those that another already holds."""
    kept: list[str] = []
    for text in texts:
        core = text.strip(" .…\n")
        if core and not any(core in other for other in kept[-20:]):
            kept[-20:] = [other for other in kept[-20:] if other.strip(" .…\n") not in text]
            kept.append(text)
    return BETWEEN_PROSE.join(kept)
