"""How well each row matches each part of a question: exactly, by terms, and by meaning, through word vectors."""

import re
from dataclasses import dataclass

import numpy as np

from ..question import Question
from . import terms
from .corpus import Corpus
from .terms import CAPITAL, DATE, HAN, IDENTIFIER, NUMBER, Ints, Terms
from .vectors import Floats, WordVectors

# The rows that a question is laid out in. The agent's queries and the parts of the question come last.
ASKED, FOCUS, CONTEXT, QUERIES = 0, 1, 2, 3

_MAX_QUERIES, _MAX_PARTS = 8, 6
_MAX_TERMS = 72  # of a long question, those that say the most
_FOCUS = re.compile(
    r"\b(?:what|which|whose|how (?:many|much)|who|where|when)\b((?: [\w'-]+){1,4})"
    r"|(?:什么|哪[个一些里家位种]?|多少|几)([^\W\d]{1,4})|([^\W\d]{1,4}?)[是为有在](?:什么|哪|多少|谁|几)",
    re.I,
)
_BETWEEN_PARTS = re.compile(r"[?？;；。，、\n]|[.,] | (?:and|or|vs|versus|than) |以及|还是|[和与]")


@dataclass
class Match:
    """Each column is a term or a word piece of the question."""

    strength: Floats  # [row, column], from 0 to 1
    weights: Floats  # [column, row of the question], by rarity; each row's weights sum to 1, or are 0
    about: Floats  # [column, trait], from which the network learns how much a column counts


class Asked:
    """The question, the words that name what it asks for, the question before it, the queries, and its parts."""

    def __init__(self, question: Question) -> None:
        asks = _FOCUS.findall(question.gist)
        queries = [query[:300] for query in question.queries[-_MAX_QUERIES:]] or [question.gist]
        parts = [part for part in _BETWEEN_PARTS.split(question.gist) if len(part.strip()) > 1][-_MAX_PARTS:]
        self.rows = [question.gist, "".join(asks[-1]) if asks else "", question.context[:400], *queries]
        self.first_part = len(self.rows)
        self.rows += parts or [question.gist]
        self.terms = Terms(terms.encode(self.rows))


def _columns(keys: Ints, rows: Ints, given: np.ndarray) -> tuple[Ints, Ints, Floats]:
    """The distinct keys in order, the first place of each, and its weight in each row of the question."""
    wanted, first, column = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.zeros((len(wanted), rows[-1] + 1), np.float32)
    weights[column, rows] = given
    best = np.sort(np.argsort(-weights[:, ASKED] - weights.max(axis=1), kind="stable")[:_MAX_TERMS])
    return wanted[best], first[best], weights[best]


def _match(strength: Floats, weights: Floats, place: np.ndarray, corpus: Corpus, traits: list[np.ndarray]) -> Match:
    frequency, in_page = np.einsum("ij,ij->j", strength, strength), np.maximum.reduceat(strength, corpus.title_rows)
    best, rarity = in_page.max(axis=0), np.log(1 + (corpus.size - frequency + 0.5) / (frequency + 0.5))
    traits = [weights.max(axis=1), rarity / 4, best, in_page.mean(axis=0), np.minimum(place, 1), *traits]
    traits += [strength[corpus.title_rows].mean(axis=0), *(weights[:, : QUERIES + 1] > 0).T]
    # A term that occurs nowhere may be a mere accident of wording, so it weighs less than its rarity says.
    weights = weights * (rarity * (0.4 + 0.6 * best))[:, None]
    return Match(strength, (weights / (weights.sum(axis=0) + 1e-9)).astype(np.float32), np.array(traits, np.float32).T)


def match_terms(corpus: Corpus, asked: Terms, extras: bool) -> tuple[Match, Ints]:
    """Exact matches, and the question's terms in order."""
    keys, given = (asked.extras, asked.extra_weights) if extras else (asked.words, asked.word_weights)
    wanted, first, weights = _columns(keys, asked.rows, given * (keys > 0))
    present = corpus.terms.extras if extras else corpus.terms.words
    # Most terms are told apart from the question's by their last bits, which spares the search.
    is_possible = np.zeros(4096, bool)
    is_possible[wanted[wanted > 0] & 4095] = True
    maybe = np.flatnonzero(is_possible[present & 4095])
    slot = np.minimum(np.searchsorted(wanted, present[maybe]), len(wanted) - 1)
    hit = (wanted[slot] == present[maybe]) & (wanted[slot] > 0)
    strength = np.zeros((corpus.size, len(wanted)), np.float32)
    strength[corpus.terms.rows[maybe[hit]], slot[hit]] = 1
    flags = [asked.flags[first] & flag > 0 for flag in (CAPITAL, NUMBER | DATE, HAN, IDENTIFIER)]
    return _match(strength, weights, first / (asked.rows == ASKED).sum(), corpus, flags), wanted


def information(ids: Ints) -> Floats:
    """Pieces are numbered from the most frequent down, so the number tells how much a piece says."""
    scaled: Floats = np.clip(np.log(ids + 1.0) / 9 - 0.45, 0.01, 0.7).astype(np.float32)
    return scaled


class Meaning:
    """For each row and each piece of the question, the cosine of the closest piece in the row."""

    def __init__(self, corpus: Corpus, asked: Asked, vectors: WordVectors) -> None:
        own = np.frombuffer(vectors.encode(asked.rows), np.uint32).astype(np.int64)
        ends = own == vectors.row_end
        wanted, first, weights = _columns(own, np.cumsum(ends) - ends, information(own) * ~ends)
        self.plain_weights = weights / (weights.sum(axis=0) + 1e-9)  # whatever the documents hold
        self.vectors, wanted_vectors = vectors, vectors.lookup(wanted)
        self.asked: Floats = weights[:, ASKED] @ wanted_vectors

        self.pieces = np.frombuffer(corpus.pieces(vectors), np.uint32)
        self.starts = np.concatenate(([0], np.flatnonzero(self.pieces == vectors.row_end) + 1))
        slot_of = np.zeros(int(self.pieces.max()) + 1, np.int32)
        slot_of[self.pieces] = 1
        distinct = np.flatnonzero(slot_of)
        slot_of[distinct] = np.arange(len(distinct))
        slots = slot_of[self.pieces].astype(np.intp)
        cosines = vectors.cosines(wanted_vectors, distinct)
        cosines[:, slot_of[vectors.row_end]] = 0

        def best(row: Floats) -> Floats:
            return np.maximum.reduceat(row.take(slots), self.starts[:-1])

        self.cosine = np.stack([best(row) for row in cosines], axis=1)
        # A row's closest word to the focus that is not the focus itself, as "Peru" is to "country".
        self.kin = best(self.plain_weights[:, FOCUS] @ cosines * (cosines.max(axis=0) < 0.99))
        said = information(distinct)
        closeness = (self.plain_weights[:, ASKED] @ cosines * said).take(slots)
        self.mean = np.add.reduceat(closeness, self.starts[:-1]) / np.add.reduceat(said.take(slots), self.starts[:-1])
        strength = np.clip((self.cosine - 0.15) / 0.55, 0, 1)
        self.match = _match(strength, weights, first / (1 + ends.argmax()), corpus, [])

    def gists(self, rows: Ints, directions: Floats) -> Floats:
        """Each of these rows as one short unit vector."""
        sizes = self.starts[rows + 1] - self.starts[rows]
        firsts = np.cumsum(sizes) - sizes
        pieces = self.pieces[np.repeat(self.starts[rows] - firsts, sizes) + np.arange(sizes.sum())]
        distinct, slots = np.unique(pieces.astype(np.int64), return_inverse=True)
        table = self.vectors.lookup(distinct) @ directions * information(distinct)[:, None]
        return unit(np.add.reduceat(table[slots], firsts))


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
    return scaled
