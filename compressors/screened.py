"""A text as it may be sent when none of it is cut: without its blocked results, and with its private numbers masked."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from . import rendering
from .documents import Material, host
from .reading import Screen
from .reading.masking import mask
from .reading.screening import BLOCKED

_ESCAPED_SPACE = re.compile(r"\\[nrt]")


def screened(
    text: str, materials: Sequence[Material], screen: Screen, around: Callable[[str], str]
) -> tuple[str, tuple[Material, ...]]:
    """The text, and its materials in their new places. `around` is given all that stands outside them."""
    pieces: list[str] = []
    placed, position, size = [], 0, 0
    for material in materials:
        given, allowed = text[material.start : material.end], screen.material(material)
        if not material.in_place and _has_unplaced_address(given, allowed, screen):
            unknown = (
                document if document.url else replace(document, refused=BLOCKED) for document in allowed.documents
            )
            allowed = replace(allowed, documents=tuple(unknown))
        is_clean = allowed == material and (material.in_place or not _hides_more(given, screen))
        pieces += [around(text[position : material.start]), given if is_clean else rendering.whole(allowed)]
        start, position = size + len(pieces[-2]), material.end
        placed.append(replace(allowed, start=start, end=(size := start + len(pieces[-1]))))
    return "".join(pieces) + around(text[position:]), tuple(placed)


def _has_unplaced_address(given: str, material: Material, screen: Screen) -> bool:
    """Whether a blocked address stands apart from the texts, so that any of those without one may be from there."""
    is_placed = any(document.refused or screen.blocks_any(document.text) for document in material.documents)
    return not is_placed and screen.blocks_any(given)


def _hides_more(given: str, screen: Screen) -> bool:
    """Whether a reply may hold something private or blocked outside its documents, as in a footer or a side field."""
    plain = _ESCAPED_SPACE.sub(" ", given)
    is_named = any(host(domain.lstrip("*.")) in plain.lower() for domain in screen.blocked_domains)
    return is_named or (screen.mask_numbers and mask(plain) != plain)
