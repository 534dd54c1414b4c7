"""What the integrations share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ctxbudget import journal
from ctxbudget.compressing import Excerpt, compress
from ctxbudget.compressors.reading.roles import describe
from ctxbudget.errors import BudgetError
from ctxbudget.kit import screen_of
from ctxbudget.report import Report
from ctxbudget.settings import Budget, Limits


class MissingExtra(BudgetError, ImportError):
    pass


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports of a framework."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(f"this needs an extra: pip install 'ctxbudget[{name}]' ({error})") from None


def unmetered(budget: Budget | None, way: str, records: bool = False) -> Budget:
    """The budget of a way in that never sees a bill. A setting that it could not hold is refused."""
    if not isinstance(budget, Budget | None):
        raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
    budget = budget or Budget()
    given = [name for name in (*Limits.model_fields, *["record"] * (not records)) if getattr(budget, name) is not None]
    given += [f"per_user.{name}" for name, value in budget.per_user if value is not None]
    if given:
        raise BudgetError(f"{way} does not see the model's reply, so it cannot hold {given[0]}; use wrap or the proxy")
    return budget


def texts_to_send(
    question: str, documents: Sequence[tuple[str, Mapping[str, Any]]], budget: Budget, way: str
) -> dict[int, str]:
    """By the place of each text that is to be sent. With no question, in shadow mode or when off, all are."""
    if question.strip():
        kept, report = excerpts(question, documents, budget)
        goes_whole = budget.shadow or journal.is_off(budget)
        journal.note_cut(budget, way, replace(report, shadow=goes_whole))
        if not goes_whole:
            return {place: excerpt.text for place, excerpt in kept.items()}
    screen = screen_of(budget)
    urls = (describe([(str(k), v) for k, v in about.items() if isinstance(v, str)])[0].url for _, about in documents)
    return {place: screen.text(documents[place][0]) for place, url in enumerate(urls) if not screen.blocks(url)}


def excerpts(
    question: str, documents: Sequence[tuple[str, Mapping[str, Any]]], budget: Budget
) -> tuple[dict[int, Excerpt], Report]:
    """By the place of each text, with its metadata, that has kept something."""
    places = [place for place, (text, _) in enumerate(documents) if text.strip()]
    given = [{"text": documents[place][0], "metadata": documents[place][1]} for place in places]
    result = compress(question, given, budget)
    return {places[excerpt.index]: excerpt for excerpt in result.documents}, result.report
