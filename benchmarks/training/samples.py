"""From an example to what the ranker sees of it, with the blocks that hold each of its facts."""

from dataclasses import dataclass, replace

import numpy as np
from sources import Example

from ctxbudget.benchmarks.cases import find, normal
from ctxbudget.compressors.documents import ANSWER
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import Inputs, inputs_of
from ctxbudget.compressors.ranking.shortlist import Seen, seen
from ctxbudget.compressors.ranking.vectors import Floats, WordVectors


@dataclass
class Sample:
    source: str
    id: str
    seen: Seen
    facts: np.ndarray  # [fact, block]


def _labels(example: Example, corpus: Corpus) -> np.ndarray:
    """A text that spans blocks needs each of them. Titles count only where no block holds the fact."""
    rows = corpus.sentence_rows
    blocks = [normal(corpus.text(row)) for row in rows.tolist()]
    titles = [normal(document.title) for document in corpus.documents]
    facts = []
    for fact in example.facts:
        texts = [normal(text) for text in fact if text.strip()]
        held = np.zeros(len(blocks), bool)
        for text in texts:
            held[[i for i, block in enumerate(blocks) if text in block and find(text, block)]] = True
        parts = [] if held.any() else sorted({block for block in blocks if len(block) > 12 and block in texts[0]})
        if fact == ["<answer>"]:
            held = np.array([document.number == ANSWER for document in corpus.documents])[corpus.document_of[rows]]
        elif not held.any() and not parts:
            held = np.array([any(find(text, title) for text in texts) for title in titles])[corpus.document_of[rows]]
        facts += [np.array([block == part for block in blocks]) for part in parts] + [held] * bool(held.any())
    return np.array(facts, bool).reshape(-1, len(rows))


def labelled(example: Example, vectors: WordVectors | None) -> tuple[Inputs, np.ndarray] | None:
    corpus = Corpus(example.documents)
    if not len(corpus.sentence_rows) or not len(facts := _labels(example, corpus)):
        return None
    return inputs_of(example.question, corpus, example.dialogue, vectors), facts


def sample_of(example: Example, vectors: WordVectors | None, guess: Floats) -> Sample | None:
    """In half precision, so that all of them fit in memory."""
    if not (own := labelled(example, vectors)):
        return None
    view = seen(own[0], guess)
    unused = np.zeros(0, np.float32)
    small = replace(view, blocks=view.blocks.astype(np.float16), overlap=unused, asked=unused)
    return Sample(example.source, example.id, small, own[1])
