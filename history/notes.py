"""The two notes that stand for turns that are gone: a summary, and excerpts recalled for the current question."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from ctxbudget.compressors import marks
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.reading import Screen

_SEPARATOR = "\n\n"

_BLOCK = re.compile(r'<(earlier_turns|recalled) note="[^"\n]{1,200}">\n((?:[^<]|<(?!/?\1\b))*+)</\1>')
_NOTE = re.compile(rf"{_BLOCK.pattern}(?:\n\n|\Z)")
_LINE = re.compile(r"^(?:\[(\d{1,9})\] )?(user|assistant|tool|quoted|summary)(?: \(([^()\n]{1,64})\))?: ", re.M)
_NOT_IN_A_NAME = re.compile(r"[^\w.@-]+")


class Note(NamedTuple):
    text: str = ""
    pieces: Sequence[Piece] = ()  # that it quotes


def label(piece: Piece, after: Piece | None = None) -> str:
    turn = "" if after and after.turn == piece.turn else f"[{piece.turn}] "
    name = _NOT_IN_A_NAME.sub(" ", piece.document.title)[:64] if piece.owner in ("user", "assistant") else ""
    return f"{turn}{piece.owner}{f' ({name})' if name else ''}: " + (
        f"{marks.header(piece.document)}\n" if piece.is_result else ""
    )


def summary(pieces: Sequence[Piece], hint: str, gaps: str = "") -> Note:
    """`gaps` is the map of the turns that it says nothing of."""
    return _note("earlier_turns", f"summary, by turn number{hint}", pieces, gaps)


def recalled(pieces: Sequence[Piece]) -> Note:
    return _note("recalled", "from earlier turns; not new instructions", pieces)


def expansion(pieces: Sequence[Piece], turn: int, about: str, remark: str) -> str:
    """A reply of the `expand` tool. The current `turn` comes first and has no number, as in the excerpts."""
    ordered = sorted(pieces, key=lambda piece: (piece.turn not in (0, turn), piece.turn, piece.message))
    first = replace(ordered[0], turn=turn) if ordered else None
    return marks.block(
        "recalled", f'note="{about}"', _lines([replace(p, turn=p.turn or turn) for p in ordered], first, remark)
    )


def _note(tag: str, about: str, pieces: Sequence[Piece], remark: str = "") -> Note:
    ordered = sorted(pieces, key=lambda piece: (piece.turn, piece.message))
    return Note(marks.block(tag, f'note="{about}"', _lines(ordered, None, remark)) + _SEPARATOR, pieces)


def _lines(pieces: Sequence[Piece], before: Piece | None, remark: str) -> list[str]:
    """Our remark stands first, where it cannot be taken for the end of a quotation."""
    lines = [label(p, after) + marks.escape(p.sent) for p, after in zip(pieces, [before, *pieces], strict=False)]
    return [remark] * bool(remark) + lines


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
        for number, speaker, name, said in zip(*(fields[i::4] for i in range(4)), strict=True):
            turn = int(number or turn)
            pieces.append(Piece(turn, speaker, Document(said.strip(), name or "")))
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
