"""What may not be sent whatever the question: blocked domains, private numbers, and repeats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..documents import ANSWER, BETWEEN_PROSE, URL, Document, Material, in_domains, normal_text, normal_url
from ..sentences import GAP
from .masking import mask
from .roles import role_of

BLOCKED = "its domain is blocked"
DUPLICATE = "a duplicate"

_COPY_BYTES = 300
_SAME_URL_COMPARED = 20  # documents; a page in a thousand chunks must not cost a million comparisons


@dataclass(frozen=True)
class Screen:
    blocked_domains: tuple[str, ...] = ()
    mask_numbers: bool = False
    phones: bool = True  # whether those are among the numbers

    def __bool__(self) -> bool:
        return bool(self.blocked_domains or self.mask_numbers)

    def blocks(self, url: str) -> bool:
        return in_domains(url, self.blocked_domains)

    def blocks_any(self, text: str) -> bool:
        return bool(self.blocked_domains) and any(map(self.blocks, URL.findall(text.replace("\\", " "))))

    def text(self, text: str) -> str:
        return mask(text, self.phones) if self.mask_numbers else text

    def material(self, material: Material) -> Material:
        if not self:
            return material
        documents = tuple(map(self.document, material.documents))
        tail = "" if documents and documents[-1].refused else self.text(material.tail)
        return replace(material, documents=documents, remarks=self.text(material.remarks), tail=tail)

    def document(self, document: Document) -> Document:
        if self.blocks(document.url):
            return replace(document, refused=BLOCKED)
        return _masked(document, self.text) if self.mask_numbers else document

    def data(self, value: Any) -> Any:
        """Parsed JSON without the items that have a blocked address, and with its strings masked."""
        if isinstance(value, list):
            return [self.data(item) for item in value if not self._blocks_item(item)]
        if isinstance(value, dict):
            is_blocked = self._blocks_item(value)  # it is in no list, so it keeps its shape
            return {key: GAP if is_blocked and isinstance(v, str) else self.data(v) for key, v in value.items()}
        return self.text(value) if isinstance(value, str) else value

    def _blocks_item(self, item: object) -> bool:
        fields = item.items() if isinstance(item, dict) else ()
        urls = (value for key, value in fields if isinstance(value, str) and role_of(str(key))[0] == "url")
        return any(map(self.blocks, urls)) or (isinstance(item, dict) and self._blocks_item(item.get("metadata")))


def _masked(document: Document, mask: Callable[[str], str]) -> Document:
    title, frame = mask(document.title), document.frame
    if frame is None:
        return replace(document, text=mask(document.text), title=title, ids=mask(document.ids))
    literals, prose = tuple(map(mask, frame.literals)), tuple(map(mask, frame.prose))
    if (literals, prose) == (frame.literals, frame.prose):
        return document
    frame = replace(frame, literals=literals, prose=prose)
    return replace(document, text=BETWEEN_PROSE.join(prose), title=title, frame=frame)


def mark_duplicates(documents: Sequence[Document]) -> list[Document]:
    """The same documents, with each that repeats an earlier one refused.

    A repeat has the same text, or the same URL and a part of the text. With text of its own, it is a result of its own.
    """
    seen = _SeenTexts()
    by_url: dict[str, list[str]] = {}

    def marked(document: Document) -> Document:
        if document.refused:
            return document
        # A short text from another source is another fact, and a long one is a copy.
        is_long = len(document.text[:_COPY_BYTES].encode(errors="ignore")) >= _COPY_BYTES
        is_new = seen.add(
            document.text if is_long else f"{document.title} {document.url and document.page} {document.text}"
        )
        if is_new and document.url and document.number != ANSWER:
            others, core = by_url.setdefault(normal_url(document.url), []), document.text.strip(" .…\n")
            is_new = len(core) < 40 or not any(core in other for other in others[-_SAME_URL_COMPARED:])
            others.append(document.text)
        return document if is_new else replace(document, refused=DUPLICATE)

    return list(map(marked, documents))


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
