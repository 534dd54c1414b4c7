"""What a fit kept, cut or left alone, and why."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ctxbudget.history.edits import Decision


@dataclass(frozen=True)
class Part:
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
    scores: dict[str, float] = field(default_factory=dict)  # relevance, freshness and quality, if it was ranked


@dataclass(frozen=True)
class Report:
    model: str
    tokens_before: int
    tokens_after: int
    ceiling: int
    output_reserve: int
    window: int
    complexity: str
    complexity_reasons: tuple[str, ...]
    ranker: str
    parts: dict[str, Part]
    decisions: list[Decision]
    sources: list[SourceReport]
    warnings: list[str]
    shadow: bool = False  # if so, the original request was sent, and the figures say what would have been

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def __str__(self) -> str:
        saved = 1 - self.tokens_after / max(1, self.tokens_before)
        why = f" ({', '.join(self.complexity_reasons)})" if self.complexity_reasons else ""
        lines = [
            f"{self.tokens_before:,} -> {self.tokens_after:,} tokens, {saved:.0%} saved"
            + (" (shadow mode: the original is sent)" if self.shadow else ""),
            f"question: {self.complexity}{why}; window {self.window:,}; ceiling {self.ceiling:,}; ranker {self.ranker}",
        ]
        lines += [_row(name, part) for name, part in self.parts.items() if part.tokens_before or part.tokens_after]
        for decision in self.decisions:
            span = f"{decision.first}" + (f"-{decision.last}" if decision.last != decision.first else "")
            lines.append(f"{_row(f'message {span}', decision)}  {decision.action}: {decision.reason}")
            lines += [
                f"{_row(f'  [{source.number}]', source)}  {source.reason}: {_printable(source.url or source.title)}"
                for source in self.sources
                if decision.first <= source.message <= decision.last and decision.tokens_before
            ]
        return "\n".join(lines + [f"warning: {_printable(warning, 500)}" for warning in self.warnings])


def _row(name: str, figures: Part | Decision | SourceReport) -> str:
    return f"  {name:<16}{figures.tokens_before:>8,} ->{figures.tokens_after:>7,}"


def _printable(text: str, most: int = 80) -> str:
    """A page's title must not be able to start a line of its own in a log, or steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text[:most])
