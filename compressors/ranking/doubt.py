"""How far a ranking can be trusted, and so how much of its value must be sent to keep a share of the facts.

The ranker gives every block some value, and most of that is spent on blocks that no answer needs. So when a share `m`
of the value is left out, about `m ** sureness` of the facts are lost. The figures here were chosen on the suites.
"""

from typing import NamedTuple

import numpy as np

from ..blocks import Kind, is_spoken
from ..question import Question
from .scorer import Ranking

# One fact is often stated twice, and a long text has a long tail of blocks with next to no chance.
_SURENESS, _OF_A_FACT, _OF_EACH_DOUBLING, _SHORT_BYTES = 0.9, 0.55, 0.55, 16_000
_OF_TALK = 0.85  # people speak of a thing in other words than a question does
_BEST, _STANDS_OUT = 20, 50  # where the best block has so many times the value of the 20th, no later one counts
_PLENTY = 40, 56  # blocks that then go at most: for one fact, and for several
_NONE = 0.1  # the part of its sureness that a ranking has when it tells nothing
_MATCH = 0.3, 0.5  # of the best passage of a page, from no better than chance to usual
_WHOLE_TEXT = 0.2, 0.4  # the probability that the task is on all of the text
_EVENNESS = 0.72, 0.82  # of the value over the records; 1 if all have the same
_LEAST_RECORDS, _RECORD_BYTES = 12, 700


class Doubt(NamedTuple):
    total: float  # the value of all that could be sent
    sureness: float
    is_total: bool  # the ranking tells nothing about what is needed
    plenty: float  # past this value, even a low price would only buy text on other subjects

    def kept(self, value: float) -> float:
        """The share of the needed facts that is expected in blocks of this value."""
        missed = 1 - value / self.total if self.total else 0.0
        return 1.0 if missed < 1e-5 else 1 - float(missed**self.sureness)

    def value_for(self, keep: float) -> float:
        return self.total * (1 - float((1 - keep) ** (1 / self.sureness)))


def doubt_of(question: Question, ranking: Ranking, is_chosen: bool, are_pages: bool) -> Doubt:
    """`is_chosen` says that a person or the agent picked this very text, so that a poor match is the ranker's fault."""
    sizes = np.array([len(document.text.encode(errors="ignore")) for document in ranking.documents] or [0])
    sureness = _SURENESS + _OF_A_FACT * question.kinds["fact"]
    # Several pages that were each picked for one task have no long tail: each holds some of what is needed.
    tail = sizes.max() if are_pages else sizes.sum()
    sureness += _OF_EACH_DOUBLING * np.log2(max(1, tail / _SHORT_BYTES))
    is_talk = np.array(list(map(is_spoken, ranking.blocks)))
    sureness *= _OF_TALK if is_talk.any() and sizes[is_talk].sum() > sizes.sum() / 2 else 1
    trusts = [np.interp(question.on_whole_text, _WHOLE_TEXT, (1, _NONE))]
    if is_chosen or not ranking.knows_meaning:
        trusts.append(np.interp(ranking.match.max(initial=0), _MATCH, (_NONE, 1)))
    if len(sizes) >= _LEAST_RECORDS and np.median(sizes) <= _RECORD_BYTES:  # as for a count or a survey
        shares = np.bincount(ranking.document, ranking.value) / (ranking.value.sum() + 1e-9)
        evenness = np.exp(-shares @ np.log(shares + 1e-9)) / len(sizes)
        trusts.append(np.interp(evenness, _EVENNESS, (1, _NONE)))
    best = (ranked := np.sort(ranking.value)[::-1])[:_BEST]
    stands_out = len(best) == _BEST and min(trusts) == 1 and best[0] > _STANDS_OUT * best[-1]
    has_chance = ranking.value >= (best[-1] if stands_out else 0)
    total = ranking.value[has_chance & (ranking.kinds != Kind.NAVIGATION)].sum(dtype=np.float64)
    most = int(np.interp(question.kinds["several facts"], (0, 1), _PLENTY))
    plenty = ranked[:most].sum(dtype=np.float64) if stands_out and len(ranked) > most else np.inf
    return Doubt(float(total), float(sureness * min(trusts)), bool(min(trusts) < 2 * _NONE), float(plenty))
