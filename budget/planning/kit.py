"""What every step of a plan works with."""

from dataclasses import dataclass

from ctxbudget.compressors.ranking import Scorer, Weights
from ctxbudget.history.edits import Count

from ..helper import Helper
from ..settings import Budget

EXPAND = "expand"  # the name of the tool that gets text back


@dataclass(frozen=True)
class Kit:
    budget: Budget
    scorer: Scorer
    count: Count
    helper: Helper | None = None
    expandable: bool = False  # whether the request offers that tool

    @property
    def hint(self) -> str:
        return f"; the {EXPAND} tool shows more" if self.expandable else ""


def scorer_for(budget: Budget, download: bool = True) -> Scorer:
    ranking = budget.ranking
    weights = Weights(ranking.relevance, ranking.freshness, ranking.quality)
    return Scorer(
        budget.ranker, ranking.vectors, weights, ranking.prefer_domains, download, ranking.model, ranking.time_limit_s
    )
