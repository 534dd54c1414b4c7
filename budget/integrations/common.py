"""What the integrations share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from ..compressing import Excerpt, compress
from ..errors import BudgetError
from ..settings import Budget, Limits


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


def excerpts(question: str, documents: Sequence[tuple[str, Mapping[str, Any]]], budget: Budget) -> dict[int, Excerpt]:
    """By the place of each text, with its metadata, that has kept something."""
    places = [place for place, (text, _) in enumerate(documents) if text.strip()]
    given = [{"text": documents[place][0], "metadata": documents[place][1]} for place in places]
    return {places[excerpt.index]: excerpt for excerpt in compress(question, given, budget).documents}
