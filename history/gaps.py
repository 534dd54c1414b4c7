"""The map of the turns that are left out."""

from collections.abc import Container, Sequence

from ctxbudget.compressors.gaps import OPENING, name

from .edits import Count
from .turns import Turn


def turn_map(gone: Sequence[Turn], quoted: Container[int], tokens: int, count: Count) -> str:
    """One line of at most `tokens`, or "". It counts the turns, and names those whose question is not `quoted`.

    Turns with pictures or files come first, since no summary shows those, and then the newest.
    """

    def line() -> str:
        counted = f"{OPENING}most of {len(gone)} turn{'s' * (len(gone) > 1)}"
        return counted + ", such as " * bool(named) + "; ".join(named[number] for number in sorted(named))

    named: dict[int, str] = {}
    left = tokens - count(line())
    for turn in sorted(gone, key=lambda turn: (not _attached(turn), -turn.number)):
        asked = "" if turn.number in quoted else name(" ".join(t.owners[0] for m in turn.opening for t in m.texts))
        if topic := " ".join(filter(None, (_attached(turn), asked))):
            if (left := left - count(topic) - 4) < 0:
                break
            named[turn.number] = f"[{turn.number}] {topic}"
    while named and count(line()) > tokens:
        named.popitem()
    return line() if gone and count(line()) <= tokens else ""


def _attached(turn: Turn) -> str:
    kinds = [attachment.kind for message in turn for attachment in message.attachments]
    return f"({', '.join(dict.fromkeys(kinds))})" if kinds else ""
