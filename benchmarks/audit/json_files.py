"""The values in a file of JSON, however it is laid out: one on each line, indented, or all in one array."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO, Any

from ctxbudget import BudgetError, files
from ctxbudget.compressors.decoding import encoding_of

Skip = Callable[[int, str], None]

_UNREADABLE = (ValueError, RecursionError, BudgetError)
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def values(raw: IO[bytes], skip: Skip) -> Iterator[tuple[int, Any]]:
    """Each value with the number of its line, or with its place in a file that is not JSON Lines.

    `skip` is told of what cannot be read.
    """
    lines = _lines(raw)
    head = list(islice(lines, 3))
    if not _is_json_lines([line for _, line in head]):
        yield from _of_text(files.decode(b"".join(line for _, line in chain(head, lines)), "the file"), skip)
        return
    for number, line in chain(head, lines):
        try:
            value = json.loads(files.decode(line, "the line"))
        except _UNREADABLE as error:
            skip(number, str(error))
            continue
        is_array = number == head[0][0] and isinstance(value, list) and not any(map(_is_message, value))
        yield from enumerate(value, 1) if is_array else [(number, value)]


def _lines(raw: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    encoding = encoding_of(raw.read(4096), strict=True)
    raw.seek(0)
    lines: Iterator[bytes] = iter(raw.readline, b"")
    if encoding.startswith(("utf-16", "utf-32")):  # their lines cannot be split as bytes
        lines = (line.encode() for line in io.TextIOWrapper(io.BufferedReader(raw), encoding, "replace"))  # type: ignore[type-var]
    return ((number, line) for number, line in enumerate(lines, 1) if line.removeprefix(codecs.BOM_UTF8).strip())


def _is_json_lines(head: list[bytes]) -> bool:
    """Whether one of the first lines is a whole value, or the file does not open as JSON at all."""
    texts = [line.removeprefix(codecs.BOM_UTF8).decode(errors="replace") for line in head]
    if not texts or texts[0].lstrip()[0] not in "[{":
        return True
    for place, text in enumerate(texts if texts[0].strip() != "[" else ()):
        try:
            if (not place or text[0] in "[{") and json.loads(text):
                return True
        except _UNREADABLE:
            continue
    return False


def _of_text(text: str, skip: Skip) -> Iterator[tuple[int, Any]]:
    """Values one after another, or the items of an array. All before a fault are given, as a file may be cut short."""
    decoder, found = json.JSONDecoder(), list[Any]()
    at = _next_value(text, 0)
    try:
        if is_array := text[at] == "[" and not _is_message(decoder.raw_decode(text, _next_value(text, at + 1))[0]):
            at += 1
        while (at := _next_value(text, at)) < len(text) and not (is_array and text[at] == "]"):
            value, at = decoder.raw_decode(text, at)
            found.append(value)
        if text[at + 1 :].strip():
            raise ValueError("there is more after the end of the array")
    except _UNREADABLE as error:
        skip(len(found) + 1, f"{error}; the rest of the file is not read")
    yield from enumerate(found, 1)


def _next_value(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value
