"""Find the labels that govern a text's sentences: speakers, clause numbers, page markers, times and sources.

A label is known by its structure. It is a prefix or a short line whose form recurs through the text.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

Span = tuple[int, int]

_TIME = (
    r"(?:[\[(（][^\[\]()\n]{0,30}?\d[:/-]\d[^\[\]()\n]{0,30}[\])）]"
    r"|(?:\d[\d/.-]{4,9},?[ ])?\d\d?:\d\d[\d:.]{0,7}(?:[ ]?[AaPp][Mm])?)"
)
_PREFIX = re.compile(
    rf"""(?: (?P<time>{_TIME}) [ -]{{0,3}}+ )?
         (?: \*{{0,2}} (?P<name>[^\W\d][\w.'’·-]{{0,19}}+(?:[ ][\w.'’-]{{1,19}}+){{0,2}}) \*{{0,2}}
             (?:[ ]?{_TIME}|[ ]?[(（][^()（）\n]{{1,30}}[)）])? (?:：\*{{0,2}}|:\*{{0,2}}(?=[ ]))
           | (?(time)|(?!)) )
      | \*{{0,2}} (?P<clause>(?:§[ ]?|[A-Z][a-z]{{2,9}}[ ])?\d{{1,3}}(?:(?:\.\d{{1,3}}){{1,4}}\.?|[.)、])|§[ ]?\d{{1,4}}
                            |第[\d〇零一二三四五六七八九十百千]{{1,8}}[^\W\d]|[(（](?:[a-z]|[ivx]{{2,4}}|\d\d?|[一二三四五六七八九十]{{1,2}})[)）])
        \*{{0,2}} (?![\d%])""",
    re.X,
)
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*|[〇零一二三四五六七八九十百千]+")
_WORDS = re.compile(r"[^\W\d][^\d:()\[\]|（）]*")
_ADDRESS = re.compile(r"https?://\S+")
_STAMP = re.compile(r"0[:/-]0|0年")
_MAY_BE_LABELLED = re.compile(r"[^A-Za-z]|[^ ]*+ \d|[^:：]{0,300}+[:：]")  # a quick test, which most long lines fail
_MAX_LINE, _MAX_WITH_ADDRESS, _PREFIX_CHARS = 60, 300, 70
_LEAST_USES = 3
_MAX_FAMILIES = 4


class Label(NamedTuple):
    span: Span
    governs: Span
    is_speaker: bool = False  # in a conversation


def labels_in(text: str, lines: Sequence[Span], headings: Sequence[int]) -> list[Label]:
    """`lines` are those of prose, and `headings` are the offsets at which sections begin."""
    prefixes: dict[str, list[tuple[Span, int, str]]] = defaultdict(list)  # by form: its span, its line's end, its name
    whole: dict[str, list[Span]] = defaultdict(list)
    may_be_labelled = _MAY_BE_LABELLED.match
    for start, end in [line for line in lines if line[1] - line[0] <= _MAX_LINE or may_be_labelled(text, *line)]:
        first = text[start]
        if first in "-|>#" and text[start + 1 : start + 2] in " #":
            continue
        head = text[start : min(end, start + _PREFIX_CHARS)]
        may_have = (
            not first.isalpha() or ":" in head or "：" in head or first == "第" or head.partition(" ")[2][:1].isdigit()
        )
        prefix = _PREFIX.match(text, start, end) if may_have else None
        if prefix and end - prefix.end() > 1 and not _ADDRESS.fullmatch(text, prefix.end() + 1, end):
            form = _NUMBER.sub("0", re.sub(r"(?<=[(（])[a-z]+", "a", prefix["clause"])) if prefix["clause"] else ""
            prefixes[form].append((prefix.span(), end, prefix["name"] or ""))
        elif end - start <= _MAX_WITH_ADDRESS and (form := _form(text[start:end])):
            whole[form].append((start, end))
    families = [list(_of_prefixes(form, uses, len(text), headings)) for form, uses in prefixes.items()]
    families += _of_lines(whole, len(text))
    return [label for family in sorted(families, key=len)[-_MAX_FAMILIES:] for label in family]


def _form(line: str) -> str:
    """The line without what varies between its uses. Beside a time or a date, that is its words too."""
    if "://" in line:
        line = _ADDRESS.sub("://", line)
    if len(line) > _MAX_LINE or line[-1] in ".。!！?？,，;；":
        return ""
    form = _NUMBER.sub("0", line)
    return _WORDS.sub("a", form) if _STAMP.search(form) else form


def _of_prefixes(form: str, uses: list[tuple[Span, int, str]], size: int, headings: Sequence[int]) -> Iterator[Label]:
    """A prefix governs its own line. One that runs through the text also governs the lines up to the next."""
    names = Counter(name for _, _, name in uses)
    if form:
        # The items of a plain list stand together, and have no say over the paragraphs after them.
        is_apart = 2 * sum(b[0][0] - a[1] > 80 for a, b in pairwise(uses)) >= len(uses) - 1
        runs_through, is_talk = len(uses) >= _LEAST_USES and (is_apart or "0.0" in form), False
    else:
        spread = uses[-1][1] - uses[0][0][0]
        takes_turns = len(uses) >= max(2 * _LEAST_USES, 2 * len(names)) and (len(names) > 1 or "" in names)
        runs_through = takes_turns and spread > 0.6 * size
        is_talk = runs_through and 2 * sum(end - span[0] for span, end, _ in uses) > spread
    reaches = _reaches([span for span, _, _ in uses], size) if runs_through else [end for _, end, _ in uses]
    for (span, end, _), reach in zip(uses, reaches, strict=True):
        section_end = next((start for start in headings if start > end), size) if reach > end + 2 else size
        yield Label(span, (span[1], max(end, min(reach, section_end))), is_talk)


def _of_lines(by_form: dict[str, list[Span]], size: int) -> Iterator[list[Label]]:
    """Lines that are the same but for a number or an address, and names that take turns."""
    names: list[Span] = []
    for form, uses in by_form.items():
        if "0" not in form and "://" not in form:
            names += uses * (len(uses) > 1 and form[0].isalpha() and len(form) <= _MAX_LINE // 2)
        elif len(uses) >= _LEAST_USES - ("://" in form and form != "://") and _divide(uses, size):
            yield _governing(uses, size, is_talk="0:0" in form)
    if len(names := sorted(names)) >= 2 * _LEAST_USES and _divide(names, size):
        yield _governing(names, size, is_talk=names[-1][0] - names[0][0] > 0.6 * size)


def _divide(uses: list[Span], size: int) -> bool:
    """Whether there is text between them, as there is not between the lines of a list."""
    return 2 * sum(b[0] - a[1] > 12 for a, b in pairwise(uses)) >= len(uses) and uses[-1][1] - uses[0][0] > 0.3 * size


def _governing(uses: list[Span], size: int, is_talk: bool) -> list[Label]:
    """They are footers if the text ends with one and does not begin with one."""
    if size - uses[-1][1] < 3 and uses[0][0] > 0:
        return [
            Label(span, (start, span[0])) for span, start in zip(uses, [0, *(end for _, end in uses)], strict=False)
        ]
    return [Label(span, (span[1], reach), is_talk) for span, reach in zip(uses, _reaches(uses, size), strict=True)]


def _reaches(uses: list[Span], size: int) -> list[int]:
    """Each reaches to the next. The last reaches at most twice as far as any other."""
    longest = max(b[0] - a[0] for a, b in pairwise(uses))
    return [*(start for start, _ in uses[1:]), min(size, uses[-1][1] + 2 * longest)]
