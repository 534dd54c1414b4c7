"""Score every sentence of some documents against a question."""

from .scorer import RANKERS, Ranker, Ranking, Scorer, Weights

__all__ = ["RANKERS", "Ranker", "Ranking", "Scorer", "Weights"]
