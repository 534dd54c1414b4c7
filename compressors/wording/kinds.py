"""The kind of a question, by a small linear classifier over its words. `ranking/fitted/refit.py` makes the weights."""

import re
from itertools import pairwise
from zlib import crc32

import numpy as np

from ..ranking.weights import fitted
from ..sentences import CJK

KINDS = ("fact", "several facts", "explanation", "procedure", "list", "report", "whole text")
BUCKETS = 1 << 14

_EDGE = 24  # tokens; a long message has its request at the start or at the end
_ASKING = {"what", "when", "where", "which", "who", "why", "how", *"什哪谁几怎"}
_TOKEN = re.compile(rf"https?://\S+|\d+|[{CJK}]|[^\W\d{CJK}]+|[?？:：,，]")


def features(text: str) -> list[int]:
    """Hashes of its words, their stems, pairs and triples, and of a second question word.

    A Chinese character counts as a word.
    """
    found = ["url" if "://" in token else "0" if token.isdigit() else token for token in _TOKEN.findall(text.lower())]
    tokens = ["<", *(found if len(found) <= 2 * _EDGE else [*found[:_EDGE], "…", *found[-_EDGE:]]), ">"]
    pairs = [f"{first} {second}" for first, second in pairwise(tokens)]
    triples = [f"{pair} {third}" for pair, third in zip(pairs, tokens[2:], strict=False)]
    stems = [f"{token[:5]}-" for token in tokens if len(token) > 4]
    asking = [place for place, token in enumerate(tokens) if token in _ASKING]
    again = ["asks again", *(f"asks again after {tokens[place - 1]}" for place in asking[1:])] if asking[1:] else []
    grams = (*tokens, *pairs, *triples, *stems, *again)
    return sorted({crc32(gram.encode(errors="ignore")) % BUCKETS for gram in grams})


def kinds_of(text: str) -> dict[str, float]:
    """The probability of each kind."""
    own = features(text)
    scores = fitted("kinds")["table"][own].sum(axis=0, dtype=np.float64) / len(own) ** 0.5
    odds = np.exp(scores - scores.max())
    return dict(zip(KINDS, np.round(odds / odds.sum(), 3).tolist(), strict=True))
