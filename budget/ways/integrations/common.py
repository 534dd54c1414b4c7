"""What the integrations share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ctxbudget.compressing import Excerpt, compress
from ctxbudget.compressors.reading.roles import describe
from ctxbudget.errors import BudgetError
from ctxbudget.kit import screen_of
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


def unmetered(budget: Budget | None, way: str) -> Budget:
    """The budget of a way in that never sees a bill. A setting that it could not hold is refused."""
    if not isinstance(budget, Budget | None):
        raise BudgetError(f"budget must be a ctxbudget.Budget, not {type(budget).__name__}")
    budget = budget or Budget()
    given = [name for name in (*Limits.model_fields, "record") if getattr(budget, name) is not None]
    given += [f"per_user.{name}" for name, value in budget.per_user if value is not None]
    if given:
        raise BudgetError(f"{way} does not see the model's reply, so it cannot hold {given[0]}; use wrap or the proxy")
    return budget


def texts_to_send(question: str, documents: Sequence[tuple[str, Mapping[str, Any]]], budget: Budget) -> dict[int, str]:
    """By the place of each text that is to be sent. With no question, or in shadow mode, they are only screened."""
    if question.strip() and not budget.shadow:
        return {place: excerpt.text for place, excerpt in excerpts(question, documents, budget).items()}
    screen = screen_of(budget)
    urls = (describe([(str(k), v) for k, v in about.items() if isinstance(v, str)])[0].url for _, about in documents)
    return {place: screen.text(documents[place][0]) for place, url in enumerate(urls) if not screen.blocks(url)}


def excerpts(question: str, documents: Sequence[tuple[str, Mapping[str, Any]]], budget: Budget) -> dict[int, Excerpt]:
    """By the place of each text, with its metadata, that has kept something."""
    places = [place for place, (text, _) in enumerate(documents) if text.strip()]
    given = [{"text": documents[place][0], "metadata": documents[place][1]} for place in places]
    return {places[excerpt.index]: excerpt for excerpt in compress(question, given, budget).documents}
