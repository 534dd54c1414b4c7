"""The values in a file of JSON, however it is laid out: one on each line, indented, or all in one array."""

import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, Any

from ctxbudget import files
from ctxbudget.compressors.decoding import encoding_of

Skip = Callable[[int, str], None]

_UNREADABLE = (ValueError, RecursionError)
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_ASCII = bytes(range(128))
_SAMPLE_BYTES, _SAMPLE_LINES = 4096, 100


def as_text(raw: IO[bytes], name: str) -> IO[str]:
    """A byte that does not fit the encoding becomes "\\xNN". JSON forbids that, so its line is never misread."""
    encoding = encoding_of(sample := _sample(raw))
    if encoding == "gb18030":
        files.decode(sample, name)  # refuses what only passes for GBK
    raw.seek(0)
    return io.TextIOWrapper(raw, encoding, "backslashreplace", newline="\n")


def _sample(raw: IO[bytes]) -> bytes:
    """The bytes that say most about the encoding. A trace may be plain ASCII for thousands of lines."""
    if b"\0" in (start := raw.read(_SAMPLE_BYTES)):  # UTF-16 or UTF-32, whose lines cannot be split as bytes
        return start
    raw.seek(0)
    lines = islice((line for line in raw if not line.isascii()), _SAMPLE_LINES)
    return max(lines, key=lambda line: len(line.translate(None, delete=_ASCII)), default=start)


def values(file: IO[str], skip: Skip) -> Iterator[tuple[int, Any]]:
    """Each value with the number of its line, or with its place in a file that is not JSON Lines.

    `skip` is told of what cannot be read.
    """
    unmarked = (line.removeprefix("\ufeff") for line in file)  # files that were joined keep their byte order marks
    lines = ((number, line) for number, line in enumerate(unmarked, 1) if line.strip())
    head = list(islice(lines, 3))
    if not _is_json_lines([line for _, line in head]):
        yield from _of_text("".join(line for _, line in chain(head, lines)), skip)
        return
    for number, line in chain(head, lines):
        try:
            value = json.loads(line)
        except _UNREADABLE as error:
            skip(number, _reason(error))
            continue
        is_array = number == head[0][0] and isinstance(value, list) and not any(map(_is_message, value))
        yield from enumerate(value, 1) if is_array else [(number, value)]


def _reason(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError) and error.doc.startswith("\\x", error.pos):
        return f"{error.doc[error.pos :][:4]} is not UTF-8, UTF-16 or GBK text like the rest; save the file as UTF-8"
    return str(error)


def _is_json_lines(head: list[str]) -> bool:
    """Whether one of the first lines is a whole value, or the file does not open as JSON at all."""
    if not head or head[0].lstrip()[0] not in "[{":
        return True
    for place, line in enumerate(head if head[0].strip() != "[" else ()):
        with suppress(*_UNREADABLE):
            if (not place or line[0] in "[{") and json.loads(line):
                return True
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
        skip(len(found) + 1, f"{_reason(error)}; the rest of the file is not read")
    yield from enumerate(found, 1)


def _next_value(text: str, at: int) -> int:
    gap = _BETWEEN_VALUES.match(text, at)
    return gap.end() if gap else at


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value
