"""The fitted weights, which `benchmarks/training/refit.py` makes. docs/ranking.md says from what."""

from functools import cache
from pathlib import Path

import numpy as np

from .terms import Ints
from .vectors import Floats

PATH = Path(__file__).parent / "weights.npz"
VERSION = 2
SLOTS = 1 << 20  # of a table of terms
STEPS = 15  # in which such a table holds a value from 0 to 1

Weights = dict[str, np.ndarray]


def fitted(part: str) -> Weights:
    """The arrays of one ranker, of the tables of terms, or of the classifier of kinds."""
    return read(PATH, part)


@cache
def read(path: Path, part: str) -> Weights:
    with np.load(path) as file:
        if int(file["version"]) != VERSION:
            raise ValueError(f"{path} is version {file['version']}, and this code reads version {VERSION}")
        arrays = {name.removeprefix(f"{part}/"): file[name] for name in file.files if name.startswith(f"{part}/")}
    return {name: array.astype(np.float32) if array.dtype == np.float16 else array for name, array in arrays.items()}


def slots(keys: Ints) -> Ints:
    """The places of terms or word pieces in a table."""
    places: Ints = (keys ^ keys >> 17 ^ keys >> 35) & SLOTS - 1
    return places


def _complement(table: str, keys: Ints) -> Floats:
    return np.asarray(1 - fitted("terms")[table][slots(keys)] / np.float32(STEPS), np.float32)


def necessity(keys: Ints) -> Floats:
    """How likely an answer is to hold these terms of its question. "According" is rare, yet seldom in one."""
    return _complement("idle", keys)


def rarity(words: Ints) -> Floats:
    """From 0 for a word that is in every text to 1 for one that is hardly in any."""
    return _complement("common", words)
