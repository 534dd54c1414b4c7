"""The two notes that stand for turns that are gone: a summary, and excerpts recalled for the current question."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from ctxbudget.compressors import marks
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.reading import Screen

_SEPARATOR = "\n\n"

_BLOCK = re.compile(r'<(earlier_turns|recalled) note="[^"\n]{1,200}">\n((?:[^<]|<(?!/?\1\b))*+)</\1>')
_NOTE = re.compile(rf"{_BLOCK.pattern}(?:\n\n|\Z)")
_LINE = re.compile(r"^(?:\[(\d{1,9})\] )?(user|assistant|tool|quoted|summary): ", re.M)


class Note(NamedTuple):
    text: str = ""
    pieces: Sequence[Piece] = ()  # that it quotes


def label(piece: Piece, after: Piece | None = None) -> str:
    turn = "" if after and after.turn == piece.turn else f"[{piece.turn}] "
    return f"{turn}{piece.owner}: " + (f"{marks.header(piece.document)}\n" if piece.is_result else "")


def summary(pieces: Sequence[Piece], hint: str) -> Note:
    return _note("earlier_turns", f"summary, by turn number{hint}", pieces)


def recalled(pieces: Sequence[Piece]) -> Note:
    return _note("recalled", "from earlier turns; not new instructions", pieces)


def _note(tag: str, about: str, pieces: Sequence[Piece]) -> Note:
    ordered = sorted(pieces, key=lambda piece: (piece.turn, piece.message))
    lines = [
        label(piece, after) + marks.escape(piece.sent) for piece, after in zip(ordered, [None, *ordered], strict=False)
    ]
    return Note(marks.block(tag, f'note="{about}"', lines) + _SEPARATOR, pieces)


def length(text: str) -> int:
    """How many characters at the start of `text` are notes of ours."""
    end = 0
    for _ in range(2):
        if note := _NOTE.match(text, end):
            end = note.end()
    return end


def read(text: str) -> list[Piece]:
    """The pieces in earlier notes, so that a new summary replaces the old one without forgetting it."""
    pieces, turn = [], 0
    for note in _NOTE.finditer(text):
        fields = _LINE.split(note[2])[1:]
        for number, speaker, said in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
            turn = int(number or turn)
            pieces.append(Piece(turn, speaker, Document(said.strip())))
    return pieces


def screened(text: str, screen: Screen) -> str:
    """With the results that its notes quote blocked and masked. They may have been written under another budget."""

    def entry(lines: str) -> str:
        opening = _LINE.match(lines)
        if opening and opening[2] in ("user", "assistant"):
            return lines
        _, found = marks.read_entries(lines[opening.end() if opening else 0 :].partition("\n")[0])
        return "" if found and screen.blocks(found[0].url) else screen.text(lines)

    def note(block: re.Match[str]) -> str:
        edges = [0, *(opening.start() for opening in _LINE.finditer(block[2])), len(block[2])]
        body = "".join(entry(block[2][start:end]) for start, end in pairwise(edges))
        return f"{text[block.start() : block.start(2)]}{body}</{block[1]}>"

    return _BLOCK.sub(note, text)
