"""`compress`: the core on its own, for a question and documents that are not yet part of a request."""

from dataclasses import dataclass, replace
from typing import Any

from ctxbudget.compressors.compressing import Compressed
from ctxbudget.compressors.documents import ANSWER, Material
from ctxbudget.compressors.pieces import Piece, placed
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading.given import read_given
from ctxbudget.history.edits import Decision

from . import tracing, window
from .counting.limits import NO_CEILING
from .counting.meter import Meter
from .counting.prices import Tariff
from .errors import BudgetError, InvalidRequest
from .kit import Kit
from .report import Report, SourceReport, Tokens
from .settings import Budget
from .wire.fields import MAX_CHARS


@dataclass(frozen=True)
class Excerpt:
    """What is left of one document."""

    index: int  # its place among those given
    title: str
    url: str
    text: str  # with a mark at each gap
    spans: tuple[tuple[int, int], ...]  # the offsets in `full_text` of what was kept; none for a helper's summary
    score: float  # its share of the relevance of all the documents
    full_text: str  # the text as given, or as it was masked, or read out of HTML or a search reply


@dataclass(frozen=True)
class Compression:
    text: str
    documents: list[Excerpt]
    report: Report


def compress(question: str, documents: Any, budget: Budget | None = None) -> Compression:
    """The least text from `documents` that still answers `question`.

    `documents` is a list of strings or of dicts with a title, url and text, or any search engine's reply.
    """
    if not isinstance(budget, Budget | None):
        raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
    return compress_given(question, documents, budget or Budget(), download=True)


def compress_given(question: object, documents: object, budget: Budget, download: bool) -> Compression:
    with tracing.span("compress") as describe:
        describe((result := _compress(question, documents, budget, download)).report)
    return result


def _compress(question: object, documents: object, budget: Budget, download: bool) -> Compression:
    if not isinstance(question, str) or not question.strip():
        found = "empty" if isinstance(question, str) else "missing" if question is None else type(question).__name__
        raise InvalidRequest(f"question must be a string with words in it, but is {found}")
    kit = Kit.of(budget, Meter("", vocabulary=budget.model.tokenizer).text, download)
    try:
        material = kit.screen.material(read_given(documents))
    except ValueError as error:
        raise InvalidRequest(str(error)) from None
    if sum(len(document.text) for document in material.documents) > MAX_CHARS:
        raise InvalidRequest(f"the documents are larger than the limit of {MAX_CHARS:,} characters")
    asked = Question(question)
    before = sum(kit.count(f"{d.title} {d.url}") + kit.count(d.text) for d in material.documents)
    compressed, target = within_window(asked, material, before, kit)
    # An answer box comes after the results, so that their indices are those of the engine's list.
    pieces = sorted(compressed.pieces, key=lambda piece: piece.document.number == ANSWER)
    excerpts = [_excerpt(index, piece) for index, piece in enumerate(pieces) if piece.sent]
    is_starved = not excerpts and any(o.document.text.strip() and not o.document.refused for o in pieces)
    after, (helper_tokens, helper_usd) = kit.count(compressed.text), kit.helper_spend(Tariff("", budget.prices))
    shortfall = (
        window.shortfall(compressed.kept, budget) if after > 0.8 * (budget.max_input_tokens or NO_CEILING) else []
    )
    report = Report(
        model="",
        tokens_before=before,
        tokens_after=after,
        ceiling=budget.max_input_tokens or NO_CEILING,
        output_reserve=0,
        window=min(target, budget.window.tokens or after),
        ranker=kit.scorer.name,
        parts={"results": Tokens(before, after)},
        decisions=[
            Decision(0, 0, "compressed", f"{material.total} documents, ranked against the question", before, after)
        ],
        sources=[*map(SourceReport.of, placed(compressed.pieces, 0, 0, before))],
        warnings=[*kit.warnings, *filter(None, [window.past_the_cap(pieces)])]
        + ([f"none of the text fits in {target} tokens"] if is_starved else shortfall),
        helper_tokens=helper_tokens,
        helper_usd=helper_usd,
        kind=asked.kind,
        expected_kept=round(compressed.kept, 3),
    )
    return Compression(compressed.text, excerpts, report)


def within_window(question: Question, material: Material, volume: int, kit: Kit) -> tuple[Compressed, int]:
    """The material in the window that `fit` would give it, and the ceiling. `volume` is its size in tokens."""
    ceiling = kit.budget.max_input_tokens or NO_CEILING
    target = window.size(question, ceiling, kit.budget)
    target = target if volume > window.SMALL else replace(target, price=0.0)
    (compressed,) = kit.compressor.compress(
        question, [replace(material, max_results=kit.budget.max_results)], ceiling, target
    )
    return compressed if kit.count(compressed.text) <= ceiling else replace(compressed, text=""), ceiling


def _excerpt(index: int, piece: Piece) -> Excerpt:
    document = piece.document
    return Excerpt(
        index, document.title, document.url, piece.sent, piece.spans, piece.scores["relevance"], document.text
    )
