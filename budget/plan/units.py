"""From a turn's messages to units, in which each text has the share that its label gives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading.calls import queries_of
from ctxbudget.compressors.wording.queries import question_for
from ctxbudget.history.choice import Stay
from ctxbudget.history.turns import Message, Round, Text, Turn

from ..kit import Kit
from .searches import Search
from .shares import Pasted, Share, Unit, Words

Queries = tuple[str, ...]

# Searches after the first get only part of the room, so that a few can be appended between two compactions.
_LATER_SEARCH_OF_ROOM, _LEAST_LATER_SEARCH = 0.16, 400


@dataclass
class Units:
    turn: Turn
    system: Sequence[Message]
    room: int  # the tokens that the system prompt and the tools leave
    is_batched: bool
    kit: Kit

    @cached_property
    def searches(self) -> dict[Text, Search]:
        """The search that each text with material belongs to. All the material in the prompts counts as one search."""
        task, room, kit = self.turn.task, self.room, self.kit
        prompts = {text: m for m in (*self.system, *self.turn.opening) for text in m.texts if text.materials}
        searches = dict.fromkeys(prompts, Search([*prompts], task, kit, [*prompts.values()], task, room, 1, True))
        nth = count(2 if prompts else 1)
        for round_, groups in zip(self.turn.rounds, _searches_by_round(self.turn), strict=True):
            if searches and self.is_batched and not task.whole_text:
                room = min(room, max(_LEAST_LATER_SEARCH, int(_LATER_SEARCH_OF_ROOM * self.room)))
            if said := [text.text for message in round_.messages for text in message.texts if text.spoken]:
                task = replace(task, text="\n".join([task.text, *said]))
            for queries, texts in groups:
                question = question_for(task, queries, not searches)
                is_new = round_ is self.turn.rounds[-1]
                search = Search([*texts], question, kit, [*texts.values()], task, room, next(nth), is_new)
                searches |= dict.fromkeys(texts, search)
        return searches

    def current(self) -> list[Unit]:
        """The prompts, and then each round."""
        units = [self._unit([*self.system, *self.turn.opening], None, self.turn.task, pinned=True)]
        for round_ in self.turn.rounds:
            pinned = round_.pinned or any(message.sealed for message in round_.messages)
            units.append(self._unit(round_.messages, Share if _goes_on(round_) else None, self.turn.task, pinned))
        return units

    def earlier(self, stay: Stay, question: Question) -> Unit:
        """The turn as history, with `question` as the one that its words are shortened for."""
        core = Turn(0, self.turn.opening, [*filter(stay.must_keep, self.turn.rounds)])
        parts = [self._unit(r.messages, Words, question, False, stay) for r in stay.rounds if not stay.must_keep(r)]
        return replace(self._unit([*core], Words, question, self.turn.pinned, stay), parts=parts)

    def _unit(
        self,
        messages: list[Message],
        words: type[Share] | None,
        question: Question,
        pinned: bool,
        stay: Stay | None = None,
    ) -> Unit:
        shares: list[Share] = []
        for message, text in ((m, text) for m in messages for text in m.texts if not text.locked):
            if text.materials and (stay is None or stay.searches):
                shares.append(self.searches[text])
            elif kind := Pasted if text.pasted else Share if message.role == "tool" else words:
                shares.append(kind([text], question, self.kit))
        return Unit(messages, list(dict.fromkeys(shares)), pinned)


def _searches_by_round(turn: Turn) -> Iterator[list[tuple[Queries, dict[Text, Message]]]]:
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


def _goes_on(round_: Round) -> bool:
    """Whether the round is an answer that the user asked to continue. If so, it may be cut as tool output is."""
    results = [text for message in round_.results for text in message.texts]
    return bool(results) and not round_.messages[0].calls and all(text.locked for text in results)
