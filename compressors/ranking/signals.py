"""What speaks for a document apart from its relevance. Each score runs from 0 to 1, and 0.5 says nothing."""

import re
from collections.abc import Sequence
from datetime import date
from statistics import median

from ..documents import ANSWER, Document, host, in_domains

NEUTRAL = 0.5

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMERIC = re.compile(r"(\d{4})[-/.年](\d\d?)(?:[-/.月](\d\d?))?")
_WRITTEN = re.compile(rf"(?:(\d\d?) )?({'|'.join(_MONTHS)})[a-z]*\.? (?:(\d\d?),? )?(\d{{4}})")
_AGO = re.compile(r"(\d{1,4}) ?个?(min|hour|day|week|month|year|分钟|小时|天|周|月|年)\w* ?(?:ago|前)")
_DAYS = {"day": 1, "week": 7, "month": 30, "year": 365, "天": 1, "周": 7, "月": 30, "年": 365}
_OFFICIAL = re.compile(r"\.(?:gov|edu|int|mil)$|\.(?:gov|edu|ac)\.[a-z]{2}$")


def _day(text: str) -> int | None:
    try:
        if numeric := _NUMERIC.search(text):
            return date(int(numeric[1]), int(numeric[2]), int(numeric[3] or 1)).toordinal()
        if written := _WRITTEN.search(text.lower()):
            return date(int(written[4]), _MONTHS.index(written[2]) + 1, int(written[1] or written[3] or 1)).toordinal()
    except ValueError:
        pass
    return None


def age_in_days(document: Document, today: int) -> int | None:
    """`today` is an ordinal."""
    if day := _day(document.date):
        return today - day
    ago = _AGO.search(document.date.lower())
    return int(ago[1]) * _DAYS.get(ago[2], 0) if ago else None


def freshness(documents: Sequence[Document]) -> list[float]:
    """Age is measured from the newest document, not from the clock, so the same request always scores the same."""
    newest = max((_day(document.date) or 0 for document in documents), default=0)
    ages = [age_in_days(document, newest) for document in documents]
    known = [age for age in ages if age is not None]
    half_life = min(365, max(7, median(known))) if known else 1
    return [NEUTRAL if age is None else half_life / (half_life + age) for age in ages]


def quality(document: Document, preferred: Sequence[str]) -> float:
    if in_domains(document.url, preferred):
        return 1.0
    if document.number == ANSWER:
        return 0.75
    return 0.55 if _OFFICIAL.search(host(document.url)) else NEUTRAL
