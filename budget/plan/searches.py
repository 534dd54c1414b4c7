"""One search or page: the question that it is judged by, and the excerpts that it earns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import NamedTuple

from ctxbudget.compressors.cache import Cache, fingerprint
from ctxbudget.compressors.compressing import Compressed, Shown, Window
from ctxbudget.compressors.documents import Material
from ctxbudget.compressors.pieces import Piece, left_whole, placed
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading.calls import queries_of
from ctxbudget.compressors.sentences import GAP
from ctxbudget.compressors.wording.queries import question_for
from ctxbudget.history.turns import Message, Text, Turn

from .. import window
from ..kit import Kit
from .space import Space

Queries = tuple[str, ...]

_GAP = re.compile(rf"{GAP}(?<!\S{GAP})(?!\S)")  # the mark comes first, since a literal is searched for fastest
_SMALL_PROMPT = 1500  # tokens
_TOKENS_A_GAP = 1000  # a page's own gap marks are seldom this close
# Searches after the first get only part of the room, so that a few can be appended between two compactions.
_LATER_SEARCH_OF_ROOM, _LEAST_LATER_SEARCH = 0.16, 400


class Found(NamedTuple):
    material: Material
    message: int
    tokens: int


@dataclass(frozen=True, eq=False)
class Search:
    texts: list[Text]
    messages: list[Message]  # the message that holds each of `texts`
    found: list[Found]
    turn: int
    nth: int  # its number among the searches of its turn, from 1
    question: Question
    task: Question
    ceiling: int
    window: Window
    is_new: bool  # no earlier call held it

    @property
    def materials(self) -> list[Material]:
        return [found.material for found in self.found]

    @property
    def volume(self) -> int:
        return sum(found.tokens for found in self.found)

    @property
    def room(self) -> int:
        return min(self.volume + 30 * len(self.found), self.ceiling)


@dataclass(frozen=True)
class Excerpts:
    """What stands in the place of a search's texts."""

    texts: list[str]
    pieces: list[Piece]
    reason_to_leave: str = ""
    match: float = 1.0
    kept: float = 1.0  # the share of the needed facts
    ranker: str = ""
    warnings: tuple[str, ...] = ()  # kept here so that cached excerpts still report them


_known: Cache[tuple[Excerpts, object]] = Cache(megabytes=96)


def searches_in(turn: Turn, system: Sequence[Message], space: Space) -> dict[Text, Search]:
    """The search that each text with material belongs to. All the material in the prompts counts as one search."""
    task, ceiling, kit = turn.task, space.room, space.kit
    searches: list[Search] = []

    def add(texts: dict[Text, Message], question: Question, is_new: bool) -> None:
        found = [one for text, message in texts.items() for one in _found(text, message, kit)]
        size = window.size(question, ceiling, kit.budget, nth := len(searches) + 1)
        size = replace(size, tokens=max(size.tokens, 60 * len(found)))
        searches.append(
            Search([*texts], [*texts.values()], found, turn.number, nth, question, task, ceiling, size, is_new)
        )

    if prompts := {text: message for message in (*system, *turn.opening) for text in message.texts if text.materials}:
        add(prompts, task, True)
    for round_, groups in zip(turn.rounds, _by_round(turn), strict=True):
        if searches and space.keeps_prefix and not task.whole_text:
            ceiling = min(ceiling, max(_LEAST_LATER_SEARCH, int(_LATER_SEARCH_OF_ROOM * space.room)))
        if said := [text.text for message in round_.messages for text in message.texts if text.spoken]:
            task = replace(task, text="\n".join([task.text, *said]))
        for queries, texts in groups:
            add(texts, question_for(task, queries, not searches), round_ is turn.rounds[-1])
    return {text: search for search in searches for text in search.texts}


def _found(text: Text, message: Message, kit: Kit) -> Iterator[Found]:
    of_tool = kit.budget.for_tool(text.call.name).max_results if text.call and kit.budget.tools else None
    for material in text.materials:
        is_whole = material.end - material.start == len(text.text)
        tokens = text.tokens if is_whole else kit.count(text.text[material.start : material.end])
        most = of_tool or kit.budget.max_results
        yield Found(replace(material, max_results=most, is_users=message.role == "user"), message.index, tokens)


def _by_round(turn: Turn) -> Iterator[list[tuple[Queries, dict[Text, Message]]]]:
    """For each round, its searches: the queries of each, and its texts with their messages.

    A fetched page takes the query of the search that found it. Pages with no query at all share one search.
    """
    found_by: dict[str, Queries] = {}
    queries: Queries = ()
    for round_ in turn.rounds:
        groups: dict[Text | None, tuple[Queries, dict[Text, Message]]] = {}
        for message, text in ((m, text) for m in round_.messages for text in m.texts if text.materials):
            pages = [document.page for material in text.materials for document in material.documents]
            queries = queries_of(text.call) or next((found_by[page] for page in pages if page in found_by), queries)
            found_by |= dict.fromkeys(pages, queries)
            groups.setdefault(text if queries else None, (queries, {}))[1][text] = message
        yield list(groups.values())


def reason_to_leave(search: Search, kit: Kit) -> str:
    """Why it needs no work, or "" if it does."""
    materials, volume, budget = search.materials, search.volume, kit.budget
    is_few = all(sum(not d.stays and d.text != GAP for d in m.documents) <= (m.max_results or inf) for m in materials)
    is_read_whole = search.messages[-1].role == "user" or all(material.form == "page" for material in materials)
    if all(material.form == "fitted" for material in materials):
        return "already fitted" if volume <= search.window.tokens or _may_be_ours(search, volume, kit) else ""
    if not search.question.text and not search.question.queries:
        return "the request holds no question to rank it against"
    if search.task.whole_text and is_read_whole and not (budget.results.max_page_tokens or budget.window.tokens):
        return "the question needs the whole text"
    tails = sum(kit.count(material.tail) for material in materials)  # no cut shortens these
    if is_few and _may_be_ours(search, volume - tails, kit):
        return "no larger than its window"
    # The agent chose to open this page, so it may want more of it than its query says.
    is_followed = search.nth > 1 and materials[0].form == "page"
    if is_followed and volume <= min(search.room, search.window.tokens) and not budget.results.max_page_tokens:
        return "no larger than its window"
    is_small = is_few and volume <= window.SMALL and all(material.form != "html" for material in materials)
    is_clean = is_small and not any(d.refused for documents in kit.compressor.distinct(materials) for d in documents)
    if is_clean:
        return "too short to be worth compressing"
    may_stay = is_few and search.window.keep and all(m.is_users or m.form == "page" for m in materials)
    is_about_it = (
        may_stay and not budget.results.max_page_tokens and kit.compressor.doubt(search.question, materials).is_total
    )
    return "the request may be about all of the text" if is_about_it else ""


def _may_be_ours(search: Search, volume: int, kit: Kit) -> bool:
    """Whether an earlier fit may have produced this text.

    In the app's frame, gap marks are the only trace that we leave. If a single record was left, it is read as a page.
    """
    materials, most = search.materials, kit.budget.results.max_page_tokens
    documents = [document for material in materials for document in material.documents]
    gaps = sum(len(_GAP.findall(document.text)) for document in documents)
    is_capped = most is None or all(kit.count(document.text) <= 1.2 * most + 10 for document in documents)
    is_framed = all(m.in_place or m.form == "fitted" or (m.form == "page" and gaps) for m in materials)
    is_small = volume <= search.window.tokens and (gaps > 0 or search.volume <= _SMALL_PROMPT)
    return is_framed and is_capped and (is_small or bool(search.window.keep and gaps >= volume / _TOKENS_A_GAP))


def earned(search: Search, kit: Kit) -> Excerpts:
    """The excerpts that it gets when nothing competes for room.

    They depend on nothing that came later, so they are the same in every call and the prompt cache still hits.
    """
    if not (reason := reason_to_leave(search, kit)):
        excerpts = excerpts_of(search, search.room, frozenset(), kit, summarises=False)
        # The room is the text's own size, so excerpts that fill it and still fall short gain nothing.
        if excerpts.kept >= search.window.keep - 1e-3 or _is_limited(search, kit):
            return excerpts
        reason = "the question needs about all of it"
    pieces = [
        piece
        for material, message, tokens in search.found
        for piece in placed(left_whole(material, reason), search.turn, message, tokens, is_whole=True)
    ]
    return Excerpts([text.text for text in search.texts], pieces, reason)


def _is_limited(search: Search, kit: Kit) -> bool:
    """Whether the owner has set a size that comes before `keep`."""
    has_cap = kit.budget.results.max_page_tokens or any(material.max_results for material in search.materials)
    return bool(has_cap) or search.window.scale < 1 or search.volume > search.ceiling


def excerpts_of(search: Search, tokens: int, seen: Shown, kit: Kit, summarises: bool) -> Excerpts:
    """The compressor ranks a search once, however often its room changes, and not at all if its excerpts are known."""
    summarises = summarises and bool(kit.compressor.summarise)
    places = tuple(
        (message.index, fingerprint(text.text), text.call, text.materials[0].start)
        for message, text in zip(search.messages, search.texts, strict=True)
    )
    key = (kit.key, search.turn, places, search.question, tokens, search.window, seen, summarises)
    if known := _known.find(key):
        return known[0]
    if kit.helper:
        kit.helper.asker.replaying = not search.is_new
    compressor = kit.compressor if summarises else replace(kit.compressor, summarise=None)
    results = compressor.compress(search.question, search.materials, tokens, search.window, seen)
    if kit.helper:
        kit.helper.asker.replaying = False
    written = iter(results)
    excerpts = Excerpts(
        [_rewritten(text, [next(written) for _ in text.materials]) for text in search.texts],
        [
            piece
            for found, result in zip(search.found, results, strict=True)
            for piece in placed(result.pieces, search.turn, found.message, found.tokens)
        ],
        match=float(compressor.rank(search.question, search.materials).ranking.match.max(initial=0)),
        kept=results[0].kept,
        ranker=kit.scorer.name,
        warnings=(*kit.warnings, *filter(None, (window.past_the_cap(result.pieces) for result in results))),
    )
    # The key holds the budget's repr, which may hold the address of its helper's client. Storing the budget keeps
    # that client alive, so that no other can get the same address and match this key.
    size = 2 * sum(len(text.text) for text in search.texts) + 400 * len(excerpts.pieces)
    return _known.put(key, (excerpts, kit.budget), size)[0]


def _rewritten(text: Text, materials: list[Compressed]) -> str:
    return text.with_materials([material.text for material in materials]) + "".join(m.notice for m in materials)
