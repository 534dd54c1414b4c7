"""Write the original requests and their replies as JSON Lines, for `ctxbudget-bench audit` and `cost`."""

import errno
import hashlib
import json
import logging
import os
from functools import lru_cache
from pathlib import Path

from ctxbudget.compressors.cache import Lock

from ..errors import BudgetError
from ..reading import Reading
from ..wire import Json
from .secrets import without_secrets

log = logging.getLogger("ctxbudget")

VERSION = 3  # version 2 has no "deployment", and version 1 has no "reply", "uncut" or "shadow" either


class Recorder:
    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        self._lock = Lock()
        try:
            self._append(b"")
            self._path.chmod(0o600)
        except OSError as error:
            raise BudgetError(f"cannot record to {path}: {error.strerror}") from None

    def write(
        self, request: Json, api: str, began: float, deployment: str, reply: Json | None, uncut: bool, shadow: bool
    ) -> None:
        """`reply` is None for a call that failed or was left.

        `uncut` says that the model saw `request` as it is, and `shadow` that it would have done so at any size.
        """
        line = {"version": VERSION, "time": round(began, 3), "api": api, "request": without_secrets(request)}
        line |= {"deployment": deployment, "reply": reply, "uncut": uncut, "shadow": shadow}
        try:
            self._append(json.dumps(line, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n")
        except OSError as error:
            log.error("cannot record to %s: %s; the call goes on", self._path, error.strerror)

    def _append(self, data: bytes) -> None:
        # One write in append mode, so that lines from several processes stay whole.
        with (
            self._lock,
            open(self._path, "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file,
        ):
            if data and file.seekable() and file.seek(0, os.SEEK_END):
                file.seek(-1, os.SEEK_END)
                data = b"\n" * (file.read(1) != b"\n") + data  # after a line that a full disk has cut short
            if file.write(data) < len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@lru_cache(256)
def recorder_at(path: str | None) -> Recorder | None:
    return Recorder(path) if path else None


def conversation_of(reading: Reading, user: str | None) -> str:
    """The same for every call of a conversation, in any process: a digest of its user and its first question.

    Where the server holds the history, the request has no first question, and the id of that history stands in for it.
    """
    first = next((message for message in reading.conversation.messages if message.role == "user"), None)
    held = reading.wire.name_of_history(reading.request)
    opening = [user, held or ([text.text for text in first.texts] if first else [])]
    return hashlib.sha256(json.dumps(opening).encode()).hexdigest()[:16]


def is_drawn(reading: Reading, user: str | None) -> bool:
    """Whether the conversation is in the share that goes uncut."""
    share = reading.target.kit.budget.uncut_share
    return share > 0 and int(conversation_of(reading, user), 16) < share * 16**16
