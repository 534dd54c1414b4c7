"""How many tokens a question deserves. The ceiling is a limit; the window is a target at or under it."""

from dataclasses import dataclass

from ctxbudget.compressors.question import Complexity

from ..settings import WindowSettings

_SIMPLE_WINDOW = 1800
GROWTH = 0.25  # for each point of complexity
_HIGH_MARK = 4  # windows
_FULL_VOLUME = 16_000
PRICE = 8e-6  # the share of the expected evidence that a token must bring


@dataclass(frozen=True)
class Window:
    tokens: int  # for results and history together
    largest: int  # the most that any volume would have given
    price: float
    result_weight: float = 1.0  # how many tokens of history each token of results displaces


def size(complexity: Complexity, volume: int, ceiling: int, settings: WindowSettings) -> Window:
    """`volume` is the tokens of results and history on offer."""
    if settings.tokens:
        return Window(settings.tokens, settings.tokens, 0.0)
    if complexity.whole_text:
        return Window(ceiling, ceiling, 0.0)
    demand = (1 + GROWTH * complexity.score) * settings.scale
    largest = _SIMPLE_WINDOW * demand
    share = 0.7 + 0.3 * min(1.0, volume / _FULL_VOLUME) ** 0.5
    return Window(int(largest * share), int(largest), PRICE / demand**2, 1 + 2 * GROWTH * complexity.score)


def high_mark(window: Window) -> int:
    """The most that the results of one turn may come to, as search after search is appended."""
    return _HIGH_MARK * window.largest
