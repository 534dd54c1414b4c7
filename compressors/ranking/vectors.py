"""Word vectors from a transformer's embedding table, without running the transformer."""

import json
from array import array
from collections.abc import Sequence
from operator import invert
from pathlib import Path

import numpy as np
import splintr
from numpy.typing import NDArray

from ..cache import Lock
from .terms import ROW_END, Lexicon, of_word

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FILES = ("tokenizer.json", "model.safetensors")
Floats = NDArray[np.float32]

_TABLE = "embeddings.word_embeddings.weight"
_TYPES = {"F32": np.float32, "F16": np.float16, "I8": np.int8}
_RESIDENT_ROWS = 40_000
_COMPACT_WIDTH = 320
_STEP = 256


class WordVectors:
    """Rows are read from disk as they are needed; mapping the file would in time make all of it resident."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / FILES[1]
        with self._path.open("rb") as file:
            size = int.from_bytes(file.read(8), "little")
            if size > 1 << 24:
                raise ValueError(f"{self._path} is not a safetensors file")
            header = json.loads(file.read(size))
        table = next((entry for name, entry in header.items() if name.endswith(_TABLE)), None)
        if table is None:
            raise ValueError(f"{self._path} holds no word embeddings")
        self._type = np.dtype(_TYPES[table["dtype"]])
        self.size, self._width = table["shape"]
        self._offset = 8 + size + table["data_offsets"][0]
        if self._path.stat().st_size < 8 + size + table["data_offsets"][1]:
            raise ValueError(f"{self._path} is cut short; delete it and download it again")
        self._tokenizer = splintr.from_json(str(folder / FILES[0]))
        (self.row_end,) = self._tokenizer.encode_raw("</s>")
        # The compact copy is centred already.
        sample = np.arange(0, self.size, 61)
        self._centre = np.zeros(self._width, np.float32) if self._type == np.int8 else self._read(sample).mean(axis=0)
        self._resident = np.empty((_RESIDENT_ROWS, self._width), np.float32)
        self._slots = np.full(self.size, -1, np.int32)
        self._used = 0
        self._lock = Lock()
        self._lexicon = Lexicon(self._of_word)

    def encode(self, words: Sequence[str]) -> tuple[bytes, bytes]:
        """Their terms, as `terms.of_words` gives them, and their pieces as uint32. One look-up of a word finds both."""
        coded = np.frombuffer(self._lexicon.of(words), np.int64)
        is_piece = coded < 0
        return coded.compress(~is_piece).tobytes(), (~coded.compress(is_piece)).astype(np.uint32).tobytes()

    def _of_word(self, word: str) -> bytes:
        plain = word if word.isalpha() else word.replace("<", " ").encode(errors="ignore").decode()
        pieces = [self.row_end] if word == ROW_END else self._tokenizer.encode_raw(plain)
        return of_word(word) + array("q", map(invert, pieces)).tobytes()

    def lookup(self, ids: NDArray[np.integer]) -> Floats:
        """Unit vectors for distinct ids."""
        if len(ids) > _RESIDENT_ROWS:
            return self._unit(ids)
        with self._lock:
            rows: Floats = self._resident.take(self._slots_of(ids), axis=0)
            return rows

    def cosines(self, asked: Floats, ids: NDArray[np.integer]) -> Floats:
        """[asked vector, distinct id]. A few rows at a time stay in the processor's cache."""
        if len(ids) > _RESIDENT_ROWS:
            return np.hstack([self.cosines(asked, half) for half in np.array_split(ids, 2)])
        columns, cosines = asked.T.copy(), np.empty((len(asked), len(ids)), np.float32)
        with self._lock:
            slots = self._slots_of(ids)
            for step in (slice(at, at + _STEP) for at in range(0, len(ids), _STEP)):
                cosines[:, step] = (self._resident.take(slots[step], axis=0) @ columns).T
        return cosines

    def _slots_of(self, ids: NDArray[np.integer]) -> NDArray[np.int32]:
        """Their places among the resident rows, which hold until the lock is let go."""
        missing = ids[self._slots[ids] < 0]
        if self._used + len(missing) > _RESIDENT_ROWS:
            self._slots[:], self._used, missing = -1, 0, ids
        if len(missing):
            start, self._used = self._used, self._used + len(missing)
            self._resident[start : self._used] = self._unit(missing)
            self._slots[missing] = np.arange(start, self._used)
        return self._slots.take(ids)

    def main_directions(self) -> Floats:
        """[the table's width, direction], the strongest last."""
        sample = self._unit(np.arange(0, self.size, 7))
        basis: Floats = np.linalg.eigh(sample.T @ sample)[1][:, -_COMPACT_WIDTH:]
        return basis

    def write_compact(self, folder: Path) -> None:
        """A copy at a fifth of the size: the main directions of the table, as int8."""
        from safetensors.numpy import save_file

        basis, parts = self.main_directions(), []
        for ids in np.array_split(np.arange(self.size), 50):
            rows = self._unit(ids) @ basis
            parts.append(np.round(127 * rows / (np.abs(rows).max(axis=1, keepdims=True) + 1e-9)).astype(np.int8))
        folder.mkdir(parents=True, exist_ok=True)
        (folder / FILES[0]).write_bytes((self.folder / FILES[0]).read_bytes())
        save_file({_TABLE: np.concatenate(parts)}, folder / FILES[1])

    def _unit(self, ids: NDArray[np.integer]) -> Floats:
        rows: Floats = self._read(ids) - self._centre
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9
        return rows

    def _read(self, ids: NDArray[np.integer]) -> Floats:
        length = self._width * self._type.itemsize
        rows = []
        with self._path.open("rb", buffering=0) as file:
            for row in ids.tolist():
                file.seek(self._offset + row * length)
                rows.append(file.read(length))
        return np.frombuffer(b"".join(rows), self._type).reshape(-1, self._width).astype(np.float32)
