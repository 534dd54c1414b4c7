"""A confidence interval for the mean of shares, one share for each conversation.

It is Gaffke's: a Bayesian bootstrap with one more conversation, which lost everything for the lower bound and nothing
for the upper. Where every share is 0 or 1, that is the Clopper-Pearson interval. So a few perfect conversations never
give a narrow interval, as they would with the usual formulas.
"""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.95

_TAIL = (1 - LEVEL) / 2  # the chance of falling under a lower bound
_BINS, _DRAWS = 200, 10_000
_MOST_CONVERSATIONS = 1_000_000


def interval(shares: Sequence[float]) -> tuple[float, float]:
    kept = np.asarray(shares, float)
    return _lower(kept, len(kept)), 1 - _lower(1 - kept, len(kept))


def vouched(shares: Sequence[float], conversations: int | None = None) -> float:
    """A share that both all of the traffic and the next batch of as many conversations will reach.

    The next batch is a sample too, so it strays further from this one than the true mean does.
    """
    kept, conversations = np.asarray(shares, float), conversations or len(shares)
    if not len(kept):
        return 0.0
    next_batch = kept.mean() + NormalDist().inv_cdf(_TAIL) * kept.std() * (2 / conversations) ** 0.5
    return min(_lower(kept, conversations), float(next_batch))


def needed(shares: Sequence[float], target: float) -> int | None:
    """How many conversations like these would vouch for `target`, if any number would."""
    few, many = 0, _MOST_CONVERSATIONS
    if vouched(shares, many) < target:
        return None
    while many - few > 1:
        middle = (few + many) // 2
        few, many = (few, middle) if vouched(shares, middle) >= target else (middle, many)
    return many


def _lower(shares: NDArray[np.float64], conversations: int) -> float:
    if not len(shares):
        return 0.0
    bins = np.unique(np.ceil(shares * _BINS), return_inverse=True)[1]
    counts = np.bincount(bins)
    means = np.append(np.bincount(bins, shares) / counts, 0)
    if len(counts) == 1:  # the bound is then known exactly
        return float(means[0] * _TAIL ** (1 / conversations))
    weights = np.random.default_rng(0).dirichlet(np.append(counts * conversations / len(shares), 1), _DRAWS)
    return float(np.quantile(weights @ means, _TAIL))
