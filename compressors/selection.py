"""Step 4, first half: fill a number of tokens with the blocks that are worth the most for their size.

A block is paid for together with what it needs, and the first block of a document together with its header.
"""

import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from .blocks import Block, Kind, with_needs
from .documents import normal_text
from .ranking import Ranking
from .rendering import excerpt, spelled

Count = Callable[[str], int]
T = TypeVar("T")

# These bound a block's tokens, so that a block that is not worth its price can be skipped without counting it.
_MIN_BLOCK_TOKENS, _MOST_CHARS_A_TOKEN = 4, 6
_OFFERED = 2.5  # candidates are gathered until their tokens add up to this many times the room
_OFFERED_ANYWAY = 20
_BARE = 0.3  # a site's menu, or a heading without its text, goes only if it is this likely to be the answer


@dataclass(frozen=True)
class Allowance:
    tokens: int
    price: float = 0.0  # the least value per token for which a block is taken
    groups: Sequence[int] = ()  # for each document, the index of the reply that it came from; -1 is never capped
    max_documents: Sequence[int] = ()  # the most documents that each group may keep
    max_document_tokens: int | None = None
    at_least_one: bool = True  # the best block is taken even if it is below the price
    enough: float = math.inf  # no more is taken once the blocks have this much value


@dataclass
class Selection:
    ranking: Ranking
    picks: list[tuple[int, list[int]]] = field(default_factory=list)  # a document and blocks in it, best first
    tokens: int = 0
    values: dict[int, float] = field(default_factory=dict)  # what each document brings
    capped: set[int] = field(default_factory=set)  # documents that `max_documents` kept out
    repeats: set[int] = field(default_factory=set)  # documents whose chosen blocks may have been shown before

    def chosen(self) -> dict[int, list[int]]:
        """The blocks of each document that has any, all in their order."""
        chosen: dict[int, list[int]] = {}
        for document, positions in self.picks:
            chosen.setdefault(document, []).extend(positions)
        return {document: sorted({p for p in chosen[document] if p >= 0}) for document in sorted(chosen)}

    @property
    def value(self) -> float:
        return sum(self.values.values())

    def excerpts(self) -> dict[int, str]:
        documents, blocks = self.ranking.documents, self.ranking.blocks
        return {i: excerpt(documents[i].text, blocks[i], positions) for i, positions in self.chosen().items()}

    def trimmed(self, write: Callable[["Selection"], T], size: Callable[[T], int], tokens: int) -> T:
        """Write the selection, dropping its last picks until the result fits in `tokens`.

        This is needed because joined text can count more tokens than its parts did.
        """
        while (excess := size(written := write(self)) - tokens) > 0 and self.picks:
            del self.picks[-1 - excess // 60 :]
        return written


class _Offer(NamedTuple):
    """A block, and those that it needs and that are not yet taken."""

    # The position, value and tokens of each. A label has no position, so its offset stands there, below zero.
    members: Sequence[tuple[int, float, int]]
    value: float
    tokens: int
    merit: float
    repeats: float = 0.0  # the value of the blocks that repeat it

    @staticmethod
    def of(members: Sequence[tuple[int, float, int]], repeats: float = 0.0) -> "_Offer":
        value, tokens = 0.0, 0
        for _, member_value, member_tokens in members:
            value, tokens = value + member_value, tokens + member_tokens
        return _Offer(members, value, tokens, value / tokens, repeats)


def select(ranking: Ranking, allowance: Allowance, count: Count, header_tokens: Callable[[int], int]) -> Selection:
    """Where more documents earn a place than `max_documents` allows, those that bring the most value get it."""
    offers = _offers(ranking, allowance, count)
    headers = {document: header_tokens(document) for document in offers}
    selection = _greedy(ranking, allowance, offers, headers)
    capped: set[int] = set()
    while allowance.max_documents and (surplus := _surplus(selection, allowance, offers) - capped):
        capped |= surplus
        selection = _greedy(ranking, allowance, {i: queue for i, queue in offers.items() if i not in capped}, headers)
    selection.capped = capped
    return selection


def _surplus(selection: Selection, allowance: Allowance, offers: dict[int, list[_Offer]]) -> set[int]:
    """In each group that is over the cap, every document but the best."""
    groups, most = allowance.groups, allowance.max_documents
    by_group: dict[int, list[int]] = {}
    for document in sorted(selection.values, key=lambda document: -selection.values[document]):
        by_group.setdefault(groups[document], []).append(document)
    best = {group: ranked[: most[group]] for group, ranked in by_group.items() if group >= 0 and ranked[most[group] :]}
    return {document for document in offers if document not in best.get(groups[document], [document])}


def _greedy(
    ranking: Ranking, allowance: Allowance, offers: dict[int, list[_Offer]], headers: dict[int, int]
) -> Selection:
    """Take blocks in order of value per token.

    The first block of a document also pays for its header. So a document that is not yet in the selection is judged by
    its best few blocks together, which can share that cost.
    """
    selection = Selection(ranking)
    offers = {document: list(queue) for document, queue in offers.items()}
    spent: dict[int, int] = {}
    needed = {(i, member[0]) for i, queue in offers.items() for offer in queue for member in offer.members[1:]}

    def room(document: int) -> int:
        left = allowance.tokens - selection.tokens - (0 if document in spent else headers[document])
        most = allowance.max_document_tokens
        return left if most is None else min(left, most - spent.get(document, 0))

    def merit(document: int) -> float:
        queue, left = offers[document], room(document)
        while queue and queue[-1].tokens > left:
            queue.pop()
        if document in spent or not queue:
            return queue[-1].merit if queue else -1.0
        best, value, tokens, counted = 0.0, 0.0, 0, set()
        for offer in reversed(queue[-12:]):
            if tokens + offer.tokens <= left:
                for position, member_value, member_tokens in offer.members:
                    if position not in counted:
                        counted.add(position)
                        value, tokens = value + member_value, tokens + member_tokens
                best = max(best, value / (tokens + headers[document]))
        return best

    heap = [(-merit(document), document) for document in offers]
    heapq.heapify(heap)
    value = 0.0
    while heap and value < allowance.enough:
        _, document = heapq.heappop(heap)
        current = merit(document)  # it may have fallen since it was queued
        if current < 0 or (current < allowance.price and (selection.picks or not allowance.at_least_one)):
            continue
        if heap and current < -heap[0][0]:
            heapq.heappush(heap, (-current, document))
            continue
        offer = offers[document].pop()
        positions = [member[0] for member in offer.members]
        selection.tokens += offer.tokens + (0 if document in spent else headers[document])
        spent[document] = spent.get(document, 0) + offer.tokens
        selection.values[document] = selection.values.get(document, 0) + offer.value + offer.repeats
        selection.picks.append((document, positions))
        value += offer.value + offer.repeats
        if any((document, position) in needed for position in positions):
            offers[document] = _without(offers[document], set(positions))
        heapq.heappush(heap, (-merit(document), document))
    return selection


def _without(queue: list[_Offer], taken: set[int]) -> list[_Offer]:
    """The offers once these blocks are paid for."""
    rest = []
    for offer in queue:
        if len(offer.members) > 1 and offer.members[0][0] not in taken:
            rest.append(_Offer.of([member for member in offer.members if member[0] not in taken], offer.repeats))
        elif offer.members[0][0] not in taken:
            rest.append(offer)
    return sorted(rest, key=lambda offer: offer.merit)


def _heads_text(blocks: Sequence[Block], position: int) -> bool:
    return blocks[position].kind is Kind.HEADING and position + 1 < len(blocks)


def _offers(ranking: Ranking, allowance: Allowance, count: Count) -> dict[int, list[_Offer]]:
    """The candidates of each document, the best last. To save time, blocks with no chance are never counted."""
    offers: dict[int, list[_Offer]] = {}
    offered = 0
    sizes: dict[tuple[int, int], int] = {}
    firsts: dict[str, tuple[int, int]] = {}
    order = np.argsort(-ranking.value, kind="stable")
    values = ranking.value[order].cumsum(dtype=np.float64)
    most = values.searchsorted(values[-1] - (values[-1] - allowance.enough) / _OFFERED) if len(order) else 0
    for row in order[: most + _OFFERED_ANYWAY].tolist():
        i, lead, value = ranking.document.item(row), ranking.position.item(row), ranking.value.item(row)
        if offers and (value < allowance.price * _MIN_BLOCK_TOKENS or offered > _OFFERED * allowance.tokens + 300):
            break
        block = (blocks := ranking.blocks[i])[lead]
        is_dear = value * _MOST_CHARS_A_TOKEN < allowance.price * (block.end - block.start)
        is_bare = block.kind is Kind.NAVIGATION or (allowance.price and _heads_text(blocks, lead))
        if offers and (is_dear or (is_bare and value < _BARE)):
            continue
        if row not in ranking.offers:
            ranking.offers[row] = _offer(ranking, i, lead, value, sizes, count)
        offer, key = ranking.offers[row]
        tokens = offer.members[0][2]
        if key and (first := firsts.setdefault(key, (i, len(offers.get(i, ()))))) != (i, len(offers.get(i, ()))):
            said = offers[first[0]][first[1]]  # it says all that its repeat would, and so has that value too
            offers[first[0]][first[1]] = said._replace(repeats=said.repeats + value)
            continue
        offered += tokens if offer.tokens <= allowance.tokens else 1
        offers.setdefault(i, []).append(offer)
    return {i: sorted(queue, key=lambda offer: -offer.merit)[::-1] for i, queue in offers.items()}


def _offer(
    ranking: Ranking, i: int, lead: int, value: float, sizes: dict[tuple[int, int], int], count: Count
) -> tuple[_Offer, str]:
    """With what it has in common with its repeats."""
    blocks, document, members = ranking.blocks[i], ranking.documents[i], []
    block, text = blocks[lead], document.text
    for position in with_needs(blocks, lead):
        if (i, position) not in sizes:
            sizes[i, position] = count(spelled(document, ranking.text(i, position))) + 1
        members.append((position, value if position == lead else ranking.value_at(i, position), sizes[i, position]))
    # Short blocks and table rows are never taken for repeats.
    key = normal_text(text[block.start : block.end]) if members[0][2] > 10 and block.kind is not Kind.ROW else ""
    for start, end in block.labels:
        members.append((-1 - start, 0.0, count(spelled(document, text[start:end])) + 2))
    if key:  # the same words from another source or speaker, or under another heading, are another fact
        above = [blocks[block.heading][:2]] * (block.heading >= 0)
        key += "".join((document.page, *(text[start:end] for start, end in (*above, *block.labels))))
    return _Offer.of(members), key
