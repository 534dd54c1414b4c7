"""A cheap first pass over more sources than are worth ranking sentence by sentence."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..cache import Cache, fingerprint
from ..question import Question
from ..sentences import GAP
from ..sources import Source
from . import terms
from .terms import HAN, Ints, Terms

_MAX_SENTENCES = 20_000  # about 2 MB of prose
_STRETCH_CHARS = 6000
_STRETCH_END = re.compile(r"\n|[。！？]|(?<=[a-z]{4})[.!?] (?=[A-Z])")

_vocabularies: Cache[Ints] = Cache(megabytes=64, entries=8000)


def _vocabulary(source: Source) -> Ints:
    def compute() -> Ints:
        coded = Terms(terms.encode([source.title, source.text]))
        return np.union1d(coded.words, coded.extras)

    return _vocabularies.get((fingerprint(source.text), source.title), compute, 2 * len(source.text))


def likeliest(question: Question, sources: Sequence[Source], most: int) -> list[int]:
    """The indices, in order, of the sources that share the rarest words and pairs of words with the question.

    Later ones win ties.
    """
    if len(sources) <= most:
        return list(range(len(sources)))
    asked = Terms(terms.encode([question.gist, *question.queries[-3:]]))
    words, pairs = (
        asked.words[asked.word_weights > 0.5],
        asked.extras[(asked.extra_weights > 0.9) & (asked.flags & HAN == 0)],
    )
    wanted = np.setdiff1d(np.union1d(words, pairs), [0])
    vocabularies = [_vocabulary(source) for source in sources]
    holds = np.array([words.take(words.searchsorted(wanted), mode="clip") == wanted for words in vocabularies])
    rarity = np.log(1 + len(sources) / (holds.sum(axis=0) + 1))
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


def narrowed(question: Question, sources: Sequence[Source]) -> Sequence[Source]:
    """The same sources, with only their likeliest stretches if there is too much to rank.

    That bounds time and memory.
    """
    whole_text = question.complexity.whole_text
    share = _MAX_SENTENCES * (3 if whole_text else 1) / max(1, sum(_sentences(source.text) for source in sources))
    if share >= 0.5:  # narrowing reads everything too, so it must save much
        return sources
    stretches = [
        (i, Source(text, source.title)) for i, source in enumerate(sources) for text in _stretches(source.text)
    ]
    most = max(1, int(share * len(stretches)))
    evenly = {place * len(stretches) // most for place in range(most)}
    chosen = evenly if whole_text else set(likeliest(question, [stretch for _, stretch in stretches], most))
    parts: list[list[str]] = [[] for _ in sources]
    for place, (i, stretch) in enumerate(stretches):
        if place in chosen or parts[i][-1:] != [f"\n{GAP}\n"]:
            parts[i].append(stretch.text if place in chosen else f"\n{GAP}\n")
    return [
        replace(s, text="".join(own) if own != [f"\n{GAP}\n"] else "") for s, own in zip(sources, parts, strict=True)
    ]
