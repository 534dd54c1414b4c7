"""Count the tokens in a text. Nothing here downloads."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path

import splintr

from ctxbudget.compressors.cache import Cache, fingerprint
from ctxbudget.compressors.ranking.models import locate

from ..errors import BudgetError

_TIKTOKEN_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_TIKTOKEN_SHA256 = {
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
}
_LONG_RUN = 1000
_SHORT = 300

_counts: Cache[int] = Cache(megabytes=8, entries=20_000)


class Tokenizer:
    """Special-token text counts as ordinary text, as it does for the provider."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.encode = _tiktoken(name) if tiktoken_has(name) else _bundled(name)
        self._count_short = lru_cache(16_384)(self._count)  # sentences and headers, which are many

    def count(self, text: str) -> int:
        if len(text) <= _SHORT:
            return self._count_short(text)
        return _counts.get((self.name, *fingerprint(text)), lambda: self._count(text))

    def _count(self, text: str) -> int:
        try:
            return len(self.encode(text))
        except UnicodeError:  # a lone surrogate
            return len(self.encode(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")))


@cache
def tokenizer(name: str) -> Tokenizer:
    return Tokenizer(name)


@cache
def _bundled(name: str) -> Callable[[str], list[int]]:
    try:
        vocabulary = splintr.Tokenizer.from_pretrained(name)
    except ValueError:
        try:
            path = Path(name) if name.endswith(".json") else locate(name, ["tokenizer.json"], False) / "tokenizer.json"
            vocabulary = splintr.from_json(str(path))
        except (OSError, ValueError) as error:
            raise BudgetError(f"cannot load the tokenizer {name!r}: {error}. `ctxbudget warm` fetches one") from None
    encode: Callable[[str], list[int]] = vocabulary.encode_ordinary
    return encode


def tiktoken_has(name: str) -> bool:
    """Whether tiktoken can load this vocabulary from disk. It would download a missing or damaged one."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    try:
        data = Path(folder, hashlib.sha1(_TIKTOKEN_URL.format(name).encode()).hexdigest()).read_bytes()
    except OSError:
        return False
    return bool(folder) and (name not in _TIKTOKEN_SHA256 or hashlib.sha256(data).hexdigest() == _TIKTOKEN_SHA256[name])


def _tiktoken(name: str) -> Callable[[str], list[int]]:
    import tiktoken

    encoding = tiktoken.get_encoding(name)

    def encode(text: str) -> list[int]:
        # tiktoken crawls or panics on very long runs. The bundled copy gives the same ids.
        stretches = (text[start : start + _LONG_RUN] for start in range(0, len(text) - _LONG_RUN, _LONG_RUN))
        if not any(stretch.isspace() or " " not in stretch for stretch in stretches):
            return encoding.encode_ordinary(text)
        if name in _TIKTOKEN_SHA256:
            return _bundled(name)(text)
        return [i for at in range(0, len(text), _LONG_RUN) for i in encoding.encode_ordinary(text[at : at + _LONG_RUN])]

    return encode
