"""How many tokens a question deserves. The ceiling is a limit; the window is a target at or under it."""

from dataclasses import dataclass

from ctxbudget.compressors.question import Complexity

from .settings import WindowSettings

SMALL = 250  # tokens; compressing a clean reply of this size would save next to nothing
_SIMPLE_WINDOW = 1800
GROWTH = 0.25  # for each point of complexity
_FULL_VOLUME = 16_000
PRICE = 8e-6  # the share of the expected evidence that a token must bring


@dataclass(frozen=True)
class Window:
    tokens: int  # for one search, or for the earlier turns that a question brings back
    largest: int  # the most that any volume would have given
    price: float


def size(complexity: Complexity, volume: int, ceiling: int, settings: WindowSettings) -> Window:
    """`volume` is the tokens of results or of history on offer."""
    if settings.tokens:
        return Window(settings.tokens, settings.tokens, 0.0)
    if complexity.whole_text:
        return Window(ceiling, ceiling, 0.0)
    demand = (1 + GROWTH * complexity.score) * settings.scale
    largest = _SIMPLE_WINDOW * demand
    share = 0.7 + 0.3 * min(1.0, volume / _FULL_VOLUME) ** 0.5
    return Window(int(largest * share), int(largest), PRICE / demand**2)
