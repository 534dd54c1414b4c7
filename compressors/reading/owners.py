"""Which words of a prompt are surely its writer's, and which may belong to the material that stands in it.

Text in doubt is sent as it came, in its place. But once its message is gone, it is never quoted as the writer's.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from ..documents import Material
from . import bare, prompts
from .prompts import NAMES_MATERIAL, Span

_OPENER = re.compile(r"<([^\W\d][\w:.-]{0,40})(?:\s[^<>]{0,300})?>|\[(搜索结果)开始\]")
_CLOSES_RECORD = re.compile(r"</[^\W\d][\w:.-]{0,40}>\Z")
_NEAR_CHARS = 400  # between a tag and the material that it holds
_MAX_OPENERS = 20
_LEAD_LINES = 4
_LABEL = re.compile(r"[^\W\d][\w ]{0,24}[:：](?!//)")
_ASKS = ("?", "？")
_POINTS_AT_THEM = re.compile(
    rf"(?:\b(?:these|the following) (?:\w+ )?|(?:[下上]面|以[下上]|这些)\w{{0,4}}?)(?:{NAMES_MATERIAL.pattern})", re.I
)


def divide(text: str, materials: Sequence[Material], asks: bool) -> tuple[str, str]:
    """The writer's own words, and the text in doubt. `asks` says that the user's question is in this text."""
    if materials:
        start, end, is_open = materials[0].start, materials[-1].end, materials[-1].is_open
        doubtful = [text[a.end : b.start] for a, b in pairwise(materials)] + [m.tail for m in materials]
    elif block := _unread_block(text, asks):
        (start, end), is_open, doubtful = block, True, [text[slice(*block)]]
    else:
        return text, ""
    around = enclosure(text, start, end)
    head = around[0] if around else _head_end(text, materials[0]) if materials else start
    tail = around[1] if around else len(text) if is_open else _after_records(text, end)
    # A tag may hold the whole prompt, with its question.
    if asks and (not prompts.question_in(text[tail:]) or tail == len(text)):
        tail = min(tail, _question_after(text, end, text[:head]))
    doubtful += [text[head:start], text[end:tail]]
    return text[:head] + text[tail:], "\n".join(part.strip() for part in doubtful if re.search(r"\w", part))


def enclosure(text: str, start: int, end: int, of_material: bool = False) -> Span | None:
    """What the nearest tag around `text[start:end]` holds. A page may close the tag too, so the last closer counts."""
    for opener in reversed(list(_OPENER.finditer(text, max(0, start - _NEAR_CHARS), start))[-_MAX_OPENERS:]):
        closer = f"</{opener[1]}>" if opener[1] else f"[{opener[2]}结束]"
        last = text.rfind(closer, end)
        if last >= 0 and text.endswith(opener[0], 0, last):  # instructions that name the pair of tags
            last = text.rfind(closer, end, last)
        if last >= 0 and text.find(closer, opener.end(), start) < 0:
            return (opener.end(), last) if not of_material or NAMES_MATERIAL.search(opener[0]) else None
    return None


def may_ask_later(head: str) -> bool:
    """Whether the user's question is still to come after these words, which may only present "these results"."""
    lines = prompts.question_in(head).splitlines()
    return not any(prompts.is_request(line) and not _POINTS_AT_THEM.search(line) for line in lines)


def _unread_block(text: str, asks: bool) -> Span | None:
    """Material with no records that we know. People write about their own "context" too, so it takes two signs."""
    opening = prompts.lines_of(text, 0, bare.LEAST_CHARS)
    leads = [(start, end) for start, end in opening[:_LEAD_LINES] if _leads_in(text[start:end])]
    is_instructed = any(prompts.is_instruction(text[start:end]) for start, end in leads)
    names = dict.fromkeys(tag[1] for tag in _OPENER.finditer(text) if tag[1] and NAMES_MATERIAL.search(tag[1]))
    markers = {f"<{name}>": f"</{name}>" for name in list(names)[:_MAX_OPENERS] if f"</{name}>" in text}
    if spans := [span for _, *span in bare.between(text, markers)] if markers else []:
        start, end = spans[0][0], spans[-1][1]
        return (start, end) if is_instructed or end - start > bare.LEAST_CHARS else None
    if not leads:
        return None
    lead, start = text[slice(*leads[0])], leads[0][1]
    if label := _LABEL.match(lead):  # the text may begin on the line of its label
        start = leads[0][0] + label.end()
    elif (following := next((line for line in opening if line[0] > start), None)) and prompts.labels_question(
        text[slice(*following)]
    ):
        start = following[1]
    end = prompts.words_after(text, start, len(text), text[:start] if asks else None)
    is_templated = any(map(prompts.labels_question, f"{text[:start]}\n{text[end:]}".splitlines()))
    is_fenced = prompts.is_scaffold(text[start : start + 80].strip().partition("\n")[0])
    signs = is_instructed + is_templated + is_fenced + ("://" in lead) + (end - start > bare.LEAST_CHARS)
    return (start, end) if signs > 1 and start < end else None


def _leads_in(line: str) -> bool:
    if prompts.labels_question(line):
        return False
    return bool(NAMES_MATERIAL.search(line[:300])) or ("://" in line and line.endswith((":", "：")))


def _head_end(text: str, first: Material) -> int:
    """Where marks follow their records, nothing shows where the first begins. Only an opening question is then sure."""
    frame = first.documents[0].frame if first.documents else None
    if first.form != "results" or frame is None or frame.literals[0].strip():
        return first.start
    lines = prompts.lines_of(text, 0, first.start)[:1]
    return lines[0][1] if lines and prompts.question_in(text[slice(*lines[0])]) else 0


def _after_records(text: str, end: int) -> int:
    closer = _CLOSES_RECORD.search(text, max(0, end - 50), end)
    return max(end, text.rfind(closer[0], end) + len(closer[0])) if closer and closer[0] in text[end:] else end


def _question_after(text: str, end: int, head: str) -> int:
    """Where the user's message begins, after material with no end mark.

    That is at its label, or else at the last line that is not a template's.
    """
    spans = prompts.lines_of(text, end, len(text)) if may_ask_later(head) else []
    lines = [text[start:stop] for start, stop in spans]
    last = max((place for place, line in enumerate(lines) if prompts.question_in(line)), default=None)
    if last is None:
        return len(text)
    label = max((place for place in range(last + 1) if prompts.labels_question(lines[place])), default=None)
    if label is not None:
        # A page of questions and answers has such labels too, but then a whole question of its own follows them.
        is_one_paragraph = "\n\n" not in text[spans[label][0] : spans[last][0]]
        asks_twice = label < last and lines[label].endswith(_ASKS) and lines[last].endswith(_ASKS)
        if not prompts.question_in(lines[label]) or (is_one_paragraph and not asks_twice):
            return spans[label][0]
    return spans[last][0] if lines[last].endswith(_ASKS) or not prompts.question_in(head) else len(text)
