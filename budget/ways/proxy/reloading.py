"""A configuration that follows its file."""

import asyncio
import logging
from functools import partial
from pathlib import Path

from ctxbudget.files import check_whole
from ctxbudget.threads import off_loop

from . import metrics
from .config import load

log = logging.getLogger("ctxbudget")

_POLL_S = 0.3


class Reloader:
    """It polls, since file events miss a mounted file, and a link that is swapped as Kubernetes does it."""

    def __init__(self, path: Path | None, upstream: str | None, host: str) -> None:
        self._path, self._load = path, partial(load, path, upstream, host)
        self._stamp = self._stat()
        self.config = self._load(download=False)  # the parent process has tried

    def _stat(self) -> tuple[int, ...]:
        try:
            stat = self._path.stat() if self._path else None
        except OSError:
            stat = None
        return (stat.st_mtime_ns, stat.st_size, stat.st_ino) if stat else ()

    async def follow(self) -> None:
        """A file must hold still for a moment, since its writer may not have finished."""
        seen = self._stamp
        while self._path:
            await asyncio.sleep(_POLL_S)
            before, seen = seen, self._stat()
            if seen == before != self._stamp:
                self._stamp = seen
                try:
                    new = await off_loop(self._load)
                    check_whole(self.config.text, new.text, self._path)
                except Exception as error:
                    log.error("%s. The old settings stay", error)
                    metrics.RELOADS.labels("refused").inc()
                else:
                    self.config = new
                    log.warning("reloaded %s", self._path)
                    metrics.RELOADS.labels("applied").inc()
