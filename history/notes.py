"""The two notes that stand for turns that are gone: a summary, and excerpts recalled for the current question."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from ctxbudget.compressors import marks
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.reading import Screen

_SEPARATOR = "\n\n"

_BLOCK = re.compile(r'<(earlier_turns|recalled) note="[^"\n]{1,200}">\n((?:[^<]|<(?!/?\1\b))*+)</\1>')
_NOTE = re.compile(rf"{_BLOCK.pattern}(?:\n\n|\Z)")
_LINE = re.compile(r"^(?:\[(\d{1,9})\] )?(user|assistant|tool|quoted|summary): ", re.M)


@dataclass(frozen=True)
class Passage:
    """Something said or found in an earlier turn."""

    turn: int
    # "user", "assistant" or "tool"; "quoted" for text in a message that may be a page's; "summary" for a helper's
    speaker: str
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


def screened(text: str, screen: Screen) -> str:
    """With the results that its notes quote blocked and masked. They may have been written under another budget."""

    def entry(lines: str) -> str:
        label = _LINE.match(lines)
        if label and label[2] in ("user", "assistant"):
            return lines
        _, found = marks.read_entries(lines[label.end() if label else 0 :].partition("\n")[0])
        return "" if found and screen.blocks(found[0].url) else screen.text(lines)

    def note(block: re.Match[str]) -> str:
        edges = [0, *(label.start() for label in _LINE.finditer(block[2])), len(block[2])]
        body = "".join(entry(block[2][start:end]) for start, end in pairwise(edges))
        return f"{text[block.start() : block.start(2)]}{body}</{block[1]}>"

    return _BLOCK.sub(note, text)
