"""Second opinions on the best sentences, from sentence-transformers models. Both cache their work by content."""

import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..cache import Cache, Lock, fingerprint
from ..question import Question
from . import models, vectors
from .features import Layout
from .vectors import Floats

CROSS_ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"

_MAX_TOKENS = 256
_CONTEXT_BYTES = 100  # of the title, and of the sentence before; about 25 tokens in either language
_UNSEEN = -0.5
_LEAST_SCORED = 4


class Reranker(Protocol):
    depth: int  # sentences
    step: int  # sentences between two looks at the clock

    def score(self, question: str, passages: Sequence[str]) -> Sequence[float]: ...


class CrossEncoder:
    depth = 24

    def __init__(self, name: str, download: bool) -> None:
        self._model = _library().CrossEncoder(name, max_length=_MAX_TOKENS, local_files_only=not download)
        self._scores: Cache[float] = Cache(megabytes=16)
        self._lock = Lock()
        on_cpu = self._model.device.type == "cpu"
        # In int8 a score depends on the rest of its batch, and a cached score must not.
        self.step, self._batch = (8, 1) if on_cpu else (self.depth, self.depth)
        if on_cpu:
            _quantise(self._model)

    def score(self, question: str, passages: Sequence[str]) -> Sequence[float]:
        import torch

        keys = {passage: (fingerprint(question), fingerprint(passage)) for passage in passages}
        known = {passage: score for passage, key in keys.items() if (score := self._scores.find(key)) is not None}
        if missing := [passage for passage in keys if passage not in known]:
            pairs = [(question, passage) for passage in missing]
            with self._lock:
                scores = self._model.predict(
                    pairs, batch_size=self._batch, activation_fn=torch.nn.Identity(), show_progress_bar=False
                )
            known |= {p: self._scores.put(keys[p], float(score)) for p, score in zip(missing, scores, strict=True)}
        return [known[passage] for passage in passages]


class BiEncoder:
    depth, step = 64, 16

    def __init__(self, name: str, download: bool) -> None:
        self._model = _library().SentenceTransformer(name, local_files_only=not download)
        self._embeddings: Cache[Floats] = Cache(megabytes=64)
        self._lock = Lock()

    def score(self, question: str, passages: Sequence[str]) -> Sequence[float]:
        return list(self._embed("encode_document", passages) @ self._embed("encode_query", [question])[0])

    def _embed(self, method: str, texts: Sequence[str]) -> Floats:
        keys = {text: (method, fingerprint(text)) for text in texts}
        known = {text: row for text, key in keys.items() if (row := self._embeddings.find(key)) is not None}
        if missing := [text for text in keys if text not in known]:
            with self._lock:
                rows = getattr(self._model, method)(
                    missing, batch_size=4, normalize_embeddings=True, show_progress_bar=False
                )
            for text, row in zip(missing, rows, strict=True):
                known[text] = self._embeddings.put(keys[text], row.copy(), row.nbytes)
        return np.array([known[text] for text in texts])


def load(ranker: str, name: str | None, download: bool) -> Reranker:
    kind, default = (CrossEncoder, CROSS_ENCODER) if ranker == "accurate" else (BiEncoder, vectors.MODEL)
    name = name or default
    folder = Path(name).expanduser()
    where = str(folder) if folder.is_dir() else name
    return models.load_once(f"{ranker} model", name, download, lambda: kind(where, download))


def _library() -> Any:
    try:
        import sentence_transformers
    except ImportError:
        raise ImportError("it needs an extra: pip install 'ctxbudget[accurate]'") from None
    return sentence_transformers


def _quantise(model: Any) -> None:
    """One scale for each channel: with one for each matrix, scores correlate 0.86 with the original, not 0.97."""
    import torch

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch means to move this API to another package
        try:
            from torch.ao.quantization import per_channel_dynamic_qconfig, quantize_dynamic

            quantize_dynamic(model, {torch.nn.Linear: per_channel_dynamic_qconfig}, inplace=True)
        except (ImportError, RuntimeError):
            models.log.warning("this torch has no int8 kernels; the cross-encoder runs in float32")


def passage(layout: Layout, sentence: int) -> str:
    """The sentence, after enough of its title and of the sentence before to show what it speaks of."""
    corpus, row = layout.corpus, layout.rows[sentence]
    follows = sentence > 0 and (layout.dialogue or corpus.position[row] > 0)
    title, before = corpus.text(layout.titles[sentence]), corpus.text(layout.rows[sentence - 1]) if follows else ""
    title, before = (text.encode(errors="ignore")[:_CONTEXT_BYTES].decode(errors="ignore") for text in (title, before))
    return " ".join(filter(None, (title and f"{title}:", before, corpus.text(row).encode(errors="ignore").decode())))


def consult(
    model: Reranker, question: Question, layout: Layout, scores: Floats, deadline: float
) -> tuple[Floats, bool]:
    """The model's standard score for each sentence, and whether there was time for all that it was to see.

    The best sentences go first, so any number is of use. Standard scores, since every model has a scale of its own.
    """
    best = np.argsort(-scores, kind="stable")[: model.depth]
    asked = question.gist[-400:].encode(errors="ignore").decode()
    opinions: list[float] = []
    while len(opinions) < len(best) and time.monotonic() < deadline:
        opinions += model.score(asked, [passage(layout, i) for i in best[len(opinions) :][: model.step]])
    standard = np.full(len(scores), _UNSEEN, np.float32)
    if len(opinions) >= min(_LEAST_SCORED, len(best)):
        standard[best[: len(opinions)]] = (np.array(opinions) - np.mean(opinions)) / (np.std(opinions) + 1e-6)
    return standard, len(opinions) == len(best)
