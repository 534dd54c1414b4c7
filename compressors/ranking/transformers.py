"""Second opinions on the best passages, from sentence-transformers models. Both cache their work by content."""

import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ..cache import Cache, Lock, fingerprint
from ..question import Question
from . import models, vectors
from .corpus import Corpus
from .features import Inputs
from .layout import Layout
from .vectors import Floats

_MAX_TOKENS = 256
_PASSAGE_BYTES, _TITLE_BYTES = 480, 80  # about 130 tokens together, in either language
_LEAST_SCORED = 4


class Reranker(Protocol):
    depth: int  # passages
    step: int  # passages between two looks at the clock

    def score(self, question: str, passages: Sequence[str]) -> Sequence[float]: ...


class CrossEncoder:
    depth = 36

    def __init__(self, name: str, download: bool) -> None:
        self._model = models.pretrained(partial(_library().CrossEncoder, max_length=_MAX_TOKENS), name, download)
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
    depth, step = 48, 16

    def __init__(self, name: str, download: bool) -> None:
        self._model = models.pretrained(_library().SentenceTransformer, name, download)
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
    kind, default = (CrossEncoder, models.CROSS_ENCODER) if ranker == "accurate" else (BiEncoder, vectors.MODEL)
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


def _passages(corpus: Corpus, layout: Layout, logs: Floats, most: int) -> list[range]:
    """Runs of blocks around the best ones, the best first."""
    taken, passages = np.zeros(len(logs), bool), list[range]()
    for best in np.argsort(-logs, kind="stable").tolist():
        if len(passages) == most:
            break
        if taken[best]:
            continue
        run, size = range(best, best + 1), len(corpus.text(layout.rows[best]).encode(errors="ignore"))
        for near in (best + step for reach in range(1, 6) for step in (-reach, reach)):
            is_beside = near in (run.start - 1, run.stop) and 0 <= near < len(logs) and not taken[near]
            if is_beside and (layout.dialogue or layout.document[near] == layout.document[best]):
                more = len(corpus.text(layout.rows[near]).encode(errors="ignore"))
                if size + more <= _PASSAGE_BYTES:
                    run, size = range(min(near, run.start), max(near + 1, run.stop)), size + more
        taken[run] = True
        passages.append(run)
    return passages


def _text(corpus: Corpus, layout: Layout, run: range) -> str:
    rows = (layout.titles[run.start], layout.leans[run.start])
    above = [
        corpus.text(row).encode(errors="ignore")[:_TITLE_BYTES].decode(errors="ignore") for row in dict.fromkeys(rows)
    ]
    text = " ".join(corpus.text(row) for row in layout.rows[run]).encode(errors="ignore").decode()
    return ": ".join([*(own for own in above if own not in text), text])


def consult(model: Reranker, question: Question, inputs: Inputs, logs: Floats, deadline: float) -> tuple[Floats, bool]:
    """A table of what the model made of the blocks, and whether there was time for all that it was to see.

    A block's row says whether its passage was scored, and how. Scores are standardised, as each model has its own
    scale. The best passages go first, so the table is of use even when time runs out.
    """
    corpus, layout = inputs.corpus, inputs.layout
    passages = _passages(corpus, layout, logs, model.depth)
    queries = [query for query in question.queries[-1:] if len(question.gist) < len(query) or question.context]
    asked = [question.gist, *queries][-1][-400:].encode(errors="ignore").decode()
    opinions: list[float] = []
    while len(opinions) < len(passages) and time.monotonic() < deadline:
        opinions += model.score(asked, [_text(corpus, layout, run) for run in passages[len(opinions) :][: model.step]])
    table = np.zeros((len(logs), 2), np.float32)
    if len(opinions) >= min(_LEAST_SCORED, len(passages)) and np.ptp(opinions) > 0:
        for run, score in zip(passages, (np.array(opinions) - np.mean(opinions)) / np.std(opinions), strict=False):
            table[run] = 1, score
    return table, len(opinions) == len(passages)
