"""Sources split and tokenised once, then laid side by side in flat arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .. import sentences
from ..cache import Cache, fingerprint
from ..sentences import Span
from ..sources import Source
from . import terms
from .terms import Ints, Terms
from .vectors import WordVectors

QUESTION, OPENS_PARAGRAPH = 1, 2


@dataclass(slots=True)
class Analysis:
    """One source. Its rows are its title, then its sentences."""

    spans: list[Span]
    terms: bytes
    shapes: bytes  # of each row: the flags above
    pieces: dict[int, bytes] = field(default_factory=dict)  # by the word vectors that made them


_analyses: Cache[Analysis] = Cache(megabytes=64, entries=8000)


def _rows(source: Source, spans: Sequence[Span]) -> list[str]:
    return [source.title, *(source.text[start:end] for start, end, _ in spans)]


def analyse(source: Source) -> Analysis:
    def compute() -> Analysis:
        text = source.text
        spans = sentences.split(text)
        shapes = [
            QUESTION * (text[end - 1] in "?？") + OPENS_PARAGRAPH * (start == 0 or text[start - 1] == "\n")
            for start, end, _ in spans
        ]
        return Analysis(spans, terms.encode(_rows(source, spans)), bytes([0, *shapes]))

    size = len(source.text) * (5 if source.text.isascii() else 10)
    return _analyses.get((fingerprint(source.text), fingerprint(source.title)), compute, size)


class Corpus:
    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.analyses = [analyse(source) for source in sources]
        self.sizes: Ints = np.array([len(analysis.shapes) for analysis in self.analyses], np.int64)
        self.title_rows: Ints = np.cumsum(self.sizes) - self.sizes
        self.source_of: Ints = np.repeat(np.arange(len(sources)), self.sizes)
        self.size = len(self.source_of)
        self.position: Ints = np.arange(self.size) - self.title_rows[self.source_of] - 1  # -1 for a title
        self.sentence_rows: Ints = np.flatnonzero(self.position >= 0)
        self.terms = Terms(b"".join(analysis.terms for analysis in self.analyses))
        self.shapes = np.frombuffer(b"".join(analysis.shapes for analysis in self.analyses), np.uint8)

    def text(self, row: int) -> str:
        index, position = int(self.source_of[row]), int(self.position[row])
        if position < 0:
            return self.sources[index].title
        start, end, _ = self.analyses[index].spans[position]
        return self.sources[index].text[start:end]

    def pieces(self, vectors: WordVectors) -> bytes:
        for source, analysis in zip(self.sources, self.analyses, strict=True):
            if id(vectors) not in analysis.pieces:
                analysis.pieces[id(vectors)] = vectors.encode(_rows(source, analysis.spans))
        return b"".join(analysis.pieces[id(vectors)] for analysis in self.analyses)
