"""What the log holds of one call. It has no text from the conversation, not even a title or a URL."""

import json
import os
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..report import Report

MAX_NAME, MAX_LISTED, MAX_WORDS = 200, 20, 300  # so that an entry's size has a bound
FLAGS = ("expanded", "degraded", "warned", "failed")


def new_id(when: float | None = None) -> str:
    """Ids sort by their time."""
    return id_at(time.time() if when is None else when) + os.urandom(6).hex()


def id_at(when: float) -> str:
    return f"{max(0, int(when * 1000)):012x}"


def time_of(call_id: str) -> float:
    return int(call_id[:12], 16) / 1000


def tag(name: str, value: str) -> str:
    """How a field stands among an entry's words, so that a filter matches all of it and nothing else."""
    return f"\x1f{name}={plain(value)}\x1f"


def plain(text: str) -> str:
    return text.replace("\x1f", " ").replace("\0", " ").encode(errors="replace").decode()


@dataclass
class Entry:
    id: str
    deployment: str
    day: str  # in the deployment's time zone
    user: str = ""
    model: str = ""
    api: str = ""  # the request's format, or the name of a way in that sees no model
    mode: str = "cut"  # or "shadow" or "off", in which the request went as it came
    error: str = ""  # its kind, if the call failed or was refused
    tokens_before: int = 0
    tokens_after: int = 0  # as really sent, in the first request
    tokens: int = 0  # charged, in and out, over all its requests
    usd: float | None = None
    usd_saved: float | None = None  # net of the cache, the helper and further requests
    is_estimate: bool = False  # the provider did not report all of its usage
    ranker: str = ""
    keep: float | None = None
    degraded_to: float | None = None
    expected_kept: float | None = None
    warnings: list[str] = field(default_factory=list)
    expansions: list[dict[str, Any]] = field(default_factory=list)
    cuts: list[tuple[str, int, int, int]] = field(default_factory=list)  # a reason, how often, tokens before and after

    def describe(self, report: Report) -> None:
        self.model, self.ranker = report.model[:MAX_NAME] or self.model, report.ranker
        self.tokens_before = report.tokens_before
        self.tokens_after = report.tokens_before if report.shadow else report.tokens_after
        self.degraded_to, self.expected_kept = report.degraded_to, report.expected_kept
        self.warnings = [warning[:MAX_WORDS] for warning in report.warnings[: MAX_LISTED // 4]]
        self.expansions = [
            {"tokens_found": e.tokens_found, "tokens": e.tokens, "usd": e.usd, "is_last_resort": e.is_last_resort}
            for e in report.expansions
        ]
        times, before, after = Counter[str](), Counter[str](), Counter[str]()
        for decision in (decision for decision in report.decisions if decision.action != "kept"):
            reason = f"{decision.action}: {decision.reason}"[:MAX_NAME]
            times[reason] += 1
            before[reason] += decision.tokens_before
            after[reason] += decision.tokens_after
        self.cuts = [
            (reason, times[reason], tokens, after[reason]) for reason, tokens in before.most_common(MAX_LISTED)
        ]

    @property
    def time(self) -> float:
        return time_of(self.id)

    @property
    def flags(self) -> list[str]:
        signs = (self.expansions, self.degraded_to is not None, self.warnings, self.error)
        return [flag for flag, sign in zip(FLAGS, signs, strict=True) if sign]

    @property
    def words(self) -> str:
        """What filters and searches look through."""
        fields = [("deployment", self.deployment), ("user", self.user), ("model", self.model)]
        return "".join(tag(*pair) for pair in [*fields, *(("flag", flag) for flag in self.flags)])

    def to_bytes(self) -> bytes:
        return json.dumps({key: value for key, value in vars(self).items() if value not in ("", [], None)}).encode()

    @staticmethod
    def of_bytes(data: bytes) -> "Entry":
        """A later release may add fields."""
        return Entry(**{key: value for key, value in json.loads(data).items() if key in Entry.__dataclass_fields__})
