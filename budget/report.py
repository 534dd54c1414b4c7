"""What a fit kept, cut or left alone, and why."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ctxbudget.compressors.pieces import Piece
from ctxbudget.history.edits import Decision

from .counting.prices import Usage


@dataclass(frozen=True)
class Tokens:
    tokens_before: int
    tokens_after: int


@dataclass(frozen=True)
class SourceReport:
    message: int
    number: str
    title: str
    url: str
    tokens_before: int
    tokens_after: int
    reason: str
    scores: dict[str, float]  # relevance, freshness and quality, if it was ranked

    @staticmethod
    def of(piece: Piece) -> "SourceReport":
        """Without its text, since a report may be logged."""
        about, figures = piece.document, (piece.tokens_before, piece.tokens_after)
        return SourceReport(piece.message, about.number, about.title, about.url, *figures, piece.reason, piece.scores)


@dataclass(frozen=True)
class Expansion:
    """One more request, which was sent because the model called `expand`."""

    asked: list[dict[str, str]]  # the arguments of each call
    tokens_found: int = 0
    tokens: int = 0  # the input of that request
    usd: float | None = None  # its bill
    is_last_resort: bool = False  # it was uncut, or as near to that as the ceiling allows


@dataclass(frozen=True)
class Report:
    model: str
    tokens_before: int
    tokens_after: int
    ceiling: int
    output_reserve: int
    window: int
    ranker: str
    parts: dict[str, Tokens]
    decisions: list[Decision]
    sources: list[SourceReport]
    warnings: list[str]
    shadow: bool = False  # if so, the original request was sent, and the figures say what would have been
    usd_before: float | None = None  # the input at its uncached price; None for a model without one
    usd_after: float | None = None
    helper_tokens: int = 0
    helper_usd: float = 0.0
    billed: Usage | None = None  # what the provider reported, once the call is over
    billed_usd: float | None = None
    kind: str = ""  # of the question
    expected_kept: float | None = None  # of the facts that it needs from the retrieved material, if there is any
    expansions: list[Expansion] = field(default_factory=list)
    degraded_to: float | None = None  # the `keep` that was used, if a spend limit is so near that it was lowered
    id: str = ""  # of the call in the log
    net_usd_saved: float | None = None  # once the call is over, with the cache and its further requests counted

    @property
    def usd_saved(self) -> float | None:
        """At uncached prices, less the cost of the helper and of expansions."""
        if self.usd_before is None or self.usd_after is None:
            return None
        return self.usd_before - self.usd_after - self.helper_usd - sum(e.usd or 0 for e in self.expansions)

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "usd_saved": self.usd_saved}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def __str__(self) -> str:
        saved = 1 - self.tokens_after / max(1, self.tokens_before)
        kept = "" if self.expected_kept is None else f"; about {self.expected_kept:.0%} of the needed facts kept"
        lines = [
            f"{self.tokens_before:,} -> {self.tokens_after:,} tokens, {saved:.0%} saved"
            + (" (shadow mode: the original is sent)" if self.shadow else ""),
            f"question: {self.kind}{kept}",
            f"window {self.window:,}; ceiling {self.ceiling:,}; ranker {self.ranker}",
        ]
        lines += self._money()
        lines += [_row(name, part) for name, part in self.parts.items() if part.tokens_before or part.tokens_after]
        for decision in self.decisions:
            span = f"{decision.first}" + (f"-{decision.last}" if decision.last != decision.first else "")
            lines.append(f"{_row(f'message {span}', decision)}  {decision.action}: {decision.reason}")
            lines += [
                f"{_row(f'  [{source.number}]', source)}  {source.reason}: {_printable(source.url or source.title)}"
                for source in self.sources
                if decision.first <= source.message <= decision.last and decision.tokens_before
            ]
        lines += map(_expansion, self.expansions)
        return "\n".join(lines + [f"warning: {_printable(warning, 500)}" for warning in self.warnings])

    def _money(self) -> list[str]:
        lines = []
        if self.usd_saved is not None:
            helper = f"; the helper took {self.helper_tokens:,} tokens, ${self.helper_usd:.4f}" * bool(
                self.helper_tokens
            )
            lines.append(f"input, uncached: ${self.usd_before:.4f} -> ${self.usd_after:.4f}{helper}")
        if billed := self.billed:
            price = "" if self.billed_usd is None else f", ${self.billed_usd:.4f}"
            lines.append(
                f"billed: {billed.input_tokens:,} in ({billed.cache_read_tokens:,} cached), "
                f"{billed.output_tokens:,} out{price}"
            )
        if self.id:
            lines.append(
                f"call {self.id}" + ("" if self.net_usd_saved is None else f" saved ${self.net_usd_saved:.4f} net")
            )
        return lines


def _expansion(expansion: Expansion) -> str:
    asked = "; ".join(", ".join(f"{key}: {value}" for key, value in one.items()) for one in expansion.asked)
    found = "the last resort" if expansion.is_last_resort else f"{expansion.tokens_found:,} tokens found"
    price = "" if expansion.usd is None else f", ${expansion.usd:.4f}"
    return f"expand({_printable(asked)}): {found}; sent again in {expansion.tokens:,} tokens{price}"


def _row(name: str, figures: Tokens | Decision | SourceReport) -> str:
    return f"  {name:<16}{figures.tokens_before:>8,} ->{figures.tokens_after:>7,}"


def _printable(text: str, most: int = 80) -> str:
    """A page's title must not be able to start a line of its own in a log, or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:most])
