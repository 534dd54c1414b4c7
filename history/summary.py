"""What stays of the turns that go: the user's own words, the values from tools, and a few facts from the answers."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence

from ctxbudget.compressors.documents import URL
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.rendering import excerpt
from ctxbudget.compressors.values import Value, values_in
from ctxbudget.compressors.wording.statements import own_words, sentences_of

from .notes import Passage

_FACT = re.compile(
    r"\d[\d.,:%]*|(?<=[a-z,] )[A-Z]\w+|《[^《》]{1,30}》|“[^“”]{1,20}”"
    r"|[两二三四五六七八九十百千万亿]+[岁元天年月号点个]|住在|我是"
)
_MAX_SUMMARISED_PASSAGES = 80  # older answers have been pushed out of any summary of a sensible size
_MAX_URLS = 3
_VALUES_AT_ONCE = 40  # values taken from one tool output before the next output gets its turn

Piece = tuple[int, int, str]  # a passage, a position in it, and the text there. A cited URL has position -1.


# The order in which the summary is filled, and the share of it that may be full after each step.
ESSENTIALS = (("instruction", 1.0), ("statement", 0.4), ("id", 1.0), ("statement", 1.0))
THE_REST = (("question", 1.0), ("amount", 1.0))


class Summary:
    """A summary made of excerpts. It is filled from the newest turn back, and written in the conversation's order."""

    def __init__(self, passages: Sequence[Passage], count: Callable[[str], int]) -> None:
        self._passages, self._count = list(passages), count
        self._chosen: dict[int, dict[int, str]] = {}
        self._offers: dict[str, list[Piece]] = defaultdict(list)
        self.tokens = 0
        values: list[tuple[int, int, Value]] = []
        said = set()
        for index, passage in reversed(list(enumerate(passages))):
            if passage.speaker == "tool" and len(values) < _VALUES_AT_ONCE * _MAX_SUMMARISED_PASSAGES * 4:
                values += [(index, *own) for own in enumerate(values_in(passage.document.text))]
            for kind, position, sentence in own_words(passage.document) if passage.speaker == "user" else ():
                self._offers[kind] += [(index, position, sentence)] * (sentence not in said)
                said.add(sentence)
        for index, position, value in sorted(values, key=lambda own: own[1] // _VALUES_AT_ONCE):
            self._offers["id" if value.is_id else "amount"].append((index, position, value.text))

    def fill(self, steps: Sequence[tuple[str, float]], limit: int) -> "Summary":
        for kind, share in steps:
            for piece in self._offers[kind]:
                # Stop at the first piece that does not fit, unless it is very long. Otherwise an older statement could
                # stay while its correction is left out.
                if not self._add(piece, int(limit * share)) and self._count(piece[2]) < limit / 3:
                    break
        return self

    def add_state(self, state: Passage, limit: int) -> bool:
        """A helper's summary, whole or not at all."""
        self._passages.append(state)
        return self._add((len(self._passages) - 1, -1, state.document.text), limit)

    def add_facts(self, limit: int, after_turn: int, shown: Container[str]) -> None:
        """The newest answers get the most room, so the oldest leave the summary first, as they left the history."""
        for _, piece in sorted(self._facts(after_turn), key=lambda offer: -offer[0]):
            if self.tokens + 8 > limit:
                break
            if piece[2] not in shown and not any(piece[2] in text for text in self._chosen.get(piece[0], {}).values()):
                self._add(piece, limit)

    def excerpts(self) -> list[tuple[Passage, str]]:
        result = []
        for index, pieces in sorted(self._chosen.items()):
            passage = self._passages[index]
            if passage.speaker == "tool":
                texts = [passage.document.title, *(pieces[position] for position in sorted(pieces))]
            else:
                sentences = [position for position in pieces if position >= 0]
                text = excerpt(passage.document.text, analyse(passage.document).blocks, sentences) if sentences else ""
                texts = [text, *(url for position, url in pieces.items() if position < 0 and url not in text)]
            result.append((passage, " ".join(filter(None, texts))))
        return result

    def drop_last(self) -> bool:
        return bool(self._chosen and self._chosen.popitem())

    def _facts(self, after_turn: int) -> Iterator[tuple[float, Piece]]:
        newest = max((passage.turn for passage in self._passages[-2:]), default=0)
        for index, passage in list(enumerate(self._passages))[-_MAX_SUMMARISED_PASSAGES:]:
            if passage.speaker == "tool" or passage.turn <= after_turn:
                continue
            recency, merits = 1 / (1 + abs(newest - passage.turn) / 6), []
            for position, sentence in enumerate(sentences_of(passage.document)[:40]):
                facts = min(4, len(_FACT.findall(URL.sub("", sentence)))) + (
                    position == 0 and self._count(sentence) > 3
                )
                merits += [(facts / (10 + self._count(sentence)) ** 0.5, position, sentence)] * (facts > 0)
            for place, (merit, position, sentence) in enumerate(sorted(merits, reverse=True)[:3], 1):
                yield recency * merit / place, (index, position, sentence)
            for place, url in enumerate(list(dict.fromkeys(URL.findall(passage.document.text)))[:_MAX_URLS], 1):
                yield recency * 0.4 / place, (index, -place, url.rstrip(".,;:)]"))

    def _add(self, piece: Piece, limit: int) -> bool:
        index, position, text = piece
        passage, chosen = self._passages[index], self._chosen.get(index, {})
        tokens = self._count(f" {text}") + (passage.speaker != "tool")
        tokens += 0 if chosen else self._count(passage.label() + passage.document.title) + 1
        if position not in chosen and self.tokens + tokens <= limit:
            self.tokens += tokens
            chosen = self._chosen[index] = chosen | {position: text}
        return position in chosen
