"""How well each row matches each part of a question: exactly, by terms, and by meaning, through word vectors."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..question import Question
from . import terms, topics
from .corpus import Corpus
from .terms import Ints, Terms
from .vectors import Floats, WordVectors
from .weights import necessity

# The rows that a question is laid out in. The agent's queries and the parts of the question come last.
ASKED, FOCUS, CONTEXT, QUERIES = 0, 1, 2, 3

_Number = TypeVar("_Number", np.float32, np.complex64)
_MAX_QUERIES, _MAX_PARTS = 8, 8
_MAX_TERMS = 72  # of a long question, those that say the most
_IDLE = 0.15  # of the weight of the question's weightiest word
_FOCUS = re.compile(
    r"\b(?:what|which|whose|how (?:many|much)|who|where|when)\b((?: [\w'-]+){1,4})"
    r"|(?:什么|哪[个一些里家位种]?|多少|几)([^\W\d]{1,4})|([^\W\d]{1,4}?)[是为有在](?:什么|哪|多少|谁|几)",
    re.I,
)
_BETWEEN_PARTS = re.compile(r"[?？;；。，\n]|[.,] ")
_BETWEEN_ITEMS = re.compile(r" (?:and|or|vs\.?|versus|than) |以及|还是|[和与及、]")
_ITEM = r"(?:\d++\w?|[A-Za-z]++ ?|\w){1,3}"


@dataclass
class Match:
    """Each column is a term or a word piece of the question."""

    strength: Floats  # [row, column], from 0 to 1
    weights: Floats  # [column, row of the question], by rarity; each row's weights sum to 1, or are 0


class Asked:
    """The question, the words that name what it asks for, the question before it, the queries, and its parts."""

    def __init__(self, question: Question) -> None:
        asks = _FOCUS.findall(question.gist)
        queries = [query[:300] for query in question.queries[-_MAX_QUERIES:]] or [question.gist]
        self.rows = [question.gist, "".join(asks[-1]) if asks else "", question.context[:400], *queries]
        self.first_part = len(self.rows)
        self.rows += _parts(question.gist)[-_MAX_PARTS:] or [question.gist]
        self.words = terms.words_of(self.rows)
        self.terms = Terms(terms.of_words(self.words))


def _parts(question: str) -> list[str]:
    """Its clauses, and the few words on each side of an "and", which are all that tells two things apart."""
    parts = []
    for clause in _BETWEEN_PARTS.split(question):
        sides = _BETWEEN_ITEMS.split(clause)
        for left, right in pairwise(sides):
            parts += [*re.findall(f"{_ITEM}$", left[-60:]), *re.findall(f"^{_ITEM}", right)]
        parts += sides if len(sides) == 1 else []
    return [part for part in dict.fromkeys(parts) if len(part.strip()) > 1]


def _columns(keys: Ints, rows: Ints, given: np.ndarray) -> tuple[Ints, Floats]:
    """The distinct keys in order, and the weight of each in each row of the question."""
    wanted, column = np.unique(keys, return_inverse=True)
    weights = np.zeros((len(wanted), rows[-1] + 1), np.float32)
    weights[column, rows] = given * necessity(keys)
    best = np.sort(np.argsort(-weights[:, ASKED] - weights.max(axis=1), kind="stable")[:_MAX_TERMS])
    # Each key costs a pass over all the text, and those like "the" change next to nothing.
    best = best[weights[best].max(axis=1) >= _IDLE * weights.max()]
    return wanted[best], weights[best]


def _match(strength: Floats, weights: Floats) -> Match:
    frequency = np.einsum("ij,ij->j", strength, strength)
    rarity = np.log(1 + (len(strength) - frequency + 0.5) / (frequency + 0.5))
    # A term that occurs nowhere may be a mere accident of wording, so it weighs less than its rarity says.
    weights = weights * (rarity * (0.4 + 0.6 * strength.max(axis=0)))[:, None]
    return Match(strength, (weights / (weights.sum(axis=0) + 1e-9)).astype(np.float32))


def match_terms(corpus: Corpus, asked: Terms, extras: bool) -> tuple[Match, np.ndarray]:
    """Exact matches, and for each term of the corpus whether it is one."""
    keys, given = (asked.extras, asked.extra_weights) if extras else (asked.words, asked.word_weights)
    wanted, weights = _columns(keys, asked.rows, given * (keys > 0))
    present = corpus.terms.extras if extras else corpus.terms.words
    # Most terms are told apart from the question's by their last bits, which spares the search.
    is_possible = np.zeros(4096, bool)
    is_possible[wanted[wanted > 0] & 4095] = True
    maybe = np.flatnonzero(is_possible[present & 4095])
    slot = np.minimum(np.searchsorted(wanted, present[maybe]), len(wanted) - 1)
    hit = (wanted[slot] == present[maybe]) & (wanted[slot] > 0)
    strength, is_asked = np.zeros((corpus.size, len(wanted)), np.float32), np.zeros(len(present), bool)
    strength[corpus.terms.rows[maybe[hit]], slot[hit]], is_asked[maybe[hit]] = 1, True
    return _match(strength, weights), is_asked


def information(ids: Ints) -> Floats:
    """Pieces are numbered from the most frequent down, so the number tells how much a piece says."""
    scaled: Floats = np.clip(np.log(ids + 1.0) / 9 - 0.45, 0.01, 0.7).astype(np.float32)
    return scaled


def _related(cosines: Floats, weights: Floats) -> Floats:
    """For each piece, how far it stands out as a neighbour of the question's pieces, as "tent" does of "camping"."""
    standing = (cosines - cosines.mean(axis=1, keepdims=True)) / (cosines.std(axis=1, keepdims=True) + 1e-3)
    related: Floats = weights / (weights.max() + 1e-9) @ (standing - 2).clip(0, 4)
    return related


class Pieces:
    """The word pieces of all rows, laid end to end. A value for each distinct piece gives a value for each row."""

    def __init__(self, corpus: Corpus, vectors: WordVectors) -> None:
        ids = np.frombuffer(corpus.pieces(vectors), np.uint32).astype(np.intp)
        self.starts = np.concatenate(([0], np.flatnonzero(ids == vectors.row_end)[:-1] + 1))
        is_used = np.zeros(int(ids.max()) + 1, bool)
        is_used[ids] = True
        self.distinct, slot_of = np.flatnonzero(is_used), np.empty(len(is_used), np.int32)
        slot_of[self.distinct] = np.arange(len(self.distinct))
        self._slots = slot_of.take(ids).astype(np.intp)
        self.row_end = slot_of[vectors.row_end]  # its place among the distinct ones
        self.uses = np.bincount(self._slots).astype(np.float32)
        self.sizes = np.diff(self.starts, append=len(ids)).astype(np.float32)

    def best(self, values: Floats) -> Floats:
        """The value of a row's end must be 0. From 0 up, floats are ordered as their bits, which compare faster."""
        return np.maximum.reduceat(values.view(np.int32).take(self._slots, mode="wrap"), self.starts).view(np.float32)

    def sums(self, values: NDArray[_Number]) -> NDArray[_Number]:
        return np.add.reduceat(values.take(self._slots, mode="wrap"), self.starts)

    def sums_of_vectors(self, vectors: Floats) -> Floats:
        """From [distinct piece, direction] to [row, direction]. As complex numbers, two directions take one pass."""
        pairs = np.ascontiguousarray(vectors.view(np.complex64).T)
        return np.stack([self.sums(pair) for pair in pairs], axis=1).view(np.float32)


class Meaning:
    """For each row and each piece of the question, the cosine of the closest piece in the row."""

    def __init__(self, corpus: Corpus, asked: Asked, vectors: WordVectors) -> None:
        ids = np.frombuffer(vectors.encode(asked.words)[1], np.uint32).astype(np.int64)
        ends = ids == vectors.row_end
        wanted, weights = _columns(ids, np.cumsum(ends) - ends, information(ids) * ~ends)
        self.plain_weights = weights / (weights.sum(axis=0) + 1e-9)  # whatever the documents hold
        pieces, space = Pieces(corpus, vectors), topics.space_of(vectors)
        cosines, places = vectors.cosines(vectors.lookup(wanted), pieces.distinct), space.places(pieces.distinct)
        cosines[:, pieces.row_end] = places[pieces.row_end] = 0
        self.cosine = np.stack([pieces.best(row) for row in cosines], axis=1)
        is_unasked = cosines.max(axis=0) < 0.99
        # A row's closest word to the focus that is not the focus itself, as "Peru" is to "country".
        self.kin = pieces.best(self.plain_weights[:, FOCUS] @ cosines * is_unasked)
        said = information(pieces.distinct)
        self.mean = pieces.sums(self.plain_weights[:, ASKED] @ cosines * said) / pieces.sums(said)
        related = _related(cosines, self.plain_weights[:, ASKED]) * is_unasked * said / np.log(2 + pieces.uses)
        self.closest_related: Floats = np.sqrt(pieces.best(related))
        self.related = np.asarray(pieces.sums(related) / np.sqrt(pieces.sizes), np.float32)
        self.match = _match(np.clip((self.cosine - 0.15) / 0.55, 0, 1), weights)
        places *= (said * np.log1p(len(pieces.starts) / pieces.uses))[:, None]  # rare pieces tell the rows apart
        of_queries = self.match.weights[:, QUERIES : asked.first_part].mean(axis=1)
        asked_for = (self.match.weights[:, ASKED] + of_queries) @ space.places(wanted)
        self.topics = topics.Topics(pieces.sums_of_vectors(places), asked_for)
