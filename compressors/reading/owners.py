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
    """Whether the user's question is still to come after these words."""
    return not any(map(prompts.is_request, prompts.question_in(head).splitlines()))


def _unread_block(text: str, asks: bool) -> Span | None:
    """Material with no records that we know, which a tag or an app's instruction presents as such."""
    names = dict.fromkeys(tag[1] for tag in _OPENER.finditer(text) if tag[1] and NAMES_MATERIAL.search(tag[1]))
    markers = {f"<{name}>": f"</{name}>" for name in list(names)[:_MAX_OPENERS] if f"</{name}>" in text}
    if spans := [span for _, *span in bare.between(text, markers)] if markers else []:
        return spans[0][0], spans[-1][1]
    lines = prompts.lines_of(text, 0, bare.LEAST_CHARS) if len(text) > bare.LEAST_CHARS else []
    for start, end in lines[:-1]:
        if prompts.is_instruction(line := text[start:end]) and NAMES_MATERIAL.search(line):
            last = prompts.words_after(text, end, len(text), text[:end] if asks else None)
            return (end, last) if last - end > bare.LEAST_CHARS else None
    return None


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
    """Where the user's question begins, after material with no end mark: at the last line that is not a template's."""
    lines = prompts.lines_of(text, end, len(text)) if may_ask_later(head) else []
    for place in reversed(range(len(lines))):
        line, above = text[slice(*lines[place])], text[slice(*lines[place - 1])] if place else ""
        if prompts.question_in(line):
            is_asked = line.endswith(("?", "？")) or prompts.labels_question(line) or prompts.labels_question(above)
            return lines[place][0] if is_asked or not prompts.question_in(head) else len(text)
    return len(text)
