"""Count the tokens in a text. Nothing here downloads."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import cast

import splintr

from ctxbudget.compressors.cache import Cache, fingerprint
from ctxbudget.compressors.ranking.models import locate

from ..errors import BudgetError

Encode = Callable[[str], list[int]]

_TIKTOKEN_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_LONG_RUN = 1000
_SHORT = 300

_counts: Cache[int] = Cache(megabytes=8)


class Tokenizer:
    """Special-token text counts as ordinary text, as it does for the provider."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.encode = _encoder(name)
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


def _encoder(name: str) -> Encode:
    """The bundled vocabularies come first: they give the same ids as tiktoken's, in less time."""
    with contextlib.suppress(ValueError):
        return cast(Encode, splintr.Tokenizer.from_pretrained(name).encode_ordinary)
    if tiktoken_has(name):
        return _tiktoken(name)
    try:
        path = Path(name) if name.endswith(".json") else locate(name, ["tokenizer.json"], False) / "tokenizer.json"
        return cast(Encode, splintr.from_json(str(path)).encode_ordinary)
    except (OSError, ValueError) as error:
        raise BudgetError(f"cannot load the tokenizer {name!r}: {error}. `ctxbudget warm` fetches one") from None


def tiktoken_has(name: str) -> bool:
    """Whether tiktoken can load this vocabulary from disk. It would download a missing one."""
    default = os.environ.get("DATA_GYM_CACHE_DIR", os.path.join(tempfile.gettempdir(), "data-gym-cache"))
    folder = os.environ.get("TIKTOKEN_CACHE_DIR", default)
    return bool(folder) and os.path.isfile(Path(folder, hashlib.sha1(_TIKTOKEN_URL.format(name).encode()).hexdigest()))


def _tiktoken(name: str) -> Encode:
    import tiktoken

    encoding = tiktoken.get_encoding(name)

    def encode(text: str) -> list[int]:
        # tiktoken crawls or panics on very long runs, so a text that has one is encoded in stretches.
        stretches = [text[start : start + _LONG_RUN] for start in range(0, len(text), _LONG_RUN)]
        has_run = any(stretch.isspace() or " " not in stretch for stretch in stretches[:-1])
        return [token for part in (stretches if has_run else [text]) for token in encoding.encode_ordinary(part)]

    return encode
