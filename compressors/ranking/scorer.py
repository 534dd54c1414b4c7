"""Run the chosen ranker, or the next simpler one that works, and weigh in freshness and quality."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ..blocks import Block, is_spoken
from ..documents import Document
from ..question import Question
from . import coarse, models, neighbours, network, opinions, signals, transformers, vectors
from .corpus import Corpus, analyse
from .features import Inputs, in_another_script, inputs_of
from .terms import Ints
from .vectors import Floats, WordVectors
from .weights import fitted

RANKERS = ("fast", "accurate", "embedding", "lexical")

_SIGNAL_RANGE = 4.0  # at weight 1, a score of 1 makes a document e² times as valuable as a score of 0.5
_IRRELEVANT = 0.3
_UNREAD = 0.03  # the value of a block that the ranker cannot read, which is above any usual price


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
    """`document`, `position`, `value` and `kinds` have an entry for each block; the other fields, for each document."""

    documents: Sequence[Document]
    blocks: list[list[Block]]
    document: Ints
    position: Ints
    value: Floats  # the probability that the answer needs the block
    match: Floats  # how much of the question the document speaks to, from 0 to 1, whatever the other documents do
    relevance: Floats
    freshness: list[float]
    quality: list[float]
    kinds: Ints  # of each block
    knows_meaning: bool = True  # or else only the very words of the question can match
    # What selection has worked out for each block, since it may run again for another room.
    offers: dict[int, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def text(self, document: int, position: int) -> str:
        block = self.blocks[document][position]
        return self.documents[document].text[block.start : block.end]

    def value_at(self, document: int, position: int) -> float:
        """0 for a block that `only` has left out."""
        first, end = self.document.searchsorted((document, document + 1)).tolist()
        row = first + int(self.position[first:end].searchsorted(position))
        return float(self.value[row]) if row < end and self.position[row] == position else 0.0

    def confidence(self, none: float, sure: float) -> float:
        """From 0 to 1, as the best match goes from `none` to `sure`."""
        return float(np.interp(self.match.max(initial=0), (none, sure), (0, 1)))

    @property
    def looks_irrelevant(self) -> bool:
        return self.knows_meaning and bool(self.documents) and float(self.match.max()) < _IRRELEVANT

    def only(self, rows: NDArray[np.bool_]) -> "Ranking":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("document", "position", "value", "kinds")})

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
            np.concatenate([ranking.kinds for ranking in rankings]),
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

    # On AVX-512, OpenBLAS reads unused memory beside five-column matrices, and may flag a right product as invalid.
    @np.errstate(invalid="ignore")
    def rank(
        self, question: Question, documents: Sequence[Document], dialogue: bool = False, quick: bool = False
    ) -> Ranking:
        """`quick` spares the transformer, where little hangs on the order."""
        narrowed = coarse.narrowed(question, documents)
        word_vectors, reranker = self.load() if any(document.text for document in documents) else (None, None)
        analyses = [analyse(document, word_vectors) for document in narrowed]
        blocks = [analysis.blocks for analysis in analyses]
        fresh = signals.freshness(documents)
        quality = [signals.quality(document, self.preferred_domains) for document in documents]
        if not any(blocks):
            none, zeros = np.zeros(0, np.int64), np.zeros(len(documents), np.float32)
            return Ranking(documents, blocks, none, none, zeros[:0], zeros, zeros, fresh, quality, none)
        corpus = Corpus(narrowed, analyses)
        inputs = inputs_of(question, corpus, dialogue, word_vectors)
        logs, facts = self._log_shares(question, inputs, None if quick else reranker)
        document = inputs.layout.document
        standing = self.weights.quality * (np.array(quality) - signals.NEUTRAL)
        if question.about_present:
            standing += self.weights.freshness * (np.array(fresh) - signals.NEUTRAL)
        weighted = self.weights.relevance * logs + _SIGNAL_RANGE * standing[document]
        shares = network.shares_of(weighted - weighted.max())
        value = -np.expm1(-facts * shares / shares.sum()).astype(np.float32)
        is_talk = np.array([dialogue or is_spoken(of_one) for of_one in blocks])
        value = neighbours.over_the_talk(value, np.bincount(corpus.terms.rows)[inputs.layout.rows], is_talk[document])
        value = neighbours.to_asides(value, corpus.kinds, inputs.layout)
        knows_meaning = bool(word_vectors or reranker) or not isinstance(self.ranker, str)
        if not knows_meaning:
            value = np.where(in_another_script(question, corpus)[document], np.maximum(value, _UNREAD), value)
        relevance = np.bincount(document, np.exp(logs), len(documents)).astype(np.float32)
        # Another ranker may see a link that shares no word with the question.
        match = inputs.match if isinstance(self.ranker, str) else np.ones(len(documents), np.float32)
        position = corpus.position[corpus.sentence_rows]
        return Ranking(
            documents,
            blocks,
            document,
            position,
            value,
            match,
            relevance,
            fresh,
            quality,
            corpus.kinds.astype(np.int64),
            knows_meaning,
        )

    def _log_shares(
        self, question: Question, inputs: Inputs, reranker: transformers.Reranker | None
    ) -> tuple[Floats, float]:
        """The log of each block's share of the needed facts, and how many those are."""
        simpler = "fast" if inputs.topics else "lexical"
        if not isinstance(self.ranker, str):
            try:
                scores = _custom_scores(self.ranker, question, inputs.corpus)
            except Exception as error:
                self._step_down(simpler, error)
            else:
                judged = network.by_words(inputs)
                return network.in_order_of(scores, judged.shares), judged.facts
        judged = network.judge(inputs)
        logs = judged.shares
        try:
            if reranker and len((opinion := self._consult(reranker, question, inputs, logs)).blocks):
                logs = opinion.added_to(logs, fitted(self.name))
        except Exception as error:
            self._step_down(simpler, error)
        return network.needed_once(logs, judged.seen, question.kinds["several facts"]), judged.facts

    def _consult(
        self, reranker: transformers.Reranker, question: Question, inputs: Inputs, logs: Floats
    ) -> opinions.Opinion:
        start = time.monotonic()
        deadline = start + self.time_limit_s - self._model_seconds
        opinion = opinions.consult(reranker, question, inputs, logs, deadline)
        self._model_seconds += time.monotonic() - start
        warning = f"the {self.name} ranker reached its time limit; the fast ranker's order stands for the rest"
        if not opinion.is_complete and warning not in self.warnings:
            self.warnings.append(warning)
        return opinion

    def _step_down(self, ranker: str, error: Exception) -> None:
        self.warnings.append(f"the {self.name} ranker failed, so the {ranker} ranker ran: {error}")
        self.ranker = ranker


def _custom_scores(ranker: Ranker, question: Question, corpus: Corpus) -> NDArray[np.float64]:
    passages = [corpus.text(row) for row in corpus.sentence_rows]
    scores = np.array(ranker.score(question.text, passages), np.float64)
    if scores.shape != (len(passages),) or not np.isfinite(scores).all():
        raise ValueError(f"it must return {len(passages)} finite numbers, one for each passage")
    return scores
