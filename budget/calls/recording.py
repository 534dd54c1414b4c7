"""Write the original requests as JSON Lines, for `ctxbudget-bench cost`."""

import json
import logging
import os
import re
import time
from pathlib import Path
from typing import Any

from ctxbudget.compressors.cache import Lock

from ..errors import BudgetError

log = logging.getLogger("ctxbudget")

VERSION = 1

# Headers are never seen here, but a body can carry keys too: for a gateway, or for a remote MCP server.
_SECRET = re.compile(
    r"(?:extra_)?headers|authorization(?:_token)?|.*(?:api[_-]?keys?|secret|password|(?:access|auth|session)_token)",
    re.I,
)
_CONTENT = ("messages", "input", "parameters", "input_schema", "schema")


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            k: v if k in _CONTENT else _without_secrets(v) for k, v in value.items() if not _SECRET.fullmatch(str(k))
        }
    if isinstance(value, str) and re.fullmatch(r"\w+://\S+", value):
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", value)
    return [_without_secrets(item) for item in value] if isinstance(value, list) else value


class Recorder:
    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()
        self._lock = Lock()
        try:
            self._append(b"")
            self._path.chmod(0o600)
        except OSError as error:
            raise BudgetError(f"cannot record to {path}: {error.strerror}") from None

    def write(self, request: dict[str, Any], api: str) -> None:
        line = {"version": VERSION, "time": round(time.time(), 3), "api": api, "request": _without_secrets(request)}
        try:
            self._append(json.dumps(line, ensure_ascii=False, default=str).encode(errors="backslashreplace") + b"\n")
        except OSError as error:
            log.error("cannot record to %s: %s; the call goes on", self._path, error.strerror)

    def _append(self, data: bytes) -> None:
        # One write in append mode, so that lines from several processes stay whole.
        with self._lock, open(self._path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
