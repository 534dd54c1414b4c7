"""A cheap first pass over more sources than are worth ranking sentence by sentence."""

from collections.abc import Sequence

import numpy as np

from ..cache import Cache, fingerprint
from ..question import Question
from ..sources import Source
from . import terms
from .terms import Ints, Terms

_vocabularies: Cache[Ints] = Cache(megabytes=32)


def _vocabulary(source: Source) -> Ints:
    def compute() -> Ints:
        return np.unique(Terms(terms.encode([source.title, source.text])).words)

    return _vocabularies.get((fingerprint(source.text), source.title), compute, len(source.text))


def likeliest(question: Question, sources: Sequence[Source], most: int) -> list[int]:
    """The indices, in order, of the sources that share the rarest words with the question. Later ones win ties."""
    if len(sources) <= most:
        return list(range(len(sources)))
    asked = Terms(terms.encode([question.gist, *question.queries[-3:]]))
    wanted = np.unique(asked.words[(asked.words > 0) & (asked.word_weights > 0.5)])
    vocabularies = [_vocabulary(source) for source in sources]
    holds = np.array([words.take(words.searchsorted(wanted), mode="clip") == wanted for words in vocabularies])
    rarity = np.log(1 + len(sources) / (holds.sum(axis=0) + 1))
    scores = holds @ rarity / np.log(50 + np.array([len(words) for words in vocabularies]))
    return sorted(np.argsort(scores, kind="stable")[-most:].tolist())
