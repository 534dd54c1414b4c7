"""The sentence-transformers models that give a second opinion on passages. Both cache their work by content."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from zlib import crc32

import numpy as np

from ..cache import Cache, Lock, fingerprint
from . import models, vectors
from .vectors import Floats

_MAX_TOKENS = 384
_LAYERS = (10, 11)  # of 12. The last one serves the score, and says less about each block
_DEFAULT_BIASES = 240_288_402_643  # their checksum in the default cross-encoder, by which a copy of it is known too


class Stretch(NamedTuple):
    text: str
    spans: tuple[tuple[int, int], ...]  # the offsets of its blocks


class Reranker(Protocol):
    depth: int  # passages, for a question that needs few facts
    step: int  # passages between two looks at the clock

    def read(self, question: str, passages: Sequence[Stretch]) -> Sequence[Floats]:
        """For each passage, a table with a row for each block. The first column is the whole passage's score."""


def _tables(passages: Sequence[Stretch], scores: Sequence[float]) -> list[Floats]:
    sizes = [len(passage.spans) for passage in passages]
    return [np.full((size, 1), score, np.float32) for size, score in zip(sizes, scores, strict=True)]


def _size(table: Floats) -> int:
    return table.nbytes


class CrossEncoder:
    """The default model also gives its late layers' states over each block, which tells the answer from its neighbours.

    Our weights can read the states of that model alone.
    """

    depth = 32

    def __init__(self, name: str, download: bool) -> None:
        self._model = models.pretrained(partial(_library().CrossEncoder, max_length=_MAX_TOKENS), name, download)
        self._known: Cache[Floats] = Cache(megabytes=48)
        self._lock = Lock()
        biases = (tensor.detach().float().cpu().numpy() for tensor in self._model.parameters() if tensor.ndim == 1)
        self._is_default = sum(crc32(bias.tobytes()) for bias in biases) == _DEFAULT_BIASES
        on_cpu = self._model.device.type == "cpu"
        # In int8 a score depends on the rest of its batch, and a cached score must not.
        self.step, self._batch = (8, 1) if on_cpu else (self.depth, self.depth)
        self._model.eval()
        if on_cpu:
            _quantise(self._model)

    def read(self, question: str, passages: Sequence[Stretch]) -> Sequence[Floats]:
        def compute(missing: list[Stretch]) -> list[Floats]:
            of_batch = self._with_states if self._is_default else self._scores
            batches = (missing[start : start + self._batch] for start in range(0, len(missing), self._batch))
            with self._lock:
                return [table for batch in batches for table in of_batch(question, batch)]

        keys = {passage: (fingerprint(question), fingerprint(passage.text), passage.spans) for passage in passages}
        known = self._known.get_many(keys, compute, _size)
        return [known[passage] for passage in passages]

    def _scores(self, question: str, batch: Sequence[Stretch]) -> list[Floats]:
        import torch

        pairs = [(question, passage.text) for passage in batch]
        scores = self._model.predict(
            pairs, batch_size=len(batch), activation_fn=torch.nn.Identity(), show_progress_bar=False
        )
        return _tables(batch, scores)

    def _with_states(self, question: str, batch: Sequence[Stretch]) -> list[Floats]:
        import torch

        encoded = self._model.tokenizer(
            [question] * len(batch),
            [passage.text for passage in batch],
            max_length=_MAX_TOKENS,
            truncation=True,
            padding=True,
            return_offsets_mapping=True,
            return_tensors="pt",
        )
        token_ends = encoded.pop("offset_mapping")[:, :, 1].numpy()
        with torch.inference_mode():
            output = self._model.model(**encoded.to(self._model.device), output_hidden_states=True)
        states = torch.cat([output.hidden_states[layer] for layer in _LAYERS], dim=2).float().cpu().numpy()
        tables = _tables(batch, output.logits[:, 0].tolist())
        for place, (passage, ends) in enumerate(zip(batch, token_ends, strict=True)):
            is_passage = np.array(encoded.sequence_ids(place)) == 1
            within = np.array([is_passage & (start < ends) & (ends <= end) for start, end in passage.spans], np.float32)
            means = within @ states[place] / np.maximum(1, within.sum(axis=1, keepdims=True))
            tables[place] = np.hstack((tables[place], means))
        return tables


class BiEncoder:
    depth, step = 48, 16

    def __init__(self, name: str, download: bool) -> None:
        self._model = models.pretrained(_library().SentenceTransformer, name, download)
        self._embeddings: Cache[Floats] = Cache(megabytes=64)
        self._lock = Lock()

    def score(self, question: str, passages: Sequence[str]) -> Sequence[float]:
        return list(self._embed("encode_document", passages) @ self._embed("encode_query", [question])[0])

    def read(self, question: str, passages: Sequence[Stretch]) -> Sequence[Floats]:
        return _tables(passages, self.score(question, [passage.text for passage in passages]))

    def _embed(self, method: str, texts: Sequence[str]) -> Floats:
        def compute(missing: list[str]) -> list[Floats]:
            encode = getattr(self._model, method)
            with self._lock:
                rows = encode(missing, batch_size=4, normalize_embeddings=True, show_progress_bar=False)
            return [row.copy() for row in rows]  # or one row would keep its whole batch in memory

        known = self._embeddings.get_many({text: (method, fingerprint(text)) for text in texts}, compute, _size)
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
