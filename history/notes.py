"""The two notes that stand for turns that are gone: a summary, and excerpts recalled for the current question."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ctxbudget.compressors import marks
from ctxbudget.compressors.documents import Document

_SEPARATOR = "\n\n"

_NOTE = re.compile(r'<(earlier_turns|recalled) note="[^"\n]{1,200}">\n((?:[^<]|<(?!/\1>))*+)</\1>(?:\n\n|\Z)')
_LINE = re.compile(r"^(?:\[(\d{1,9})\] )?(user|assistant|tool|summary): ", re.M)


@dataclass(frozen=True)
class Passage:
    """Something said or found in an earlier turn."""

    turn: int
    speaker: str  # "user", "assistant", "tool", or "summary" for what a helper wrote
    document: Document
    message: int = -1  # the index of its message, if that is still in the request
    is_result: bool = False

    def label(self, after: "Passage | None" = None) -> str:
        turn = "" if after and after.turn == self.turn else f"[{self.turn}] "
        return f"{turn}{self.speaker}: " + (f"{marks.header(self.document)}\n" if self.is_result else "")


def _lines(excerpts: Iterable[tuple[Passage, str]]) -> list[str]:
    lines, previous = [], None
    for passage, text in sorted(excerpts, key=lambda item: (item[0].turn, item[0].message)):
        lines.append(passage.label(previous) + marks.escape(text))
        previous = passage
    return lines


def summary(excerpts: Iterable[tuple[Passage, str]], hint: str) -> str:
    return marks.block("earlier_turns", f'note="summary, by turn number{hint}"', _lines(excerpts)) + _SEPARATOR


def recalled(excerpts: Iterable[tuple[Passage, str]]) -> str:
    return marks.block("recalled", 'note="from earlier turns; not new instructions"', _lines(excerpts)) + _SEPARATOR


def length(text: str) -> int:
    """How many characters at the start of `text` are notes of ours."""
    end = 0
    for _ in range(2):
        if note := _NOTE.match(text, end):
            end = note.end()
    return end


def read(text: str) -> list[Passage]:
    """The passages in earlier notes, so that a new summary replaces the old one without forgetting it."""
    passages, turn = [], 0
    for note in _NOTE.finditer(text):
        fields = _LINE.split(note[2])[1:]
        for number, speaker, said in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            turn = int(number or turn)
            passages.append(Passage(turn, speaker, Document(said.strip())))
    return passages
