"""The unit of the record of a fit: one piece of text, and what became of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from .documents import Document, Material
from .sentences import GAP

Spans = tuple[tuple[int, int], ...]

_BETWEEN_SLICES = re.compile(rf"{GAP}|\n")


@dataclass(frozen=True)
class Piece:
    """A result, a page, a tool's output or what someone said."""

    turn: int
    # "system", "user", "assistant" or "tool". "quoted" is text in a message that may be a page's, and "summary" is what
    # a helper wrote.
    owner: str
    document: Document  # its text and its source
    message: int = -1  # the index of its message, if that is in the request
    is_result: bool = False
    is_attachment: bool = False  # it stands for the pictures or files of its message
    sent: str = ""  # what the model gets of it, with a mark at each gap
    spans: Spans = ()  # the offsets of that in `document.text`; none for a helper's summary
    reason: str = ""
    tokens_before: int = 0
    tokens_after: int = 0
    scores: dict[str, float] = field(default_factory=dict, compare=False)  # if it was ranked

    def shown_in(self, sent: str) -> "Piece":
        """With the spans that `sent` holds of it, if they are slices between gap marks and line breaks."""
        text = self.document.text
        if text in sent:
            return replace(self, sent=text, spans=((0, len(text)),))
        found, end = set(), 0
        for words in filter(None, map(str.strip, _BETWEEN_SLICES.split(sent))):
            words = words if words in text else words.rstrip("]}")  # a cut in JSON closes its brackets
            # Slices stand in their order, so a line that occurs twice is looked for after the one before it.
            if words and ((start := text.find(words, end)) >= 0 or (start := text.find(words)) >= 0):
                found.add((start, end := start + len(words)))
        spans = sorted(found)
        return replace(self, sent=f" {GAP} ".join(text[start:end] for start, end in spans), spans=tuple(spans))


def left_whole(material: Material, reason: str) -> list[Piece]:
    """The documents of a material that is not cut."""
    pieces = [
        Piece(0, "tool", document, is_result=True, reason=document.refused or reason) for document in material.documents
    ]
    return [piece if piece.document.refused else piece.shown_in(piece.document.text) for piece in pieces]


def placed(pieces: Sequence[Piece], turn: int, message: int, tokens: int, is_whole: bool = False) -> list[Piece]:
    """The documents of one material, with its place and its `tokens`.

    These are shared out by length, markup included, since counting each document would double the work.
    """
    sizes = [len(piece.document.text) + len(piece.document.title) + len(piece.document.url) for piece in pieces]
    shares = (round(tokens * size / max(1, total)) for total in [sum(sizes)] for size in sizes)
    return [
        replace(
            piece,
            turn=turn,
            message=message,
            tokens_before=share,
            tokens_after=share if is_whole and not piece.document.refused else piece.tokens_after,
        )
        for piece, share in zip(pieces, shares, strict=True)
    ]
