"""Images by their dimensions, documents by their pages, and sound by its length. A payload is never counted as text."""

import base64
import contextlib
import io
import math
import re
from typing import Any

_HEADER_CHARS = 400_000  # a JPEG may put its size after a thumbnail
_UNKNOWN_SIZE = (1536, 1024)
_PAGE = re.compile(rb"/Type\s{0,3}/Page\b(?!s)")
_BYTES_A_PAGE = 60_000  # where the pages cannot be counted

# (model, base, for each tile of 512 pixels)
_TILES = (
    (r"4o-mini", 2833, 5667),
    (r"gpt-5(\.1)?($|-(?!mini|nano))", 70, 140),
    (r"(^|/)o[13]", 75, 150),
    (r"gpt-4(?!\.1-[mn])", 85, 170),
)
# (model, tokens for each patch of 32 pixels, most patches at high detail, most at auto)
_PATCHES = (
    (r"4\.1-mini", 1.62, 6144, 6144),
    (r"4\.1-nano", 2.46, 1536, 1536),
    (r"o4-mini", 1.72, 1536, 1536),
    (r"gpt-5-nano", 1.5, 1536, 1536),
    (r"gpt-5-mini", 1.2, 1536, 1536),
    (r"gpt-5\.[23]", 1.2, 6144, 6144),
    (r"gpt-5\.4", 1.2, 2500, 2500),
    (r"gpt-5\.5", 1.2, 2500, 10_000),
    (r"gpt-[5-9]", 1.2, 2500, 30_000),
)
# (model, tokens a second)
_RATES = {"audio": ((r"gpt-", 10), (r"", 32)), "video": ((r"gemini-[3-9]", 100), (r"", 300))}
_PLAIN_BYTES_A_SECOND = 32_000  # of sound with no header, which is most often 16 bits at 16 kHz
_HIGH_RESOLUTION_CLAUDE = re.compile(r"opus-4[-.][7-9]|[a-z]-[5-9]([-.]|$)")


def find(block: Any, keys: tuple[str, ...]) -> str:
    """The first string under one of `keys`, in the block or one object down: each format nests differently."""
    for holder in (block, *block.values()):
        for key in keys if isinstance(holder, dict) else ():
            if isinstance(holder.get(key), str):
                return str(holder[key])
    return ""


def payload(block: dict[str, Any], most_chars: int | None = None) -> bytes:
    """The bytes that a block carries, or none if it only points to them."""
    text = find(block, ("data", "file_data", "url", "image_url", "document_url"))
    if text.startswith(("http:", "https:")):
        return b""
    start = text.find(",", 0, 200) + 1
    try:
        return base64.b64decode(text[start : start + most_chars if most_chars else None] + "==")
    except ValueError:
        return b""


def image_size(block: dict[str, Any]) -> tuple[int, int] | None:
    import imagesize

    data = payload(block, _HEADER_CHARS)
    if data.startswith((b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")):
        with contextlib.suppress(Exception):
            width, height = imagesize.get(io.BytesIO(data))
            if width > 0 and height > 0:
                return int(width), int(height)
    return None


def image_tokens(model: str, size: tuple[int, int] | None, detail: str) -> int:
    width, height = size or _UNKNOWN_SIZE
    if "claude" in model:
        return min(_cells(width, height, 28), 4784 if _HIGH_RESOLUTION_CLAUDE.search(model) else 1568)
    if "gemini" in model:
        return 258 * _cells(width, height, 768) if re.search(r"gemini-[12]", model) else 1100
    for pattern, base, each in _TILES:
        if re.search(pattern, model):
            scale = min(1, 2048 / max(width, height), 768 / min(width, height))
            return base + (detail != "low") * each * _cells(round(width * scale), round(height * scale), 512)
    for pattern, each_patch, high, auto in _PATCHES:
        if re.search(pattern, model):
            return math.ceil(each_patch * min(_cells(width, height, 32), high if detail in ("high", "low") else auto))
    return min(_cells(width, height, 28), 4096)


def timed_tokens(model: str, medium: str, block: dict[str, Any]) -> int:
    """Of audio or video. It is 0 if the block only points to it."""
    from tinytag import TinyTag

    data = payload(block)
    seconds = len(data) / _PLAIN_BYTES_A_SECOND if medium == "audio" else 0
    with contextlib.suppress(Exception):
        seconds = TinyTag.get(file_obj=io.BytesIO(data), tags=False).duration or seconds
    return math.ceil(seconds * next(rate for pattern, rate in _RATES[medium] if re.search(pattern, model)))


def pages(data: bytes) -> int:
    return len(_PAGE.findall(data)) or 1 + len(data) // _BYTES_A_PAGE


def _cells(width: int, height: int, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)
