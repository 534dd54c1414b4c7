"""A text as it may be sent when none of it is cut: without its blocked results, and with its private numbers masked."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from . import rendering
from .documents import Material, host
from .reading import Screen
from .reading.masking import mask

_ESCAPED_SPACE = re.compile(r"\\[nrt]")


def screened(
    text: str, materials: Sequence[Material], screen: Screen, around: Callable[[str], str]
) -> tuple[str, tuple[Material, ...]]:
    """The text, and its materials in their new places. `around` is given all that stands outside them."""
    pieces: list[str] = []
    placed, position, size = [], 0, 0
    for material in materials:
        given, allowed = text[material.start : material.end], screen.material(material)
        is_clean = allowed == material and (material.in_place or not _hides_more(given, screen))
        pieces += [around(text[position : material.start]), given if is_clean else rendering.whole(allowed)]
        start, position = size + len(pieces[-2]), material.end
        placed.append(replace(allowed, start=start, end=(size := start + len(pieces[-1]))))
    return "".join(pieces) + around(text[position:]), tuple(placed)


def _hides_more(given: str, screen: Screen) -> bool:
    """Whether a reply may hold something private or blocked outside its documents, as in a footer or a side field."""
    plain = _ESCAPED_SPACE.sub(" ", given)
    is_named = any(host(domain.lstrip("*.")) in plain.lower() for domain in screen.blocked_domains)
    return is_named or (screen.mask_numbers and mask(plain) != plain)
