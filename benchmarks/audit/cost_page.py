"""One self-contained HTML page for cost and audit. Trace text reaches it as JSON, and is only ever set as text."""

import json
from collections.abc import Mapping
from importlib.resources import files
from itertools import accumulate
from typing import Any

from ctxbudget.journal import views

from .cost import Replayed

_MAX_CHARS = 5_000_000


class Page:
    def __init__(self, budgets: int) -> None:
        self._texts: dict[str, int] = {}  # each once, as a conversation's calls repeat its messages
        self._requests: list[dict[str, Any]] = []
        self._chars, self._budgets = 0, budgets
        self.left_out = 0

    def add(self, line: int, call: int, replays: Mapping[int, Replayed]) -> None:
        """By the place of each budget that has replayed it."""
        if self._chars > _MAX_CHARS:
            self.left_out += 1
        else:
            sides = [self._sides(replays[place]) if place in replays else None for place in range(self._budgets)]
            self._requests.append({"line": line, "call": call, "sides": sides})

    def _sides(self, replay: Replayed) -> dict[str, Any]:
        """A part of the original has the offset at which each stretch of its text ends, with whether that is sent."""
        before = []
        for part in views.original(replay.record):
            texts = [text for text, _ in part["runs"]]
            ends = zip(accumulate(map(len, texts)), (is_sent for _, is_sent in part["runs"]), strict=True)
            before.append((self._stored(f"{part['owner']} {part['source']}"), self._stored("".join(texts)), [*ends]))
        sent = views.messages(replay.request, replay.reading.wire)
        return {"before": before, "after": [(self._stored(role), self._stored(text)) for role, text in sent]}

    def _stored(self, text: str) -> int:
        self._chars += 20 + len(text) * (text not in self._texts)
        return self._texts.setdefault(text, len(self._texts))

    def html(self, outcome: dict[str, Any]) -> str:
        data = outcome | {"texts": list(self._texts), "requests": self._requests, "leftOut": self.left_out}
        template = (files(__package__) / "cost.html").read_text(encoding="utf-8")
        return template.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))
