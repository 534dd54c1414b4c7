"""Find, fetch and load models, once each for a process."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from ..cache import Lock
from .vectors import FILES, WordVectors

T = TypeVar("T")

log = logging.getLogger("ctxbudget")

_loaded: dict[tuple[str, str], Any] = {}
_lock = Lock()


class Unavailable(Exception):
    """A model cannot be had. The message says why, and what to do."""

    def __init__(self, message: str, tried_download: bool) -> None:
        super().__init__(message)
        self.tried_download = tried_download


def load_once(kind: str, name: str, download: bool, load: Callable[[], T]) -> T:
    """A failure is remembered too, so that it costs one attempt and one warning."""
    key = (kind, name)
    if key not in _loaded or isinstance(_loaded[key], Unavailable):
        with _lock:
            known = _loaded.get(key)
            if known is None or (isinstance(known, Unavailable) and download and not known.tried_download):
                try:
                    _loaded[key] = load()
                except Exception as error:
                    cause = " ".join(str(error).split())[:300] or type(error).__name__
                    _loaded[key] = Unavailable(f"cannot load the {kind} {name!r}: {cause}", download)
                    log.warning("%s. A simpler ranker takes over; `ctxbudget warm` fetches models.", _loaded[key])
    if isinstance(failure := _loaded[key], Unavailable):
        raise Unavailable(str(failure), failure.tried_download)
    return cast(T, _loaded[key])


def locate(name: str, files: Sequence[str], download: bool) -> Path:
    """The folder that holds these files of a model: the one named, or the model's in the Hugging Face cache."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_absolute() or name.startswith("."):
        raise FileNotFoundError("no such folder")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in files:
        path = try_to_load_from_cache(name, file)
        if not isinstance(path, str):
            if not download:
                raise FileNotFoundError("it has not been downloaded")
            path = hf_hub_download(name, file)
    return Path(str(path)).parent


def word_vectors(name: str, download: bool) -> WordVectors:
    return load_once("word vectors", name, download, lambda: WordVectors(locate(name, FILES, download)))
