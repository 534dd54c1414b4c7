"""How well each row matches each part of a question: exactly, by terms, and by meaning, through word vectors."""

import re
from dataclasses import dataclass

import numpy as np

from ..question import Question
from . import terms
from .corpus import Corpus
from .terms import Ints, Terms
from .vectors import Floats, WordVectors

# The rows that a question is laid out in.
ASKED, FOCUS, CONTEXT, QUERIES = 0, 1, 2, 3
_MAX_QUERIES = 12
_FOCUS = re.compile(
    r"\b(?:what|which|whose|how (?:many|much)|who|where|when)\b((?: [\w'-]+){1,4})"
    r"|(?:什么|哪[个一些里家位种]?|多少|几)([^\W\d]{1,4})|([^\W\d]{1,4}?)[是为有在](?:什么|哪|多少|谁|几)",
    re.I,
)


@dataclass
class Match:
    strength: Floats  # [row, part of the question], from 0 to 1
    weights: Floats  # [part, row of the question]; each column sums to 1, or is 0

    def cover(self, strength: Floats | None = None, row: int = ASKED) -> Floats:
        return (self.strength if strength is None else strength) @ self.weights[:, row]

    def cover_query(self, strength: Floats) -> Floats:
        """The best cover of any one of the agent's queries."""
        covers = strength @ self.weights[:, QUERIES:]
        best: Floats = (covers / (covers.max(axis=0) + 1e-6)).max(axis=1)
        return best


def question_rows(question: Question) -> list[str]:
    """The question, the words that name what it asks for, the question before it, and the agent's queries."""
    asks = _FOCUS.findall(question.gist)
    focus = "".join(asks[-1]) if asks else ""
    queries = [query[:300] for query in question.queries[-_MAX_QUERIES:]] or [question.gist]
    return [question.gist, focus, question.context[:400], *queries]


def _columns(weights: Floats) -> Floats:
    scaled: Floats = (weights / (weights.sum(axis=0) + 1e-9)).astype(np.float32)
    return scaled


def _rarity(frequency: Floats, total: int) -> Floats:
    return np.asarray(np.log(1 + (total - frequency + 0.5) / (frequency + 0.5)), np.float32)


def match_terms(corpus: Corpus, asked: Terms, extras: bool) -> tuple[Match, Ints]:
    """BM25's rarity weights over exact matches. Also returns the question's terms, sorted."""
    keys, given = (asked.extras, asked.extra_weights) if extras else (asked.words, asked.word_weights)
    wanted, part = np.unique(keys, return_inverse=True)  # holds 0, which matches nothing
    weights = np.zeros((len(wanted), asked.rows[-1] + 1), np.float32)
    weights[part, asked.rows] = given * (keys > 0)
    present = corpus.terms.extras if extras else corpus.terms.words
    slot = np.minimum(np.searchsorted(wanted, present), len(wanted) - 1)
    hits = np.flatnonzero((wanted[slot] == present) & (present > 0))
    strength = np.zeros((corpus.size, len(wanted)), np.float32)
    strength[corpus.terms.rows[hits], slot[hits]] = 1
    frequency = strength.sum(axis=0)
    # A term that occurs nowhere may be a mere accident of wording, so it weighs less than its rarity says.
    rarity = _rarity(frequency, corpus.size) * np.where(frequency > 0, 1, 0.4)
    return Match(strength, _columns(weights * rarity[:, None])), wanted


@dataclass
class Meaning:
    match: Match
    best_cosine: Floats  # [row, piece of the question]
    plain_weights: Floats  # by how rare a piece is in the language, whatever the documents hold
    kin: Floats  # of each row: its closest word to the focus that is not the focus itself, as "Peru" is to "country"
    table: Floats  # the vectors of the distinct pieces in the corpus
    slots: Ints  # of each piece in the corpus, its row in `table`
    starts: Ints  # of each row, its first piece
    information: Floats  # of each row of `table`
    asked: Floats  # [row of the question, dimension]


def _information(ids: Ints) -> Floats:
    """Pieces are numbered from the most frequent down, so the number tells how much a piece says."""
    scaled: Floats = np.clip(np.log(ids + 1.0) / 9 - 0.45, 0.01, 0.7).astype(np.float32)
    return scaled


def match_meaning(corpus: Corpus, rows: list[str], vectors: WordVectors) -> Meaning:
    asked = np.frombuffer(vectors.encode(rows), np.uint32).astype(np.int64)
    ends = asked == vectors.row_end
    wanted, part = np.unique(asked, return_inverse=True)
    weights = np.zeros((len(wanted), len(rows)), np.float32)
    weights[part, np.cumsum(ends) - ends] = _information(asked) * ~ends
    wanted_vectors = vectors.lookup(wanted)

    pieces = np.frombuffer(corpus.pieces(vectors), np.uint32)
    starts = np.concatenate(([0], np.flatnonzero(pieces == vectors.row_end)[:-1] + 1))
    seen = np.zeros(int(pieces.max()) + 1, bool)
    seen[pieces] = True
    distinct = np.flatnonzero(seen)
    slot_of = np.empty(len(seen), np.int64)
    slot_of[distinct] = np.arange(len(distinct))
    slots = slot_of[pieces]
    table = vectors.lookup(distinct)
    table[slot_of[vectors.row_end]] = 0

    cosines = wanted_vectors @ table.T
    best = np.stack([np.maximum.reduceat(row.take(slots), starts) for row in cosines], axis=1)
    strength = np.clip((best - 0.15) / 0.55, 0, 1)
    rarity = _rarity((strength**2).sum(axis=0), corpus.size)
    focus = _columns(weights)[:, FOCUS] @ cosines * (cosines.max(axis=0) < 0.99)
    asked_vectors = weights.T @ wanted_vectors
    return Meaning(
        Match(strength, _columns(weights * rarity[:, None])),
        best,
        _columns(weights),
        np.maximum.reduceat(focus[slots], starts),
        table,
        slots,
        starts,
        _information(distinct),
        asked_vectors / (np.linalg.norm(asked_vectors, axis=1, keepdims=True) + 1e-9),
    )


class Matches:
    """Every match between one question and one corpus."""

    def __init__(self, question: Question, corpus: Corpus, vectors: WordVectors | None) -> None:
        rows = question_rows(question)
        self.asked = Terms(terms.encode(rows))
        self.words, self.asked_words = match_terms(corpus, self.asked, extras=False)
        self.extras, _ = match_terms(corpus, self.asked, extras=True)
        self.meaning = match_meaning(corpus, rows, vectors) if vectors else None
