"""Find a run of records by the lines that they repeat: labels, numbers, bullets and links."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import dropwhile, pairwise, takewhile
from statistics import median

from . import prompts
from .fields import RecordSpan, Run, line_records
from .groups import breaks_in, fills_groups, with_headers, without_header
from .lines import LABEL, LEAD, LINK, NUMBERED, TRAILING, Line, places_of, read_lines, without_opener
from .prompts import PARTS_OF_A_TEXT

_RUN_IN = re.compile(r"\[?snippet: (.{1,3000}?), title: (.{1,300}?), link: (https?://[^\s\],]+)\]?", re.S)
_MAX_ATTEMPTS = 12  # the most keys that are tried as the mark of a record
_MAX_DOUBT_CHARS = 600


def lined_runs(text: str, is_prompt: bool, asks: bool) -> list[Run]:
    """The runs of records in `text`, in order.

    With `is_prompt`, the writer's own words may follow the last record with nothing to mark where they begin. `asks`
    says that the text holds the user's question.
    """
    if runs := _run_in(text):
        return runs
    lines = without_opener(text, read_lines(text, 0, len(text)))
    if (grouped := with_headers(lines)) and fills_groups(runs := list(_runs(text, grouped, is_prompt, asks)), grouped):
        return runs
    return list(_runs(text, lines, is_prompt, asks))


def _run_in(text: str) -> list[Run]:
    """Labels that run on in one line, as LangChain's DuckDuckGo tool writes them."""
    found = list(_RUN_IN.finditer(text)) if ", link: http" in text and text.count("snippet: ") < 1000 else []
    records = [RecordSpan.of(*m.span(), [m.span(1)], [("title", m[2]), ("url", m[3])]) for m in found]
    return [Run(records, True, is_open=True)] if records else []


def _runs(text: str, lines: list[Line], is_prompt: bool, asks: bool) -> Iterator[Run]:
    found = {key: _anchors(text, lines, key, places) for key, places in places_of(lines).items()}
    found = {key: anchors for key, anchors in found.items() if anchors and not _opens_titles(lines, key, found)}
    position = 0
    for _ in range(_MAX_ATTEMPTS):
        if not (found := {key: anchors for key, anchors in found.items() if lines[anchors[0]].start >= position}):
            return
        key = _outermost(lines, found)
        anchors = _with_lookalikes(text, lines, key, found.pop(key))
        if run := _run_from(text, lines, key, anchors, position, is_prompt, asks):
            yield run
            position = run.end


def _opens_titles(lines: list[Line], key: str, found: dict[str, list[int]]) -> bool:
    """Whether a label is only the words with which some titles begin, while all have a number, a bullet or a link."""
    anchors = found[key]
    first, below = lines[anchors[0]], lines[min(anchors[0] + 1, len(lines) - 1)]
    if not key.startswith(LABEL) or first.names_material:
        return False
    commoner = [other for other in first.keys if set(anchors) < set(found.get(other, ()))]
    beside = [other for other in commoner if other.startswith((LINK, LEAD)) and other != LINK]
    if any(other.endswith(NUMBERED) for other in beside):
        return True
    under = [k for k in below.keys if k.startswith(LINK) and {place + 1 for place in anchors} < set(found.get(k, ()))]
    labels_have_ids = _counted(lines, anchors) == anchors or len(first.id) > 4
    return bool(beside or under) and not labels_have_ids


def _outermost(lines: list[Line], found: dict[str, list[int]]) -> str:
    """The key that marks the app's records.

    Of the keys whose lines span much of the text, it is the one that comes first. The others are inside its records.
    """

    def reach(key: str) -> int:
        first, last = found[key][0], found[key][-1]
        return lines[-1].end if last == 0 else lines[last].start - lines[first].start  # a page under its header

    def order(key: str) -> tuple[int, bool, int]:
        return found[key][0], not key.startswith(LABEL), -len(found[key])

    strong = [key for key, anchors in found.items() if lines[anchors[0]].is_strong(key)] or list(found)
    widest = max(strong, key=reach)
    # The last page may be longer than all the others, so a key also counts if its lines stand among the widest's.
    among = (key for key in strong if sum(place > found[widest][0] for place in found[key]) > 1)
    best = min((*among, *(key for key in strong if 2 * reach(key) >= reach(widest))), key=order)
    # A bullet or a plain label opens the records if it stands just above their links and labels.
    below = set(found[best])
    openers = [
        key
        for key, anchors in found.items()
        if 0 < found[best][0] - anchors[0] <= 3
        and sum(not below.isdisjoint(range(place + 1, place + 4)) for place in anchors)
        >= 0.8 * max(len(anchors), len(below) / (2 if key.endswith(NUMBERED) else 1))
    ]
    return min([best, *openers], key=order)


def _signs(lines: list[Line], key: str, place: int) -> set[str]:
    """The labels and links on this line and those after it, as far as they follow one another."""
    signs: set[str] = {"url"} if lines[place].url and not key.startswith(LINK) else set()
    for line in (line for line in lines[place + 1 : place + 4] if not line.rule):
        if key in line.keys or not (line.url or line.names_material):
            break
        signs.update(sign for sign in line.keys if sign.startswith((LINK, LABEL)))
    return signs


def _anchors(text: str, lines: list[Line], key: str, places: list[int]) -> list[int]:
    """Of the lines with this key, those that each mark one record. Empty if the key may repeat only by chance."""
    first, is_label = lines[places[0]], key.startswith(LABEL)
    if len(places) == 1:  # a single record, if it is labelled beyond doubt
        roles = {line.role for line in takewhile(lambda line: line.role, lines[places[0] : places[0] + 4])}
        return places if is_label and len(roles & {"title", "url", "text"}) > 1 else []
    if key == TRAILING:
        return places
    if is_label and PARTS_OF_A_TEXT.fullmatch(first.name):
        return []
    if key.endswith("[#]") and sum(not lines[place].id.isalpha() for place in places) > 1:
        places = [place for place in places if not lines[place].id.isalpha()]  # a page's own "[code]" or "[edit]"
        first = lines[places[0]]
    ids = {lines[place].id for place in places}
    if key.endswith("[#]") and len(ids) == 1 and first.id.isalpha():
        return []
    is_opaque = len(ids) == len(places) > 2 and all(len(line_id) == len(first.id) > 4 for line_id in ids)
    is_named = first.is_strong(key) if not is_label else first.names_material or is_opaque
    signs = [_signs(lines, key, place) for place in places]
    counts = Counter(sign for of_line in signs for sign in of_line)
    least = max(2, 0.6 * len(places) if is_named else max(counts.values(), default=0))
    usual = {sign for sign, count in counts.items() if count >= least}
    has_ids = sum(bool(lines[place].id) for place in places) >= 0.8 * len(places)
    # Missing a record is worse than finding one too many, so lines are dropped only if page text often looks like them.
    if usual and not (is_named and (first.role == "text" or (has_ids and not key.startswith(LINK)))):
        places = [place for place, of_line in zip(places, signs, strict=True) if of_line & usual]
        if is_label and not is_named and 2 * len(places) < len(signs):  # it is mostly the pages' own
            return []
        if not is_named and len(counted := _counted(lines, places)) < 2 and has_ids and key.startswith(LEAD):
            places = counted
    elif not is_named:
        places = _counted(lines, places)
    elif is_label and not (has_ids or first.role or first.keys[key] - first.start > 12):
        return []
    if key.startswith(LINK) and not has_ids and sum(lines[place].apart for place in places) >= 0.6 * len(places):
        places = [place for place in places if lines[place].apart or place == places[0]]
    if has_ids and is_named:
        is_counted = sum(lines[place].id.isdecimal() for place in places) >= 0.5 * len(places)
        # Where most ids are not numbers, one made only of digits counts if it is as long as the others.
        sizes = {len(line_id) for place in places if not (line_id := lines[place].id).isdecimal()}
        places = [place for place in places if (line_id := lines[place].id) and (is_counted or len(line_id) in sizes)]
    # An app's instructions may show an example record first. Skip it if the numbering does not go on from it.
    while len(places) > 2 and places[1] - places[0] < 40 and _counted(lines, places[:2]) != places[:2]:
        said = [text[line.start : line.end] for line in lines[places[0] : places[1]]]
        if 2 * sum(map(prompts.is_instruction, said)) < len(said) + (len(said) > 1):
            break
        places = places[1:]
    return places if len(places) > 1 else []


def _with_lookalikes(text: str, lines: list[Line], key: str, anchors: list[int]) -> list[int]:
    """Add the lines whose random id happens to have no digit, and so was read as a word.

    They get the key in `lines`.
    """
    ids = [lines[place].id for place in anchors]
    if len(ids) < 2 or len(ids[0]) < 4 or any(len(line_id) != len(ids[0]) for line_id in ids):
        return anchors
    model = lines[anchors[0]]
    before, _, after = text[model.start : model.keys[key]].rpartition(model.id)
    alike = re.compile(rf"{re.escape(before)}([A-Za-z_-]{{{len(model.id)}}}){re.escape(after)}")
    found = {place: match for place, line in enumerate(lines) if before and (match := alike.match(text, *line[:2]))}
    for place, match in found.items():
        lines[place] = lines[place]._replace(keys=lines[place].keys | {key: match.end()}, name=model.name, id=match[1])
    return sorted({*anchors, *found})


def _counted(lines: list[Line], places: list[int]) -> list[int]:
    """The lines that count up from 0 or 1, without the numbered lists inside the records."""
    chain: list[int] = []
    following, inner, last = -1, -1, 0
    for place in places:
        number = int(lines[place].id) if lines[place].id.isdecimal() else -2
        if number == inner and (number != following or place - last < 2):
            inner, last = number + 1, place
        elif number == following or (not chain and number in (0, 1)):
            chain.append(place)
            following, inner = number + 1, -1
        elif number == 1:
            inner, last = 2, place
    return chain


def _run_from(
    text: str, lines: list[Line], key: str, anchors: list[int], position: int, is_prompt: bool, asks: bool
) -> Run | None:
    first, last = lines[anchors[0]], lines[anchors[-1]]
    stop = _closer(text, position, first.start, last.end)
    titled = _titles_above(text, lines, anchors, position)
    said = text[position : lines[anchors[0] - titled].start][-3000:] if asks and stop == len(text) else None
    words = prompts.words_after(text, last.start, stop, said)
    begin = prompts.words_before(text, position, first.start, asks)
    marks_follow = _closes_records(lines, key, anchors, len(text[begin : first.start].strip()), words - last.end)
    if marks_follow:
        bounds = [next(i for i, line in enumerate(lines) if line.start >= begin), *(place + 1 for place in anchors)]
        groups = [list(dropwhile(lambda line: line.rule, lines[a:b])) for a, b in pairwise(bounds)]
        is_closed = True
    else:
        groups = [lines[a - titled : b - titled] for a, b in pairwise(anchors)]
        rest = [line for line in lines[anchors[-1] - titled :] if line.start < stop]
        last_group, is_closed = _last_record(text, groups, rest, words)
        groups.append(last_group)
    records = line_records(text, [without_header(text, group, groups[0][0], marks_follow) for group in groups], key)
    sizes = [sum(b - a for a, b in record.prose) for record in records]
    # A few short lines before a long text are a page's table of contents.
    if sum(map(bool, sizes)) < 0.6 * len(sizes) or (len(sizes) > 1 and sizes[-1] > 3000 + 30 * max(sizes[:-1])):
        return None
    end = records[-1].end
    if is_prompt and not is_closed and not words == stop < len(text):
        records[-1] = _without_doubt(text, records)
    # A page's footnotes are in brackets too, but they seldom begin its lines in their order.
    cites = key.endswith("[#]") and (not first.id.isdecimal() or len(_counted(lines, anchors)) > len(anchors) / 2)
    named = cites or any(line.names_material for line in lines[anchors[0] : anchors[0] + 3])
    has_ids = cites or (key.startswith(LABEL) and bool(first.id))
    run = Run(records, named, has_ids, end - records[-1].end, breaks_in(records, lines), is_open=True)
    return run if run.named or run.linked or median(sizes) >= 100 else None


def _closer(text: str, position: int, start: int, after: int) -> int:
    """Where the tag or rule that opened the run is closed, or else the end of the text."""
    before = prompts.lines_of(text, max(position, start - 300), start)
    opener = text[slice(*before[-1])] if before else ""
    if tag := re.search(r"<([^\W\d][\w:.-]*)[^<>]*>$", opener):
        found = text.find(f"</{tag[1]}>", after)
    elif len(opener) > 2 and prompts.is_scaffold(opener):
        found = text.rfind(f"\n{opener}\n", max(after, len(text) - 6000))
    else:
        found = -1
    return found if found >= 0 else len(text)


def _closes_records(lines: list[Line], key: str, anchors: list[int], before: int, after: int) -> bool:
    """Whether the marked lines end their records, as a source line does, rather than begin them.

    `before` and `after` are the characters of prose before the first marked line and after the last.
    """
    if key == TRAILING:
        return True
    is_short = median(lines[place].end - lines[place].start for place in anchors) < 250
    if len(anchors) == 1 or not is_short or lines[anchors[0]].role in ("title", "text") or key.startswith(LEAD):
        return False
    opens = sum(lines[place].apart for place in anchors[1:])
    closes = sum(lines[place + 1].apart or bool(lines[place + 1].rule) for place in anchors[:-1])
    is_set_apart = closes > opens and closes >= 0.8 * (len(anchors) - 1)
    # A line of introduction above the first mark is no record.
    usual = median(lines[b].start - lines[a].end for a, b in pairwise(anchors))
    is_record_before = before > max(0, after) or (before > usual / 3 and not lines[anchors[0]].id)
    return is_record_before and (
        (is_set_apart and after < 1000) or (opens <= closes and before > max(40, 2 * after) and after < 300)
    )


def _titles_above(text: str, lines: list[Line], anchors: list[int], position: int) -> int:
    """1 if every record opens with a bare title, on the line above its link or label, and otherwise 0."""
    if anchors[0] == 0 or lines[anchors[0] - 1].start < position or any(b - a < 2 for a, b in pairwise(anchors)):
        return 0
    above = [(lines[place - 1], lines[place]) for place in anchors]
    titles = [
        a.apart and not b.apart and a.end - a.start < 250 and not prompts.is_scaffold(text[a.start : a.end])
        for a, b in above
        if b.url or not b.id
    ]
    first, below = above[0]
    opens = not (below.apart or text[first.end - 1] in ":：" or prompts.is_scaffold(text[first.start : first.end]))
    return int(len(anchors) > 1 and opens and sum(titles) >= 0.8 * len(anchors))


def _last_record(text: str, others: list[list[Line]], lines: list[Line], words: int) -> tuple[list[Line], bool]:
    """The lines of the last record, and whether a mark closes it.

    `words` is the offset at which the app's or the user's own words seem to begin.
    """

    def marks(line: Line) -> set[str]:
        return {key for key in line.keys if not key.startswith(LEAD)} or {line.rule or text[line.start : line.end]}

    # The label of the text may be on the last line of every other record, only because their texts are one line long.
    closers = [group[-1] for group in others if len(group) > 1 and group[-1].role != "text"]
    ends = Counter(mark for line in closers for mark in marks(line))
    footers = {mark for mark, uses in ends.items() if uses >= 0.8 * len(others)}
    for place, line in enumerate(lines[1:], 1):
        if any(key.startswith(LABEL) and key in line.keys for key in footers):
            return lines[: place + 1], True
    # A divider between records is missing after the last one, so a divider there may belong to the page's text.
    if closing := [i for i, line in enumerate(lines) if i and marks(line) & footers]:
        place = next((i for i in closing if lines[i].start >= words), closing[-1])
        if lines[place].start >= words or words - lines[place].end < _MAX_DOUBT_CHARS:
            return lines[: place + 1], True
    record = [line for line in lines if line.start < words]
    return record, any(prompts.is_scaffold(text[line.start : line.end]) for line in lines[len(record) :][:1])


def _without_doubt(text: str, records: list[RecordSpan]) -> RecordSpan:
    """The last record, without an ending that may be the app's own words.

    If the other records have one line of prose each, so does this one. Otherwise it loses its last paragraph or line.
    """
    *others, last = records
    if not last.prose:
        return last
    start, end = last.prose[-1]
    is_line_each = all("\n" not in text[slice(*record.prose[-1])] for record in others if record.prose)
    first_break = text.find("\n", start, end) if others and is_line_each and end - start < 3000 else -1
    least = max(start, end - _MAX_DOUBT_CHARS)
    breaks = (first_break, text.rfind("\n\n", least, end), text.rfind("\n", least, end))
    cut = next((at for at in breaks if at > 0), None)
    if cut is None:
        return last
    cut = start + len(text[start:cut].rstrip())
    return replace(last, end=cut, prose=[*last.prose[:-1], (start, cut)])
