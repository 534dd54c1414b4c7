"""What stays of the turns that go: the user's own words, the values from tools, and a few facts from the answers."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from ctxbudget.compressors.documents import URL
from ctxbudget.compressors.pieces import Piece
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.rendering import excerpt
from ctxbudget.compressors.values import Value, values_in
from ctxbudget.compressors.wording.statements import own_words, sentences_of

from . import notes

_FACT = re.compile(
    r"\d[\d.,:%]*|(?<=[a-z,] )[A-Z]\w+|《[^《》]{1,30}》|“[^“”]{1,20}”"
    r"|[两二三四五六七八九十百千万亿]+[岁元天年月号点个]|住在|我是"
)
_MAX_SUMMARISED_PIECES = 80  # older answers have been pushed out of any summary of a sensible size
_FIGURE = re.compile(r"(?<![\[【\d])\d")
_MAX_URLS = 3
_SHORT_ANSWER_BYTES = 300
_VALUES_AT_ONCE = 40  # values taken from one tool output before the next output gets its turn

Offer = tuple[int, int, str]  # a piece, a position in it, and the text there. A cited URL has position -1.


# The order in which the summary is filled, and the share of it that may be full after each step.
ESSENTIALS = (("instruction", 1.0), ("statement", 0.4), ("id", 1.0), ("figure", 0.7), ("statement", 1.0))
THE_REST = (("question", 1.0), ("amount", 1.0))


def _is_short(answer: str) -> bool:
    """A later question may add up the figures of such answers, and then shares no word with them."""
    return len(answer[: _SHORT_ANSWER_BYTES + 1].encode(errors="ignore")) <= _SHORT_ANSWER_BYTES


class Summary:
    """A summary made of excerpts. It is filled from the newest turn back, and written in the conversation's order."""

    def __init__(self, pieces: Sequence[Piece], count: Callable[[str], int]) -> None:
        self._pieces, self._count = list(pieces), count
        self._chosen: dict[int, dict[int, str]] = {}
        self._offers: dict[str, list[Offer]] = defaultdict(list)
        self.tokens = 0
        values: list[tuple[int, int, Value]] = []
        said = set()
        for index, piece in reversed(list(enumerate(pieces))):
            if piece.owner == "tool" and len(values) < _VALUES_AT_ONCE * _MAX_SUMMARISED_PIECES * 4:
                values += [(index, *numbered) for numbered in enumerate(values_in(piece.document.text))]
            for kind, position, sentence in own_words(piece.document) if piece.owner == "user" else ():
                self._offers[kind] += [(index, position, sentence)] * ((piece.document.title, sentence) not in said)
                said.add((piece.document.title, sentence))
            if piece.owner == "assistant" and _is_short(piece.document.text):
                sentences = enumerate(sentences_of(piece.document))
                self._offers["figure"] += [(index, place, text) for place, text in sentences if _FIGURE.search(text)]
        for index, position, value in sorted(values, key=lambda found: found[1] // _VALUES_AT_ONCE):
            self._offers["id" if value.is_id else "amount"].append((index, position, value.text))

    def fill(self, steps: Sequence[tuple[str, float]], limit: int) -> "Summary":
        for kind, share in steps:
            for offer in self._offers[kind]:
                # Stop at the first offer that does not fit, unless it is very long. Otherwise an older statement could
                # stay while its correction is left out.
                if not self._add(offer, int(limit * share)) and self._count(offer[2]) < limit / 3:
                    break
        return self

    def add_state(self, state: Piece, limit: int) -> bool:
        """A helper's summary, whole or not at all."""
        self._pieces.append(state)
        return self._add((len(self._pieces) - 1, -1, state.document.text), limit)

    def add_facts(self, limit: int, after_turn: int, shown: Container[str]) -> None:
        """The newest answers get the most room, so the oldest leave the summary first, as they left the history."""
        for _, offer in sorted(self._facts(after_turn), key=lambda fact: -fact[0]):
            if self.tokens + 8 > limit:
                break
            if offer[2] not in shown and not any(offer[2] in text for text in self._chosen.get(offer[0], {}).values()):
                self._add(offer, limit)

    def excerpts(self) -> list[Piece]:
        result = []
        for index, offered in sorted(self._chosen.items()):
            piece = self._pieces[index]
            if piece.owner == "tool":
                texts = [piece.document.title, *(offered[position] for position in sorted(offered))]
            else:
                sentences = [position for position in offered if position >= 0]
                text = excerpt(piece.document.text, analyse(piece.document).blocks, sentences) if sentences else ""
                texts = [text, *(url for position, url in offered.items() if position < 0 and url not in text)]
            result.append(replace(piece, sent=" ".join(filter(None, texts))))
        return result

    def drop_last(self) -> bool:
        return bool(self._chosen and self._chosen.popitem())

    def _facts(self, after_turn: int) -> Iterator[tuple[float, Offer]]:
        newest = max((piece.turn for piece in self._pieces[-2:]), default=0)
        for index, piece in list(enumerate(self._pieces))[-_MAX_SUMMARISED_PIECES:]:
            if piece.owner == "tool" or piece.turn <= after_turn:
                continue
            recency, merits = 1 / (1 + abs(newest - piece.turn) / 6), []
            for position, sentence in enumerate(sentences_of(piece.document)[:40]):
                facts = min(4, len(_FACT.findall(URL.sub("", sentence)))) + (
                    position == 0 and self._count(sentence) > 3
                )
                merits += [(facts / (10 + self._count(sentence)) ** 0.5, position, sentence)] * (facts > 0)
            for place, (merit, position, sentence) in enumerate(sorted(merits, reverse=True)[:3], 1):
                yield recency * merit / place, (index, position, sentence)
            for place, url in enumerate(list(dict.fromkeys(URL.findall(piece.document.text)))[:_MAX_URLS], 1):
                yield recency * 0.4 / place, (index, -place, url.rstrip(".,;:)]"))

    def _add(self, offer: Offer, limit: int) -> bool:
        index, position, text = offer
        piece, chosen = self._pieces[index], self._chosen.get(index, {})
        tokens = self._count(f" {text}") + (piece.owner != "tool")
        tokens += 0 if chosen else self._count(notes.label(piece) + piece.document.title * (piece.owner == "tool")) + 1
        if position not in chosen and self.tokens + tokens <= limit:
            self.tokens += tokens
            chosen = self._chosen[index] = chosen | {position: text}
        return position in chosen
