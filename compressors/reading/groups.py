"""Results that come in groups, as when a tool runs several queries and lists the results of each under a header.

Such a header repeats as a record's mark does. Taken for one, it would put a whole group under its first result's link.
"""

from bisect import bisect_left
from collections.abc import Sequence

from .fields import RecordSpan, Run
from .lines import LABEL, NUMBERED, Line, places_of
from .prompts import NAMES_A_SEARCH, PARTS_OF_A_TEXT

_MAX_HEADER_CHARS = 500  # with the lines between it and its group
_MAX_MARKS = 12  # the most frequent keys that are tried as the mark of a record
_NEAR_LINES = 4
_HEADER = "header"  # the `rule` of such a line


def with_headers(lines: Sequence[Line]) -> list[Line] | None:
    """The lines, with each group's header turned into a rule that marks no record. None if there are no groups."""
    by_key = places_of(lines)
    marks = [places for key, places in by_key.items() if _may_be_mark(lines[places[0]], key)]
    marks = sorted(marks, key=len)[-_MAX_MARKS:]
    addresses = [places for places in by_key.values() if lines[places[0]].role == "url" and lines[places[0]].url]
    headers = {
        place
        for key, places in by_key.items()
        if len(places) > 1
        and key.startswith(LABEL)
        and _may_be_headers([lines[place] for place in places])
        and not any(_names_each(places, links) for links in addresses)
        and any(_heads(places, inner, len(lines)) for inner in marks)
        for place in places
    }
    if not headers:
        return None
    return [
        Line(*line[:3], {}, rule=_HEADER) if i in headers else line._replace(apart=line.apart or i - 1 in headers)
        for i, line in enumerate(lines)
    ]


def _may_be_mark(line: Line, key: str) -> bool:
    """A page's own "Answer 2" or "[code]" is none."""
    return line.is_strong(key) and not (line.id.isalpha() or PARTS_OF_A_TEXT.fullmatch(line.name))


def _may_be_headers(lines: list[Line]) -> bool:
    """They speak of a search or count up, as "Topic 2" does, and do not name one source, as "Document 2" does."""
    first = lines[0]
    if any(line.url for line in lines):
        return False
    counts_up = [line.id for line in lines] == [str(number + 1) for number in range(len(lines))]
    is_numbered = any(key.endswith(NUMBERED) for key in first.keys)
    names_one = first.role not in ("", "noise") or first.names_material or is_numbered
    return bool(NAMES_A_SEARCH.search(first.name)) or (counts_up and not names_one)


def _names_each(headers: list[int], links: list[int]) -> bool:
    """Whether each has one address of its own just under it. It is then a record, and what repeats is inside it."""
    return len(links) == len(headers) and all(0 < b - a <= _NEAR_LINES for a, b in zip(headers, links, strict=True))


def _heads(headers: list[int], marks: list[int], end: int) -> bool:
    """Whether headers often have several marks under them, and the groups all open with one or all close with one."""
    if marks[0] <= headers[0]:
        return False
    opens = closes = several = groups = 0
    for start, stop in zip(headers, [*headers[1:], end], strict=True):
        first, after = bisect_left(marks, start), bisect_left(marks, stop)
        groups += after > first or stop - start > _NEAR_LINES  # a query that found nothing says nothing either way
        several += after - first > 1
        opens += after > first and marks[first] - start <= _NEAR_LINES
        closes += after > first and (stop == end or stop - marks[after - 1] <= _NEAR_LINES)
    return several >= groups / 3 and max(opens, closes) >= 0.8 * groups


def breaks_in(records: Sequence[RecordSpan], lines: Sequence[Line]) -> tuple[int, ...]:
    """For each header after a record, the number of records before it."""
    starts, headers = [record.start for record in records], (line.start for line in lines if line.rule == _HEADER)
    places = ((bisect_left(starts, start), start) for start in headers)
    return tuple(before for before, start in places if before and records[before - 1].end <= start)


def fills_groups(runs: Sequence[Run], lines: Sequence[Line]) -> bool:
    """Whether the runs begin at the first header and hold several records a group. If not, the headers were marks."""
    first = next(line for line in lines if line.rule == _HEADER)
    has_several = any(len(group.records) > 1 for run in runs for group in run.by_group())
    return has_several and 0 <= runs[0].start - first.start <= _MAX_HEADER_CHARS and any(run.breaks for run in runs)


def without_header(text: str, record: list[Line], first: Line, marks_follow: bool) -> list[Line]:
    """The lines of a record, without a header that was read into it. `first` is the first line of the first record."""
    headers = [place for place, line in enumerate(record) if line.rule == _HEADER]
    if not headers:
        return record
    if marks_follow:
        near = [place for place in headers if record[place].end - record[0].start <= _MAX_HEADER_CHARS]
        return record[near[-1] + 1 :] or record if near else record
    near = [place for place in headers if place and record[-1].end - record[place].start <= _MAX_HEADER_CHARS]
    if not near:
        return record
    # Lines above the header belong to it if they begin as a line above the first group does.
    openings = {line[:8] for line in text[max(0, first.start - _MAX_HEADER_CHARS) : first.start].splitlines()}
    end = near[0]
    while end > 2 and record[-1].end - (above := record[end - 1]).start <= _MAX_HEADER_CHARS:
        if text[above.start : above.end][:8] not in openings:
            break
        end -= 1
    return record[:end]
