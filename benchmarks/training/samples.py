"""From an example to what the ranker sees of it, with the blocks that hold each of its facts."""

from collections.abc import Iterable, Iterator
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


def labelled(examples: Iterable[Example], vectors: WordVectors | None) -> Iterator[tuple[Example, Inputs, np.ndarray]]:
    """Each example with the ranker's inputs and its facts, unless none of those can be found in it."""
    for example in examples:
        corpus = Corpus(example.documents)
        if len(corpus.sentence_rows) and len(facts := _labels(example, corpus)):
            yield example, inputs_of(example.question, corpus, example.dialogue, vectors), facts


def samples_of(examples: Iterable[Example], vectors: WordVectors | None, guess: Floats) -> Iterator[Sample]:
    """In half precision, so that all of them fit in memory."""
    unused = np.zeros(0, np.float32)
    for example, inputs, facts in labelled(examples, vectors):
        view = seen(inputs, guess)
        small = replace(view, blocks=view.blocks.astype(np.float16), overlap=unused, asked=unused)
        yield Sample(example.source, example.id, small, facts)
