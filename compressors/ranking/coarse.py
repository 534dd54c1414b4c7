"""A cheap first pass over more documents than are worth ranking sentence by sentence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..cache import Cache, fingerprint
from ..documents import Document
from ..question import Question
from . import terms
from .terms import HAN, Ints, Terms

_MAX_SENTENCES = 20_000  # about 2 MB of prose
_STRETCH_CHARS = 6000
_STRETCH_END = re.compile(r"\n|[。！？]|(?<=[a-z]{4})[.!?] (?=[A-Z])")

_vocabularies: Cache[Ints] = Cache(megabytes=64)


def _vocabulary(document: Document) -> Ints:
    def compute() -> Ints:
        coded = Terms(terms.encode([document.title, document.text]))
        return np.union1d(coded.words, coded.extras)

    return _vocabularies.get((fingerprint(document.text), document.title), compute, 2 * len(document.text))


def likeliest(question: Question, documents: Sequence[Document], most: int) -> list[int]:
    """The indices, in order, of the documents that share the rarest words and pairs of words with the question.

    Later ones win ties.
    """
    if len(documents) <= most:
        return list(range(len(documents)))
    asked = Terms(terms.encode([question.gist, *question.queries[-3:]]))
    words = asked.words[asked.word_weights > 0.5]
    pairs = asked.extras[(asked.extra_weights > 0.9) & (asked.flags & HAN == 0)]
    wanted = np.setdiff1d(np.union1d(words, pairs), [0])
    vocabularies = [_vocabulary(document) for document in documents]
    holds = np.array([words.take(words.searchsorted(wanted), mode="clip") == wanted for words in vocabularies])
    rarity = np.log(1 + len(documents) / (holds.sum(axis=0) + 1))
    scores = holds @ rarity / np.log(50 + np.array([len(words) for words in vocabularies]))
    return sorted(np.argsort(scores, kind="stable")[-most:].tolist())


def _sentences(text: str) -> int:
    """Roughly, and without splitting."""
    return 1 + max(len(text) // 120, text.count(". ") + text.count("\n") + text.count("。"))


def _stretches(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        stop = _STRETCH_END.search(text, start + _STRETCH_CHARS, start + 2 * _STRETCH_CHARS)
        end = stop.end() if stop else start + 2 * _STRETCH_CHARS
        yield text[start:end]
        start = end


def narrowed(question: Question, documents: Sequence[Document]) -> Sequence[Document]:
    """The same documents, with only their likeliest stretches if there is too much to rank.

    That bounds time and memory. The other stretches are blanked, so that offsets hold.
    """
    whole_text = question.whole_text
    share = _MAX_SENTENCES * (3 if whole_text else 1) / max(1, sum(_sentences(document.text) for document in documents))
    if share >= 0.5:  # narrowing reads everything too, so it must save much
        return documents
    stretches = [(i, Document(text, page.title)) for i, page in enumerate(documents) for text in _stretches(page.text)]
    most = max(1, int(share * len(stretches)))
    evenly = {place * len(stretches) // most for place in range(most)}
    chosen = evenly if whole_text else set(likeliest(question, [stretch for _, stretch in stretches], most))
    parts: list[list[str]] = [[] for _ in documents]
    for place, (i, stretch) in enumerate(stretches):
        parts[i].append(stretch.text if place in chosen else "\n" * len(stretch.text))
    return [replace(document, text="".join(texts)) for document, texts in zip(documents, parts, strict=True)]
