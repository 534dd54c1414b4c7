"""A search result, page or message as the compressors see it, and what makes two of them the same."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

ANSWER = "answer"  # stands in for the number of an answer box

_TRACKING = re.compile(r"utm_.*|gclid|fbclid|msclkid|yclid|igshid|mc_[ce]id|spm|ref|ref_src|srsltid|share_\w+", re.I)


@dataclass(frozen=True, slots=True)
class Source:
    text: str
    title: str = ""
    url: str = ""
    date: str = ""
    number: str = ""  # as in the original reply, so that citations still point the right way


def host(url: str) -> str:
    try:
        name = urlsplit(url if "//" in url else f"//{url}").hostname or ""
    except ValueError:
        return ""
    return name.rstrip(".").removeprefix("www.")


def in_domains(url: str, domains: Sequence[str]) -> bool:
    return any(f".{host(url)}".endswith(f".{host(domain.lstrip('*.'))}") for domain in domains)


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
    return "\n\n".join(kept)


class _SeenTexts:
    """Texts that differ only in case and spacing are the same. Long ones are compared only if they begin alike."""

    def __init__(self) -> None:
        self._first: dict[str, str] = {}
        self._compared: set[str] = set()

    def add(self, text: str) -> bool:
        """Whether the text is new."""
        opening = normal_text(text[:400])[:40]
        if opening not in self._first:
            self._first[opening] = text
            return True
        self._compared.add(normal_text(self._first[opening]))
        self._first[opening], before = "", len(self._compared)
        self._compared.add(normal_text(text))
        return len(self._compared) > before


def drop_duplicates(replies: Sequence[Sequence[Source]]) -> list[list[Source | None]]:
    """The same lists with None for each repeat.

    Within a reply, a repeated URL gives its text to the first of its kind. In a later reply it stays if its text is
    new, as when a page is fetched after its snippet was seen.
    """
    seen = _SeenTexts()
    result = []
    for sources in replies:
        kept: list[Source | None] = []
        by_url: dict[str, list[int]] = {}
        for position, source in enumerate(sources):
            # A few words mean different things under different titles.
            is_new = seen.add(source.text if len(source.text) >= 40 else source.title + source.text)
            kept.append(source if is_new else None)
            if is_new and source.url and source.number != ANSWER:
                by_url.setdefault(normal_url(source.url), []).append(position)
        for first, *others in by_url.values():
            same = [sources[i] for i in (first, *others)]
            sections = (
                all("#" in s.url for s in same) and len({s.title for s in same}) == len({s.url for s in same}) > 1
            )
            if others and not sections:
                kept[first] = replace(sources[first], text=merge_texts([s.text for s in same]))
                for position in others:
                    kept[position] = None
        result.append(kept)
    return result
