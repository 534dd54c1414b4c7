"""The gateway's `expand`. A gateway never sees the conversation, so it keeps the results that it has cut."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from ctxbudget.compressors.pieces import Piece
from ctxbudget.expanding import LeftOut, Wanted, expand_tool
from ctxbudget.kit import EXPAND, Kit
from ctxbudget.wire import Json

_MOST_CHARS, _MOST_PIECES = 4_000_000, 2_000  # the newest result is kept whatever its size
_DESCRIPTION = (
    "This server's results may be shortened, at … and where they say so. "
    "If a fact or the rest of a list may be there, get it with this before you answer."
)
_NONE_KEPT = "No shortened result is held. Call the tool that gave it again."


class Cuts:
    def __init__(self) -> None:
        self._pieces: list[Piece] = []
        self._last: tuple[Kit, str] | None = None
        self._results, self._lock = 0, threading.Lock()

    @staticmethod
    def tool() -> Json:
        schema = expand_tool()["function"]["parameters"]
        del schema["properties"]["turn"]
        return {
            "name": EXPAND,
            "description": _DESCRIPTION,
            "inputSchema": schema,
            "annotations": {"readOnlyHint": True},
        }

    def add(self, pieces: Sequence[Piece], kit: Kit, question: str) -> None:
        """A page that comes again replaces its older copy, since another conversation may have asked for it."""
        with self._lock:
            self._results += 1
            new = [replace(piece, message=self._results) for piece in pieces if piece.is_result]
            texts = {piece.document.text for piece in new}
            older = [piece for piece in reversed(self._pieces) if piece.document.text not in texts][:_MOST_PIECES]
            sizes = accumulate(len(piece.document.text) for piece in older)
            kept = [piece for piece, size in zip(older, sizes, strict=True) if size <= _MOST_CHARS]
            self._pieces, self._last = [*reversed(kept), *new], (kit, question)

    def expand(self, arguments: object) -> str:
        with self._lock:
            if not self._last:
                return _NONE_KEPT
            left_out = LeftOut(self._pieces, *self._last, turn=1)
            left_out.mark_sent(text := left_out.find(Wanted.of(arguments)).text())
            self._pieces = left_out.pieces
            return text
