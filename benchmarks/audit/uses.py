"""What a reply took from its request, and whether a fitted request still holds it. No model is asked.

This reads requests in its own plain way, so that it also notices what our readers drop.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctxbudget.compressors.cache import Cache, fingerprint
from ctxbudget.compressors.ranking.terms import Ints, Terms, content_words, encode
from ctxbudget.compressors.sentences import sentences
from ctxbudget.wire.fields import at

from ..cases import normal

# A sentence is a source of a claim if they share this many terms, which make up this much of either one.
_LEAST_TERMS, _OF_THE_CLAIM, _OF_THE_SOURCE = 3, 0.3, 0.5
_SOURCES_A_CLAIM = 4
_AS_GOOD = 0.8  # any sent sentence with this much of the shared terms will do, since facts repeat
_NOT_TEXT = {"role", "type", "signature", "thoughtSignature", "encrypted_content", "tool_call_id", "tool_use_id"}
_VALUE = re.compile(
    r"""https?://[\w./?=&%#:+~@-]*[\w/] | [\w.+-]{1,64}@[\w-]{1,64}\.[\w.]*\w  # addresses
    | (?<=`)[^`\n]{3,120}(?=`)  # code
    | (?<=[“「《])[^“”「」《》\n]{3,200}(?=[”」》]) | (?<=\s")[^"\n]{8,200}(?=")  # quotations
    | (?<![\w\[.,])(?=[\w.,:/-]{0,60}\d)\w(?:[\w/-]|[.,:](?=\d)){1,60}+(?![\]、])  # numbers and ids, but no citations
    | (?<=[\w,;][ ])[A-Z][a-z]+(?:[ -][A-Z][a-z]+){0,3}  # names""",
    re.X | re.A,
)
_CODE = re.compile(r"```\w*\n(.*?)```", re.S)
_SHORT_CHARS = 4
_MOST_CHARS = 200  # of an argument that is looked for whole


@dataclass(frozen=True)
class Use:
    words: str  # of the reply
    source: str  # the sentence of the request that they come from
    message: int  # that holds it
    value: str = ""  # what must be there exactly, if these are not the words of a claim
    terms: tuple[tuple[int, float], ...] = ()  # what a claim shares with its source, each with its weight


@dataclass(frozen=True)
class _Text:
    rows: list[str]
    plain: str  # in which values are looked for
    terms: Ints
    term_rows: Ints


_texts: Cache[_Text] = Cache(megabytes=32)


def _plain(text: str) -> str:
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", normal(text))


def _holds(plain: str, value: str) -> bool:
    """Only whole words and numbers count."""
    start = plain.find(value)
    while start >= 0:
        if not (_is_inside_a_word(plain, start) or _is_inside_a_word(plain, start + len(value))):
            return True
        start = plain.find(value, start + 1)
    return False


def _is_inside_a_word(text: str, place: int) -> bool:
    return 0 < place < len(text) and (pair := text[place - 1 : place + 1]).isascii() and pair.isalnum()


def _leaves(value: Any, depth: int = 0) -> Iterator[str]:
    """The strings and numbers in data, also where that is JSON inside a string."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")) and depth < 20:
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, dict):
        yield from (key for key in value if depth and re.search(r"\d", str(key)))  # ids are often keys
        value = [item for key, item in value.items() if key not in _NOT_TEXT]
    if isinstance(value, list):
        for item in value if depth < 50 else ():
            yield from _leaves(item, depth + 1)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def sentences_in(text: str) -> list[str]:
    lines = re.split(r"\n|\\n", text)
    return [line[start:end] for line in lines for start, end in sentences(line, 0, len(line))]


def _read(item: Any) -> _Text:
    whole = json.dumps(item, ensure_ascii=False, default=str)

    def read() -> _Text:
        leaves = [leaf for leaf in _leaves(item) if len(leaf) < 2000 or not re.fullmatch(r"[!-~]+", leaf)]  # no media
        rows = [row for leaf in leaves for row in sentences_in(leaf)]
        coded = Terms(encode(rows))
        says = (coded.word_weights > 0.9) & (coded.words > 0)
        return _Text(rows, _plain("\n".join(leaves).replace("\\n", " ")), coded.words[says], coded.rows[says])

    return _texts.get(fingerprint(whole), read, 12 * len(whole))


class RequestText:
    """The sentences of a request's messages, each message under its number."""

    def __init__(self, messages: Iterable[tuple[int, Any]]) -> None:
        self._texts = [(number, _read(item)) for number, item in messages]

    def holds(self, uses: Sequence[Use]) -> list[bool]:
        places = self._places({term for use in uses for term, _ in use.terms})

        def is_held(use: Use) -> bool:
            if use.value:
                return any(_holds(text.plain, use.value) for _, text in self._texts)
            support: dict[tuple[int, int], float] = defaultdict(float)
            for term, weight in use.terms:  # we may part a sentence in two where the request's own layout did not
                for place in {(text, row + step) for text, row in places[term] for step in (0, 1)}:
                    support[place] += weight
            return max(support.values(), default=0) >= _AS_GOOD * sum(weight for _, weight in use.terms)

        return list(map(is_held, uses))

    def uses(self, reply: dict[str, Any], given: str) -> list[Use]:
        """`given` is the question and the instructions. They are never cut, so what they hold does not count."""
        text, plain = str(reply.get("text") or ""), _plain(given)
        arguments = [leaf for call in reply["calls"] for leaf in _leaves(at(call, "arguments"), 1)]
        values = [line.strip() for block in _CODE.findall(text) for line in block.splitlines() if len(line) > 12]
        values += [leaf for leaf in arguments if 2 < len(leaf) <= _MOST_CHARS]
        values += [value for said in (text, *arguments) for value in _VALUE.findall(said)]
        wanted = {_plain(value): value for value in values if value.strip()}
        topic, exact = content_words(f"{text}\n{given[-_MOST_CHARS:]}"), set(arguments)
        found = [
            self._source_of(words, value, None if words in exact or len(value) > _SHORT_CHARS else topic)
            for value, words in wanted.items()
            if not _holds(plain, value)
        ]
        claims = [claim for said in (_CODE.sub("", text), *arguments) for claim in sentences_in(said)]
        return [*filter(None, found), *self._sources_of(claims, given)]

    def _source_of(self, words: str, value: str, topic: set[int] | None) -> Use | None:
        """A short value turns up anywhere by chance, so its sentence must be on the `topic` too."""
        others = topic and topic - content_words(words)
        for number, text in reversed(self._texts):
            if _holds(text.plain, value):
                rows = (row for row in text.rows if _holds(_plain(row), value))
                if row := next((row for row in rows if others is None or len(others & content_words(row)) > 1), None):
                    return Use(words, row, number, value)
                if others is None:  # it spans several sentences
                    return Use(words, words, number, value)
        return None

    def _sources_of(self, claims: list[str], given: str) -> Iterator[Use]:
        said = [content_words(claim) for claim in claims]
        places, rows = self._places(set().union(*said)), sum(len(text.rows) for _, text in self._texts)
        weights = {term: math.log(1 + rows / max(1, len(where))) for term, where in places.items()}
        seen, plain = set(), _plain(given)

        def weight_of(terms: set[int]) -> float:
            return sum(weights[term] for term in terms)

        for claim, terms in zip(claims, said, strict=True):
            total = weight_of(terms)
            for _ in range(_SOURCES_A_CLAIM):
                shared: dict[tuple[int, int], set[int]] = defaultdict(set)
                for term in terms:
                    for place in places[term]:
                        shared[place].add(term)
                best = max(shared, key=lambda place: (weight_of(shared[place]), place), default=None)
                if best is None or len(common := shared[best]) < _LEAST_TERMS:
                    break
                number, text = self._texts[best[0]]
                source, terms = text.rows[best[1]], terms - common
                is_most = len(common) >= _OF_THE_SOURCE * len(content_words(source))
                is_source = is_most or weight_of(common) >= _OF_THE_CLAIM * total
                if is_source and best not in seen and _plain(source) not in plain:
                    seen.add(best)
                    yield Use(claim, source, number, terms=tuple((term, weights[term]) for term in common))

    def _places(self, terms: set[int]) -> dict[int, set[tuple[int, int]]]:
        """The text and the row of each sentence that has each term."""
        places: dict[int, set[tuple[int, int]]] = {term: set() for term in terms}
        wanted = np.array(sorted(terms), np.int64)
        for place, (_, text) in enumerate(self._texts if terms else ()):
            hits = wanted.take(np.searchsorted(wanted, text.terms), mode="clip") == text.terms
            for term, row in zip(text.terms[hits].tolist(), text.term_rows[hits].tolist(), strict=True):
                places[term].add((place, row))
        return places
