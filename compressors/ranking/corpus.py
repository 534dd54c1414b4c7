"""Documents split and tokenised once, then laid side by side in flat arrays."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..blocks import Block, split
from ..cache import Cache, fingerprint
from ..documents import Document
from . import terms
from .terms import Ints, Terms
from .vectors import WordVectors

_EMPTY_ANALYSIS_BYTES = 1000


@dataclass(slots=True)
class Analysis:
    """One document. Its rows are its title, then its blocks."""

    blocks: list[Block]
    terms: bytes
    forms: bytes  # what `_form` says of each block, as int32
    pieces: dict[int, bytes]  # by the word vectors that made them


_analyses: Cache[Analysis] = Cache(megabytes=64)


def _words(document: Document, blocks: Sequence[Block]) -> list[str]:
    return terms.words_of([document.title, *[document.text[start:end] for start, end, _, _, _, _, _ in blocks]])


def _form(text: str, block: Block) -> tuple[int, ...]:
    """Whether it asks, whether it opens a paragraph, its kind, its heading, and the first block that it needs or -1."""
    start, end, kind, heading, needs, _, _ = block
    return text[end - 1] in "?？", start == 0 or text[start - 1] == "\n", kind, heading, needs[0] if needs else -1


def analyse(document: Document, vectors: WordVectors | None = None) -> Analysis:
    """With `vectors`, its pieces are found while its words are at hand."""

    def compute() -> Analysis:
        blocks = split(document.text)
        forms = array("i", [value for block in blocks for value in _form(document.text, block)])
        words = _words(document, blocks)
        coded, pieces = vectors.encode(words) if vectors else (terms.of_words(words), b"")
        return Analysis(blocks, coded, forms.tobytes(), {id(vectors): pieces} if vectors else {})

    size = _EMPTY_ANALYSIS_BYTES + len(document.text) * (5 if document.text.isascii() else 10)
    return _analyses.get((fingerprint(document.text), fingerprint(document.title)), compute, size)


class Corpus:
    def __init__(self, documents: Sequence[Document], analyses: Sequence[Analysis] = ()) -> None:
        self.documents = documents
        self.analyses = analyses or [analyse(document) for document in documents]
        self.sizes: Ints = np.array([1 + len(analysis.blocks) for analysis in self.analyses], np.int64)
        self.title_rows: Ints = np.cumsum(self.sizes) - self.sizes
        self.document_of: Ints = np.repeat(np.arange(len(documents)), self.sizes)
        self.size = len(self.document_of)
        self.position: Ints = np.arange(self.size) - self.title_rows[self.document_of] - 1  # -1 for a title
        self.sentence_rows: Ints = np.flatnonzero(self.position >= 0)
        self.terms = Terms(b"".join(analysis.terms for analysis in self.analyses))
        forms = np.frombuffer(b"".join(analysis.forms for analysis in self.analyses), np.int32).reshape(-1, 5)
        self.asks, self.opens_paragraph, self.kinds, self.headings, self.leans = forms.T

    def text(self, row: int) -> str:
        index, position = int(self.document_of[row]), int(self.position[row])
        if position < 0:
            return self.documents[index].title
        start, end, *_ = self.analyses[index].blocks[position]
        return self.documents[index].text[start:end]

    def pieces(self, vectors: WordVectors) -> bytes:
        for document, analysis in zip(self.documents, self.analyses, strict=True):
            if id(vectors) not in analysis.pieces:
                analysis.pieces[id(vectors)] = vectors.encode(_words(document, analysis.blocks))[1]
        return b"".join(analysis.pieces[id(vectors)] for analysis in self.analyses)
