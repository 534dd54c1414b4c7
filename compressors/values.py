"""The ids, dates and amounts in exact tool output, which a later call may need when the output itself is gone."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_MAX_CHARS = 60_000
_VALUE = re.compile(
    r"""(?:(?<![\w-])([^\W\d][\w-]{0,39})\\?["']?(?:=|: ?|：)\[?\\?["']?)?"""
    r"(?<![A-Za-z0-9_@.,/+-])((?a:[#$€£¥+-]?\w(?:[\w@./+-]|(?<=\d)[:,](?=\d)){0,200}+))(?![\"']?[:=])"
)
_ID_KEY = re.compile(r"(?:(?i:\b|_)(?i:id|no|number|code|ref|reference|sku|key)|[a-z]I[dD])s?$|号$")
_AMOUNT = re.compile(r"[$€£¥-]?\d{1,4}(?:[.,]\d+)*|\d+\.\d+|\d\d?:\d\d(?::\d\d)?")


class Value(NamedTuple):
    text: str  # with its key, if it has one
    is_id: bool  # true for an id or a date, and false for an amount or a time


def values_in(output: str) -> Iterator[Value]:
    """In their order, so that an amount stands after the id that it belongs to."""
    seen: set[str] = set()
    for key, found in _VALUE.findall(output[:_MAX_CHARS]):
        value = found.rstrip("./-")
        text = f"{key}={value}" if key else value
        if _AMOUNT.fullmatch(value) and not _ID_KEY.search(key):
            if key or not value[0].isdigit():
                yield Value(text, False)
        elif len(value) > 4 and re.search(r"[\d@]|^[A-Z]+$", value):
            if value not in seen:
                # A key is written only the first time, to save tokens.
                yield Value(value if key in seen else text, True)
            seen |= {key, value}
        elif _ID_KEY.search(key):
            yield Value(text, True)
