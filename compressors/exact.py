"""Cut code, logs and data when the ceiling leaves no choice: whole lines or items, and a notice."""

import re
from collections.abc import Callable

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[\[\]{},]', re.S)
_JSON_START = re.compile(r'\s*(?:\{\s*"|\[\s*[\[{"\d-][^\n]*?[,\n\]])')
_CLOSERS = {"[": "]", "{": "}"}
OMITTED = "<cut/>"


def cut(text: str, tokens: int, count: Callable[[str], int]) -> str:
    """At most `tokens` of `text`, or the bare mark of an omission where not even the notice fits."""
    total = count(text)
    if total <= tokens:
        return text
    is_json = bool(_JSON_START.match(text[:2000])) and text.rstrip()[-1] in "]}"
    chars = len(text) * max(tokens, 0) // total
    while True:
        head, tail, shown = (is_json and _first_items(text, chars)) or _outer_lines(text, chars)
        notice = f'<cut shown="{shown}" note="too long: for the rest, narrow the call with a filter, range or page"/>'
        result = "\n".join(filter(None, (head, notice, tail)))
        size = count(result)
        if size <= tokens:
            return result
        if chars == 0:
            return OMITTED
        chars = max(0, min(chars - 8, int(chars * tokens / size * 0.97)))


def _outer_lines(text: str, chars: int) -> tuple[str, str, str]:
    """The first lines and the last, since a log's verdict is at its end."""
    tail_start = text.find("\n", len(text) - chars // 3)
    tail = text[tail_start + 1 :] if tail_start >= 0 else ""
    head = text[: max(0, text.rfind("\n", 0, chars - len(tail) + 1))]
    if not head and not tail:  # not one whole line fits
        space = text.rfind(" ", chars // 2, chars)
        head = text[: space if space > 0 else chars]
        return head, "", f"{len(head)} of {len(text)} characters"
    return head, tail, f"{len(head.splitlines()) + len(tail.splitlines())} of {len(text.splitlines())} lines"


def _first_items(text: str, chars: int) -> tuple[str, str, str] | None:
    """The start of a JSON text, cut after a whole item and with its open brackets closed.

    It cuts at the outermost level that still uses at least half of `chars`.
    """
    stack: list[list[int]] = []  # for each open bracket: its position, and the commas seen in it
    best: tuple[tuple[bool, int, int], list[int], int, str] | None = None
    for token in _JSON_TOKEN.finditer(text):
        mark, at = token[0], token.start()
        if mark in _CLOSERS:
            stack.append([at, 0])
        elif mark in "]}" and stack:
            stack.pop()
        elif mark == "," and stack:
            stack[-1][1] += 1
            merit = (at >= chars // 2, -len(stack), at)
            if at <= chars and len(stack) <= 32 and (best is None or merit > best[0]):
                best = merit, stack[-1], stack[-1][1], "".join(_CLOSERS[text[start]] for start, _ in reversed(stack))
    if best is None:
        return None
    (_, _, end), container, shown, closers = best
    return text[:end] + closers, "", f"{shown} of {container[1] + 1} items, {end} of {len(text)} characters"
