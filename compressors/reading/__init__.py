"""Step 1: from any reply or prompt to the documents in it, each with its frame and its place."""

from .finder import OBSERVATION, Origin, read, read_all, read_pasted
from .screening import Screen, mark_duplicates

__all__ = ["OBSERVATION", "Origin", "Screen", "mark_duplicates", "read", "read_all", "read_pasted"]
