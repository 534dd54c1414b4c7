"""What every step of a plan works with."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.compressing import Compressor
from ctxbudget.compressors.ranking import Scorer, Weights
from ctxbudget.compressors.reading import Screen
from ctxbudget.compressors.selection import Count

from .counting.prices import Tariff
from .settings import Budget

if TYPE_CHECKING:
    from .helper import Helper

EXPAND = "expand"  # the name of the tool that gets text back
EXPANSION_TOKENS = 2000  # the most in one reply of that tool


@dataclass(frozen=True)
class Kit:
    budget: Budget
    scorer: Scorer
    count: Count
    helper: "Helper | None" = None
    expandable: bool = False  # whether the request offers that tool
    counting: Hashable = None  # what `count` depends on

    @staticmethod
    def of(budget: Budget, count: Count, download: bool, expandable: bool = False, counting: Hashable = None) -> "Kit":
        helper = None
        if budget.helper:
            from .helper import Helper
            from .helper.asking import Asker

            helper = Helper(Asker(budget.helper), count)
        return Kit(budget, scorer_for(budget, download), count, helper, expandable, counting)

    def helper_spend(self, main: Tariff) -> tuple[int, float]:
        """Tokens and dollars."""
        return (self.helper.asker.usage.tokens, self.helper.asker.usd(main)) if self.helper else (0, 0.0)

    @property
    def hint(self) -> str:
        return f"; the {EXPAND} tool shows more" if self.expandable else ""

    @property
    def warnings(self) -> list[str]:
        return [*self.scorer.warnings, *(self.helper.asker.warnings if self.helper else ())]

    @cached_property
    def key(self) -> Hashable:
        """Equal for kits that give the same excerpts. A user's own ranker may change its mind."""
        return (self.counting, self.expandable, repr(self.budget)) if isinstance(self.budget.ranker, str) else object()

    @cached_property
    def screen(self) -> Screen:
        return screen_of(self.budget)

    @cached_property
    def compressor(self) -> Compressor:
        results, helper = self.budget.results, self.helper
        summarise = helper.pages if helper and helper.does("pages") else None
        return Compressor(
            self.scorer, self.count, results.drop_duplicates, results.max_page_tokens, self.hint, summarise
        )


def screen_of(budget: Budget) -> Screen:
    return Screen(budget.ranking.block_domains, budget.results.mask_numbers)


def scorer_for(budget: Budget, download: bool = True) -> Scorer:
    ranking = budget.ranking
    weights = Weights(ranking.relevance, ranking.freshness, ranking.quality)
    return Scorer(
        budget.ranker, ranking.vectors, weights, ranking.prefer_domains, download, ranking.model, ranking.time_limit_s
    )
