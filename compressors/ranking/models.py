"""Find, fetch and load models, once each for a process."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

from ..cache import Lock
from .vectors import FILES, MODEL, WordVectors

T = TypeVar("T")

log = logging.getLogger("ctxbudget")

CROSS_ENCODER = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
# Our weights were fitted on these versions.
REVISIONS = {
    MODEL: "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
    CROSS_ENCODER: "1427fd652930e4ba29e8149678df786c240d8825",
}

ADVICE = "HF_ENDPOINT names a mirror, and `ctxbudget warm --to DIR` makes a copy for ranking.vectors"

patience_s = 10.0  # without progress from the hub; `warm`, which is there to wait, raises it

_STEPS_OF_PATIENCE = 30  # so a step of 10 MiB may come at 35 kB/s

_has_stalled = threading.Event()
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
                    log.warning('%s. A simpler ranker takes over, at worst "lexical". %s', _loaded[key], ADVICE)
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
        path = try_to_load_from_cache(name, file, revision=REVISIONS.get(name))
        if not isinstance(path, str):
            if not download:
                raise FileNotFoundError("it has not been downloaded")
            path = from_hub(name, partial(hf_hub_download, name, file, revision=REVISIONS.get(name)))
    return Path(str(path)).parent


def from_hub(name: str, fetch: Callable[[], T]) -> T:
    """A hub that does not answer is given up, and not waited for again.

    Once a download has begun, the folder grows only in large steps, so each of those is waited for much longer.
    """
    if _has_stalled.is_set():
        raise TimeoutError("the hub does not answer")
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(fetch())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    state, since, patience = _state(name), time.monotonic(), patience_s
    while not wait([future], 0.2).done:
        if state != (state := _state(name)):
            since, patience = time.monotonic(), patience_s * _STEPS_OF_PATIENCE
        elif time.monotonic() - since > patience - 0.5:
            _has_stalled.set()
            raise TimeoutError(f"the hub has sent nothing for {patience:g} s")
    return future.result()


def _state(name: str) -> set[tuple[int, int]]:
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(OSError):
        stats = (path.stat() for path in Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}").rglob("*"))
        return {(stat.st_size, stat.st_mtime_ns) for stat in stats}
    return set()


def pretrained(make: Callable[..., T], name: str, download: bool) -> T:
    """From a folder or the cache if it is there, so that the hub is asked only when it must be."""
    make = partial(make, name, revision=REVISIONS.get(name))
    try:
        return make(local_files_only=True)
    except Exception:
        if not download or Path(name).is_dir():
            raise
    return from_hub(name, make)


def word_vectors(name: str, download: bool) -> WordVectors:
    return load_once("word vectors", name, download, lambda: WordVectors(locate(name, FILES, download)))
