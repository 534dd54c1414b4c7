"""What may not be sent whatever the question: blocked domains, private numbers, and repeats."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..documents import ANSWER, BETWEEN_PROSE, Document, Material, in_domains, normal_text, normal_url
from .masking import mask

BLOCKED = "its domain is blocked"
DUPLICATE = "a duplicate"

_SAME_URL_COMPARED = 20  # documents; a page in a thousand chunks must not cost a million comparisons


@dataclass(frozen=True)
class Screen:
    blocked_domains: tuple[str, ...] = ()
    mask_numbers: bool = False

    def material(self, material: Material) -> Material:
        if self == Screen():
            return material
        documents = tuple(map(self.document, material.documents))
        remarks = mask(material.remarks) if self.mask_numbers and material.in_place else material.remarks
        changed = documents != material.documents or remarks != material.remarks
        return replace(material, documents=documents, remarks=remarks, must_change=changed)

    def document(self, document: Document) -> Document:
        if in_domains(document.url, self.blocked_domains):
            return replace(document, refused=BLOCKED)
        return _masked(document) if self.mask_numbers else document


def _masked(document: Document) -> Document:
    title, frame = mask(document.title), document.frame
    if frame is None:
        return replace(document, text=mask(document.text), title=title)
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
        # A short text can mean different things under different titles, so its title is compared too.
        is_new = seen.add(document.text if len(document.text) >= 40 else document.title + document.text)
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
