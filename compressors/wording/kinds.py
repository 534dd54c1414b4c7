"""The kind of a question, by a small linear classifier over its words. `benchmarks/training` fits the weights."""

import re
from collections.abc import Iterator
from itertools import pairwise
from zlib import crc32

import numpy as np

from ..ranking.weights import fitted
from ..sentences import CJK

KINDS = ("fact", "several facts", "explanation", "procedure", "list", "report", "whole text")
BUCKETS = 1 << 14
PLURAL = r"(?!does)\w{2,}[^\Wsui]s "

_EDGE = 24  # tokens; a long message has its request at the start or at the end
_NEAR_THE_END = 14  # tokens
_ASKING = {"what", "when", "where", "which", "who", "why", "how", *"什哪谁几怎"}
_JOINTS = {"and", "or", "vs", "versus", *"和与及跟、"}
_SHAPE_WEIGHT = 3  # a shape counts as this many words, or a long subject would drown it
_THINGS = rf"(?:(?!is|was|does|did|has)\w+ )?{PLURAL}"
# After "what", only the next word tells a plural from a verb, as in "what makes".
_AFTER_A_PLURAL = re.compile(rf"\bwhich {_THINGS}(?!is|was)|\bwhat {_THINGS}(?:ha[sv]e?|did|do|does|are|were|can)\b")
_TOKEN = re.compile(rf"https?://\S+|\d+|[{CJK}]|[^\W\d{CJK}]+|[?？:：,，、]")


def features(text: str) -> list[int]:
    """Hashes of its words, their stems and pairs, and of the shapes that ask several things.

    A Chinese character counts as a word.
    """
    found = ["url" if "://" in token else "0" if token.isdigit() else token for token in _TOKEN.findall(text.lower())]
    tokens = ["<", *(found if len(found) <= 2 * _EDGE else [*found[:_EDGE], "…", *found[-_EDGE:]]), ">"]
    pairs = [f"{first} {second}" for first, second in pairwise(tokens)]
    stems = [f"{token[:5]}-" for token in tokens if len(token) > 4]
    shapes = [f"{shape} #{copy}" for shape in _shapes(tokens) for copy in range(_SHAPE_WEIGHT)]
    grams = (*tokens, *pairs, *stems, *shapes)
    return sorted({crc32(gram.encode(errors="ignore")) % BUCKETS for gram in grams})


def _shapes(tokens: list[str]) -> Iterator[str]:
    """A second question word or mark, an "and" near the end, a chain of "of", and a question after a plural."""
    asking = [place for place, token in enumerate(tokens) if token in _ASKING]
    for place in asking[1:]:
        yield from ("asks again", f"asks again after {tokens[place - 1]}")
    if sum(token in "?？" for token in tokens) > 1:
        yield "two questions"
    if tokens.count("of") > 1:
        yield "a chain"
    if _AFTER_A_PLURAL.search(" ".join(tokens)):
        yield "a plural"
    if any(token in _JOINTS for token in tokens[-_NEAR_THE_END:]):
        yield "joined, in English" if tokens[-3].isascii() else "joined"


def kinds_of(text: str) -> dict[str, float]:
    """The probability of each kind."""
    hashes = features(text)
    scores = fitted("kinds")["table"][hashes].sum(axis=0, dtype=np.float64) / len(hashes) ** 0.5
    odds = np.exp(scores - scores.max())
    return dict(zip(KINDS, np.round(odds / odds.sum(), 3).tolist(), strict=True))
