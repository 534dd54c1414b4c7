"""Run the chosen ranker, or the next simpler one that works, and weigh in freshness and quality."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block
from ..documents import Document
from ..question import Question
from . import coarse, models, network, signals, structure, transformers, vectors
from .corpus import Corpus, analyse
from .features import Layout
from .matching import ASKED, QUERIES, Matches
from .shortlist import shares
from .terms import HAN, IDENTIFIER, Ints
from .vectors import Floats, WordVectors

RANKERS = ("fast", "accurate", "embedding", "lexical")

_SIGNAL_RANGE = 4.0  # at weight 1, a score of 1 makes a document e² times as valuable as a score of 0.5
_EXACT_BONUS = 2.5
_OWN_WEIGHT, _OPINION_WEIGHT = 0.75, 0.5
_IRRELEVANT = 0.3


@runtime_checkable
class Ranker(Protocol):
    """Any object with this method can be a `Budget.ranker`."""

    def score(self, question: str, passages: Sequence[str]) -> Sequence[float]:
        """One number for each passage, higher for the more relevant. Only their order matters."""


@dataclass(frozen=True)
class Weights:
    relevance: float = 1.0
    freshness: float = 1.0
    quality: float = 1.0


@dataclass
class Ranking:
    """`document`, `position` and `value` have an entry for each block; the other fields, for each document."""

    documents: Sequence[Document]
    blocks: list[list[Block]]
    document: Ints
    position: Ints
    value: Floats  # the share of the evidence expected in the block; sums to 1
    match: Floats  # how much of the question the document speaks to, from 0 to 1, whatever the other documents do
    relevance: Floats
    freshness: list[float]
    quality: list[float]

    def text(self, document: int, position: int) -> str:
        block = self.blocks[document][position]
        return self.documents[document].text[block.start : block.end]

    def confidence(self, none: float, sure: float) -> float:
        """From 0 to 1, as the best match goes from `none` to `sure`."""
        return float(np.interp(self.match.max(initial=0), (none, sure), (0, 1)))

    @property
    def looks_irrelevant(self) -> bool:
        return bool(self.documents) and float(self.match.max()) < _IRRELEVANT

    def only(self, rows: NDArray[np.bool_]) -> "Ranking":
        return replace(self, document=self.document[rows], position=self.position[rows], value=self.value[rows])

    @staticmethod
    def joined(rankings: Sequence["Ranking"], weights: Sequence[float]) -> "Ranking":
        offsets = np.cumsum([0, *(len(ranking.documents) for ranking in rankings)])
        return Ranking(
            [document for ranking in rankings for document in ranking.documents],
            [blocks for ranking in rankings for blocks in ranking.blocks],
            np.concatenate([ranking.document + offset for ranking, offset in zip(rankings, offsets, strict=False)]),
            np.concatenate([ranking.position for ranking in rankings]),
            np.concatenate([ranking.value * weight for ranking, weight in zip(rankings, weights, strict=True)]),
            np.concatenate([ranking.match for ranking in rankings]),
            np.concatenate([ranking.relevance for ranking in rankings]),
            [score for ranking in rankings for score in ranking.freshness],
            [score for ranking in rankings for score in ranking.quality],
        )


@dataclass
class Scorer:
    """Ranks for one request, and keeps note of any fallback."""

    ranker: str | Ranker = "fast"
    vectors: str = vectors.MODEL
    weights: Weights = Weights()
    preferred_domains: Sequence[str] = ()
    download: bool = True
    model: str | None = None  # for "accurate" and "embedding"
    time_limit_s: float = 10.0
    warnings: list[str] = field(default_factory=list)
    _model_seconds: float = 0.0

    @property
    def name(self) -> str:
        return self.ranker if isinstance(self.ranker, str) else type(self.ranker).__name__

    def load(self) -> tuple[WordVectors | None, transformers.Reranker | None]:
        """Have the ranker's models ready, stepping down to a simpler ranker for each that cannot be had."""
        reranker = None
        if self.ranker in ("accurate", "embedding"):
            try:
                reranker = transformers.load(self.name, self.model, self.download)
            except models.Unavailable as error:
                self._step_down("fast", error)
        try:
            return None if self.ranker == "lexical" else models.word_vectors(self.vectors, self.download), reranker
        except models.Unavailable as error:
            if self.ranker == "fast":
                self._step_down("lexical", error)
            return None, reranker

    def rank(
        self, question: Question, documents: Sequence[Document], dialogue: bool = False, quick: bool = False
    ) -> Ranking:
        """`quick` spares the transformer, where little hangs on the order."""
        narrowed = coarse.narrowed(question, documents)
        blocks = [analyse(document).blocks for document in narrowed]
        fresh = signals.freshness(documents)
        quality = [signals.quality(document, self.preferred_domains) for document in documents]
        if not any(blocks):
            none, zeros = np.zeros(0, np.int64), np.zeros(len(documents), np.float32)
            return Ranking(documents, blocks, none, none, zeros[:0], zeros, zeros, fresh, quality)
        corpus = Corpus(narrowed)
        layout = Layout(corpus, dialogue)
        word_vectors, reranker = self.load()
        matches = Matches(question, corpus, word_vectors)
        scores = self._relevance(question, layout, matches, None if quick else reranker)
        standing = self.weights.quality * (np.array(quality) - signals.NEUTRAL)
        if question.about_present:
            standing += self.weights.freshness * (np.array(fresh) - signals.NEUTRAL)
        value = shares(self.weights.relevance * scores + _SIGNAL_RANGE * standing[layout.document])
        value = structure.passed_on(value, layout, question)
        relevance = np.bincount(layout.document, shares(scores), len(documents)).astype(np.float32)
        # Another ranker may see a link that shares no word with the question.
        match = _match(layout, matches) if isinstance(self.ranker, str) else np.ones(len(documents), np.float32)
        return Ranking(
            documents, blocks, layout.document, corpus.position[layout.rows], value, match, relevance, fresh, quality
        )

    def _relevance(
        self, question: Question, layout: Layout, matches: Matches, reranker: transformers.Reranker | None
    ) -> Floats:
        simpler = "fast" if matches.meaning else "lexical"
        if not isinstance(self.ranker, str):
            try:
                return _own_scores(self.ranker, question, layout)
            except Exception as error:
                self._step_down(simpler, error)
        scores, shortlist = network.score(question, layout, matches)
        if reranker:
            try:
                # The second network hears the opinion too, and follows it to the next hop.
                opinion = self._consult(reranker, question, layout, scores)
                if np.ptp(opinion) > 0:
                    scores, shortlist = network.score(question, layout, matches, opinion)
                    scores = _OWN_WEIGHT * scores + _OPINION_WEIGHT * opinion
            except Exception as error:
                self._step_down(simpler, error)
        return shortlist.without_repeats(scores + _EXACT_BONUS * _exact_identifiers(layout, matches))

    def _consult(self, reranker: transformers.Reranker, question: Question, layout: Layout, scores: Floats) -> Floats:
        start = time.monotonic()
        deadline = start + self.time_limit_s - self._model_seconds
        opinion, complete = transformers.consult(reranker, question, layout, scores, deadline)
        self._model_seconds += time.monotonic() - start
        warning = f"the {self.name} ranker reached its time limit; the fast ranker's order stands for the rest"
        if not complete and warning not in self.warnings:
            self.warnings.append(warning)
        return opinion

    def _step_down(self, ranker: str, error: Exception) -> None:
        self.warnings.append(f"the {self.name} ranker failed, so the {ranker} ranker ran: {error}")
        self.ranker = ranker


def _own_scores(ranker: Ranker, question: Question, layout: Layout) -> Floats:
    passages = [layout.corpus.text(row) for row in layout.rows]
    scores = np.array(ranker.score(question.text, passages), np.float64)
    if scores.shape != (len(passages),) or not np.isfinite(scores).all():
        raise ValueError(f"it must return {len(passages)} finite numbers, one for each passage")
    at_least_as_good = len(scores) - np.searchsorted(np.sort(scores), scores)
    by_place: Floats = (-1.7 * np.log(1 + at_least_as_good)).astype(np.float32)
    return by_place


def _exact_identifiers(layout: Layout, matches: Matches) -> Floats:
    """The share of the question's identifiers and versions that a sentence holds, or half that for its page."""
    asked = matches.asked
    named = asked.words[(asked.flags & IDENTIFIER > 0) & (asked.rows == ASKED)]
    found = matches.words.strength[:, np.isin(matches.asked_words, named)]
    held = (
        np.maximum(found[layout.rows], 0.5 * layout.page_max(found)[layout.document])
        if found.size
        else found[layout.rows]
    )
    share: Floats = held.sum(axis=1) / max(1, found.shape[1])
    return share


def _match(layout: Layout, matches: Matches) -> Floats:
    """For each document, how much of the question or of a query its best few sentences in a row cover."""

    layout = Layout(layout.corpus, dialogue=False)

    def cover(strength: Floats, weights: Floats) -> Floats:
        covers = np.maximum(layout.around(strength[layout.rows], (1, 2), 1), strength[layout.titles]) @ weights
        return layout.page_max(layout.on_all_rows(np.maximum(covers[:, ASKED], covers[:, QUERIES:].max(axis=1))))

    best = cover(matches.words.strength, matches.words.weights)
    if meaning := matches.meaning:
        # A word is less close to its translation than to its synonym.
        corpus, asked = layout.corpus, matches.asked
        han = np.bincount(corpus.document_of[corpus.terms.rows], 2.0 * (corpus.terms.flags & HAN > 0) - 0.6) > 0
        foreign = (han != (np.mean(asked.flags[asked.rows == ASKED] & HAN > 0) > 0.3))[corpus.document_of, None]
        floor, span = np.where(foreign, 0.1, 0.25).astype(np.float32), np.where(foreign, 0.25, 0.4).astype(np.float32)
        best = np.maximum(best, cover(np.clip((meaning.best_cosine - floor) / span, 0, 1), meaning.plain_weights))
    return best
