"""Words as integers, so that matching is array work: a hash of the stem, with flags in the low byte."""

import re
import sys
import threading
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from operator import itemgetter
from zlib import crc32

import numpy as np
import Stemmer
from numpy.typing import NDArray

from ..sentences import CJK

CAPITAL, NUMBER, DATE, HAN, COMMON, IDENTIFIER, LIMIT, SELF = 1, 2, 4, 8, 16, 32, 64, 128
Ints = NDArray[np.int64]

ROW_END = "\x00"
_IN_NO_TERM = (*";:!?()[]/\"'“”‘’—", ". ", ", ")  # in this order, since a stop often stands before a quote
# Marks that a writer may leave out: those of Arabic and Hebrew, and accents that stand apart from their letter.
_VOWEL_MARKS = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]")
_MAX_REMEMBERED = 120_000
_TOKEN = re.compile(rf"[{CJK}]|[^\W{CJK}]{{1,60}}(?:[.-][^\W{CJK}]{{1,30}}|,\d{{3}}){{0,6}}")
_HAN = re.compile(f"[{CJK}]")
_HYPHENATED = re.compile(r"[A-Za-z][a-z]{1,29}(?:-[A-Za-z][a-z]{1,29}){1,6}")
_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+(?:\.\d+)*|[^\W\d_]+")
_COMPOUND = re.compile(r"[._-]|[a-z][A-Z]|\d[^\W\d]|[^\W\d]\d")
_IDENTIFIER = re.compile(r"_|[a-z]{2}[A-Z]|\d\.\d|[A-Za-z]-?\d|\d{5}")
_YEAR, _NUMBER = re.compile(r"(?:1[0-9]|20)\d\d"), re.compile(r"\d[\d.]*")
_DATES = """january february march april june july august september october november december jan feb aug sep sept oct
    nov dec monday tuesday wednesday thursday friday saturday sunday 年 月 日"""
_NUMBERS = """two three four five six seven eight nine ten dozen hundred thousand million billion percent
    两 三 四 五 六 七 八 九 十 百 千 万 亿"""
_FLAGS = dict.fromkeys(_DATES.split(), DATE) | dict.fromkeys(_NUMBERS.split(), NUMBER)
_LIMITS = """not no never cannot however but unless except only must avoid warning caution risk although otherwise
    不 禁 慎 但 除 须 勿 忌 否 仅 避 险"""
_FLAGS |= dict.fromkeys(_LIMITS.split(), LIMIT) | dict.fromkeys(["i", "my", "me", "we", "our", "我"], SELF)
_COMMON = frozenset(
    """a about after also am an and any are as at be been being but by can could did do does for from had has have he
    her him his how i if in into is it its me my not of on or our s she should so some t than that the their them then
    there these they this those to up us was we were what when where which who whom whose why will with would you your
    的 了 是 在 和 与 吗 呢 吧 啊 么 什 哪 谁 几 怎 这 那 它 他 她 我 你 请 被 把 些 个 何 为 有""".split()  # noqa: SIM905
)


class _Stemming(threading.local):
    """A stemmer must stay in one thread."""

    def __init__(self) -> None:
        self.stem = Stemmer.Stemmer("english", 0).stemWord


_local = _Stemming()


def _term(word: str, flags: int = 0) -> int:
    lower = word.lower()
    flags |= _FLAGS.get(lower, 0) | word[0].isupper() * CAPITAL
    if lower in _COMMON and (len(word) < 2 or not word.isupper()):
        flags |= COMMON
    if lower[0].isdigit():
        flags |= DATE if _YEAR.fullmatch(lower) else NUMBER if _NUMBER.fullmatch(lower) else 0
    if not lower.isascii():
        if _HAN.match(lower):
            return (crc32(lower.encode()) + 1) << 8 | flags | HAN
        lower = "".join(c for c in unicodedata.normalize("NFKD", lower) if not unicodedata.combining(c))
    return (crc32((lower if flags & IDENTIFIER else _local.stem(lower)).encode()) + 1) << 8 | flags


def _terms(token: str) -> tuple[int, ...]:
    """An identifier counts whole, so that it matches exactly, and in parts, so that "user name" finds `userName`."""
    token = token.replace(",", "")
    if token[0] in "vV" and token[1:2].isdigit():
        token = token[1:]
    whole = (_term(token, IDENTIFIER),) if _IDENTIFIER.search(token) else ()
    if not _COMPOUND.search(token):
        return whole or (_term(token),)
    parts = [part for part in _PART.findall(token) if part != token]
    if all(len(part) == 1 and part.isalpha() for part in parts) and parts:
        parts = ["".join(parts)]  # U.S.
    return whole + tuple(map(_term, parts))


class Lexicon(dict[str, str]):
    """What `encode` gives for each word. Most words have been seen before.

    The bytes are kept as Latin-1 text, which Python joins much faster.
    """

    def __init__(self, encode: Callable[[str], bytes]) -> None:
        self._encode = encode

    def __missing__(self, word: str) -> str:
        bare = word if word.isascii() else _VOWEL_MARKS.sub("", word)
        coded = self._encode(bare).decode("latin-1") if bare else ""
        if len(word) <= 30:
            if len(self) >= _MAX_REMEMBERED:
                self.clear()
            self[word] = coded
        return coded

    def of(self, words: Sequence[str]) -> bytes:
        # Faster than `map`. For a single word it gives a string and no tuple, which joins to the same.
        return "".join(itemgetter(*words)(self)).encode("latin-1") if words else b""


def of_word(word: str) -> bytes:
    if word == ROW_END:
        return bytes(8)
    if word.isascii() and word.isalpha() and len(word) <= 60 and (word[1:].islower() or word.isupper()):
        return _term(word).to_bytes(8, sys.byteorder)
    if _HYPHENATED.fullmatch(word):  # its parts have been seen before
        return of_words(word.split("-"))
    tokens = _TOKEN.findall(word)
    return array("q", _terms(word)).tobytes() if tokens == [word] else of_words(tokens)


of_words = Lexicon(of_word).of


def words_of(rows: Sequence[str]) -> list[str]:
    """The runs of characters between spaces and marks, with `ROW_END` after each row."""
    text = f" {ROW_END} ".join([*[row.replace(ROW_END, " ") for row in rows], ""])
    for mark in _IN_NO_TERM:  # so that a word is looked up once, whatever stands beside it
        text = text.replace(mark, " " * len(mark))  # keeping the length is fastest
    return text.split()


def encode(rows: Sequence[str]) -> bytes:
    """The terms of each row as int64, with a zero after each row."""
    return of_words(words_of(rows))


class Terms:
    """The terms of many rows, flat.

    `words` are stems and pairs of Chinese characters; `extras` are pairs of stems and single Chinese characters.
    Each has one entry for each position, or 0 where it has none.
    """

    def __init__(self, encoded: bytes) -> None:
        coded = np.frombuffer(encoded, np.int64)
        single, self.flags = coded >> 8, coded.astype(np.uint8)
        self.rows: Ints = np.cumsum(coded == 0) - (coded == 0)
        following, next_flags = np.roll(single, -1), np.roll(self.flags, -1)
        pair = ((single << 30) + following) * ((single > 0) & (following > 0))
        han, next_han = self.flags & HAN > 0, next_flags & HAN > 0
        self.words: Ints = np.where(han, pair * next_han, single)
        self.extras: Ints = np.where(han, single, pair)
        common, next_common = self.flags & COMMON > 0, next_flags & COMMON > 0
        self.word_weights = np.where(han, 1 - 0.45 * common - 0.45 * next_common, 1 - 0.95 * common)
        self.extra_weights = np.where(han, 1 - 0.95 * common, 1 - 0.48 * common - 0.48 * next_common)


def content_words(text: str) -> set[int]:
    """The stems and the pairs of Chinese characters that say something."""
    coded = Terms(encode([text]))
    return set(coded.words[coded.word_weights > 0.9].tolist()) - {0}
