"""Fill a number of tokens with the sentences that are worth the most for their size, headers included."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from .ranking import Ranking
from .sentences import excerpt
from .sources import normal_text

_MIN_SENTENCE_TOKENS = 4


@dataclass
class Limits:
    tokens: int
    price: float = 0.0  # the value that a token must bring to be spent
    groups: Sequence[int] = ()  # of each source, the tool call that it came from; -1 is never capped
    max_sources: Sequence[int] = ()  # of each group
    max_source_tokens: int | None = None
    at_least_one: bool = True  # whatever the price


@dataclass
class Selection:
    ranking: Ranking
    picks: list[tuple[int, list[int]]] = field(default_factory=list)  # a source and sentences in it, best first
    tokens: int = 0
    values: dict[int, float] = field(default_factory=dict)  # what each source brings
    capped: set[int] = field(default_factory=set)  # sources that `max_sources` kept out

    def excerpts(self) -> dict[int, str]:
        """What is left of each source that has anything left, in the sources' order."""
        chosen: dict[int, list[int]] = {}
        for source, positions in self.picks:
            chosen.setdefault(source, []).extend(positions)
        ranking = self.ranking
        return {i: excerpt(ranking.sources[i].text, ranking.spans[i], chosen[i]) for i in sorted(chosen)}


@dataclass(slots=True)
class _Offer:
    position: int
    value: float
    tokens: int
    key: str  # equal for sentences that say the same; empty for those too short to mean the same in every place


def pack(
    ranking: Ranking, limits: Limits, count: Callable[[str], int], header_tokens: Callable[[int], int]
) -> Selection:
    """Where more sources earn a place than `max_sources` allows, those that bring the most value get it."""
    offers = _offers(ranking, limits, count)
    headers = {source: header_tokens(source) for source in offers}
    selection = _greedy(ranking, limits, count, offers, headers)
    capped: set[int] = set()
    while limits.max_sources and (surplus := _surplus(selection, limits, capped, offers)):
        capped |= surplus
        selection = _greedy(ranking, limits, count, {s: own for s, own in offers.items() if s not in capped}, headers)
    selection.capped = capped
    return selection


def _surplus(selection: Selection, limits: Limits, capped: set[int], offers: dict[int, list[_Offer]]) -> set[int]:
    """In each group that is over the cap, every source but the best."""
    by_group: dict[int, list[int]] = {}
    for source in sorted(selection.values, key=lambda source: -selection.values[source]):
        by_group.setdefault(limits.groups[source], []).append(source)
    best = {g: own[: limits.max_sources[g]] for g, own in by_group.items() if g >= 0 and own[limits.max_sources[g] :]}
    return {s for s in offers if s not in capped and limits.groups[s] in best and s not in best[limits.groups[s]]}


def _greedy(
    ranking: Ranking,
    limits: Limits,
    count: Callable[[str], int],
    offers: dict[int, list[_Offer]],
    headers: dict[int, int],
) -> Selection:
    """By value per token. A source's header is paid for by the best run of sentences that it would open."""
    selection = Selection(ranking)
    offers = {source: list(queue) for source, queue in offers.items()}
    spent: dict[int, int] = {}
    said: set[str] = set()
    taken: set[tuple[int, int]] = set()

    def room(source: int) -> int:
        left = limits.tokens - selection.tokens - (0 if source in spent else headers[source])
        return left if limits.max_source_tokens is None else min(left, limits.max_source_tokens - spent.get(source, 0))

    def merit(source: int) -> float:
        queue, left = offers[source], room(source)
        while queue and (queue[-1].tokens > left or queue[-1].key in said or (source, queue[-1].position) in taken):
            queue.pop()
        if source in spent or not queue:
            return queue[-1].value / queue[-1].tokens if queue else -1.0
        best, value, tokens = 0.0, 0.0, 0
        for offer in reversed(queue[-12:]):
            if tokens + offer.tokens <= left and offer.key not in said:
                value, tokens = value + offer.value, tokens + offer.tokens
                best = max(best, value / (tokens + headers[source]))
        return best

    heap = [(-merit(source), source) for source in offers]
    heapq.heapify(heap)
    while heap:
        _, source = heapq.heappop(heap)
        current = merit(source)  # it may have fallen since it was queued
        if current < 0 or (current < limits.price and (selection.picks or not limits.at_least_one)):
            continue
        if heap and current < -heap[0][0]:
            heapq.heappush(heap, (-current, source))
            continue
        offer = offers[source].pop()
        positions, tokens = [offer.position], offer.tokens
        spans = ranking.spans[source]
        if (table_head := spans[offer.position].header) >= 0 and (source, table_head) not in taken:
            positions.append(table_head)
            tokens += count(ranking.sources[source].text[spans[table_head].start : spans[table_head].end]) + 2
        if tokens <= room(source):
            if source not in spent:
                selection.tokens += headers[source]
            spent[source] = spent.get(source, 0) + tokens
            selection.tokens += tokens
            selection.values[source] = selection.values.get(source, 0) + offer.value
            selection.picks.append((source, positions))
            taken.update((source, position) for position in positions)
            said.update([offer.key] if offer.key else [])
        heapq.heappush(heap, (-merit(source), source))
    return selection


def _offers(ranking: Ranking, limits: Limits, count: Callable[[str], int]) -> dict[int, list[_Offer]]:
    """For each source its candidates, the best last. Only those with a chance are counted."""
    offers: dict[int, list[_Offer]] = {}
    offered = 0
    for sentence in np.argsort(-ranking.value, kind="stable").tolist():
        value = float(ranking.value[sentence])
        if offers and (value < limits.price * _MIN_SENTENCE_TOKENS or offered > 3 * limits.tokens + 300):
            break
        text = ranking.text(sentence)
        tokens = count(text) + 1
        offered += tokens
        key = normal_text(text) if tokens > 10 and not text.startswith("|") else ""
        offers.setdefault(int(ranking.source[sentence]), []).append(
            _Offer(int(ranking.position[sentence]), value, tokens, key)
        )
    for queue in offers.values():
        queue.reverse()
        queue.sort(key=lambda offer: offer.value / offer.tokens)
    return offers


def spread_evenly(ranking: Ranking, count: Callable[[str], int]) -> None:
    """Revalue sentences so that any budget takes them from all parts of every source, for tasks on the whole text."""
    # Multiples of the golden ratio fall evenly in the unit interval however many are taken.
    turn = (ranking.position * 0.6180339887) % 1
    sizes = np.array([count(ranking.text(i)) + 1 for i in range(len(turn))])
    standing = (ranking.relevance / (ranking.relevance.max(initial=0) + 1e-9))[ranking.source]
    value = sizes * np.exp(-4 * turn) * (0.5 + standing)
    ranking.value = (value / (value.sum() + 1e-9)).astype(np.float32)
