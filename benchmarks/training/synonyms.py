"""Reword a question with the nearest words in the word vectors, since people seldom use a page's own words."""

import json
import random
import re

import numpy as np

from ctxbudget.compressors.ranking.vectors import FILES, WordVectors
from ctxbudget.compressors.sentences import CJK

_WORD = re.compile(rf"[A-Za-z]{{4,}}|[{CJK}]{{2}}")
_COMMONEST = 9000  # words of each language


class Synonyms:
    def __init__(self, vectors: WordVectors, english: str) -> None:
        """`english` is any long English text, which tells its words from those of other languages."""
        vocabulary = json.loads((vectors.folder / FILES[0]).read_text(encoding="utf-8"))["model"]["vocab"]
        known = {f"▁{word}" for word in re.findall(r"\b[a-z]{4,}\b", english)}
        pieces = [
            (i, piece.lstrip("▁"))
            for i, (piece, _) in enumerate(vocabulary)
            if piece in known or re.fullmatch(f"[{CJK}]{{2}}", piece)
        ]
        self._near: dict[str, list[str]] = {}
        for is_english in (True, False):
            ids, words = zip(*[pair for pair in pieces if pair[1].isascii() == is_english][:_COMMONEST], strict=True)
            table = vectors.lookup(np.array(ids))
            for word, row in zip(words, table @ table.T, strict=True):
                near = sorted(np.argpartition(-row, 10)[:10].tolist())
                self._near[word] = [words[i] for i in near if row[i] > 0.35 and words[i][:4] != word[:4]]

    def reworded(self, text: str, share: float, chance: random.Random) -> str:
        def swapped(word: re.Match[str]) -> str:
            near = self._near.get(word[0].lower())
            return chance.choice(near) if near and chance.random() < share else word[0]

        return _WORD.sub(swapped, text)
