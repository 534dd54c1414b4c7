"""Compress the search results and pages of the current turn, all together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ctxbudget.compressors import blocks
from ctxbudget.compressors.cache import cached_property
from ctxbudget.compressors.exact import OMITTED
from ctxbudget.compressors.masking import masked
from ctxbudget.compressors.packing import Limits, Selection, pack, spread_evenly
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Ranking
from ctxbudget.compressors.replies import Reply
from ctxbudget.compressors.sentences import GAP
from ctxbudget.compressors.sources import ANSWER, Source, drop_duplicates, in_domains
from ctxbudget.history.edits import Count
from ctxbudget.history.turns import Message, Text

from ..helper.tasks import INPUT_TOKENS
from ..report import SourceReport
from ..settings import Budget
from .kit import Kit
from .window import Window, high_mark

SMALL = 250  # tokens; compressing a clean reply of this size would save next to nothing

_NOTHING_RELEVANT = "none looks relevant to the question"
_NOTHING_NEW = "the rest repeat earlier results, and these do not look relevant"
_TOKENS_WHEN_IRRELEVANT = 200
_SUMMARY_MARK = "(summary) "
_MAX_SUMMARY_TOKENS = 200
_LEVELLING = 0.5
_FADE = 0.85  # for each round that has passed since


@dataclass(eq=False)
class Slot:
    """One reply, and where it stands."""

    message: Message
    text: Text
    reply: Reply
    tokens: int
    age: int  # in rounds

    @property
    def original(self) -> str:
        return self.text.text[self.reply.start : self.reply.end]


def slots_in(messages: Sequence[Message], age: int, count: Count) -> list[Slot]:
    return [
        Slot(message, text, reply, text.tokens if whole else count(text.text[reply.start : reply.end]), age)
        for message in messages
        for text in message.texts
        for reply in text.replies
        for whole in [reply.end - reply.start == len(text.text)]
    ]


def _max_results(slot: Slot, budget: Budget) -> int:
    call = slot.text.call
    return (budget.for_tool(call.name).max_results if call and budget.tools else None) or budget.max_results


def reasons_to_leave(
    slots: Sequence[Slot], question: Question, window: Window, budget: Budget, shown: Sequence[Source]
) -> dict[Slot, str]:
    """The replies that need no work."""
    reasons, results = {}, budget.results
    # Anyone can write our format, so it earns no more room than we would give.
    believable = sum(slot.tokens for slot in slots if slot.reply.form == "fitted") <= high_mark(window)
    uncapped = not (results.max_page_tokens or budget.window.tokens)
    seen = [shown]
    for slot in slots:
        reply = slot.reply
        if any(in_domains(source.url, budget.ranking.block_domains) for source in reply.sources):
            continue
        if results.mask_numbers and any(masked(source) != source for source in reply.sources):
            continue
        if reply.form == "fitted":
            if believable and slot.tokens <= window.largest:
                reasons[slot] = "already fitted"
        elif not question.text and not question.queries:
            reasons[slot] = "the request holds no question to rank it against"
        elif question.complexity.whole_text and uncapped and (reply.form == "page" or slot.message.role == "user"):
            reasons[slot] = "the question needs the whole text"
        elif slot.tokens <= SMALL and reply.form != "html" and len(reply.sources) <= _max_results(slot, budget):
            if not results.drop_duplicates or all(drop_duplicates([*seen[-20:], reply.sources])[-1]):
                reasons[slot] = "too short to be worth compressing"
            seen.append(reply.sources)
    return reasons


class Results:
    def __init__(self, slots: Sequence[Slot], question: Question, kit: Kit, shown: Sequence[Source] = ()) -> None:
        self.slots, self._question, self._kit = slots, question, kit
        budget, self._count, self._follows_others = kit.budget, kit.count, bool(shown)
        replies = [
            tuple(map(masked, s.reply.sources)) if budget.results.mask_numbers else s.reply.sources for s in slots
        ]
        distinct = drop_duplicates([shown, *replies])[1:] if budget.results.drop_duplicates else replies
        self._sources: list[Source] = []
        self._origins: list[tuple[int, int]] = []  # of each source that is ranked: its slot, and its place there
        self._refused: dict[tuple[int, int], str] = {}
        for i, sources in enumerate(distinct):
            for j, source in enumerate(sources):
                if source is None:
                    self._refused[i, j] = "a duplicate"
                elif in_domains(source.url, budget.ranking.block_domains):
                    self._refused[i, j] = "its domain is blocked"
                else:
                    self._sources.append(source)
                    self._origins.append((i, j))
        self._slot_of = np.array([slot for slot, _ in self._origins], np.int64)

    @cached_property
    def ranking(self) -> Ranking:
        ranking = self._kit.scorer.rank(self._question, self._sources)
        if self._question.complexity.whole_text:
            spread_evenly(ranking, self._count)
        if len(ranking.value):
            fade = np.array([max(0.3, _FADE**slot.age) for slot in self.slots], np.float32)
            value = ranking.value * fade[self._slot_of[ranking.source]]
            if self._question.complexity.score >= 2:  # no one page is likely to answer every part
                value /= (np.bincount(ranking.source, value)[ranking.source] + 0.01) ** _LEVELLING
            # An answer box is the engine's best guess, and stays if there is any room.
            boxes = np.array([source.number == ANSWER for source in self._sources])[ranking.source]
            ranking.value = np.maximum(value / value.sum(), boxes * 0.3 / (1 + ranking.position) ** 2).astype(
                np.float32
            )
        return ranking

    def share(self, slot: Slot) -> float:
        return float(self.ranking.value[self._slot_of[self.ranking.source] == self.slots.index(slot)].sum())

    def compress(self, sent: Sequence[Slot], tokens: int, price: float) -> tuple[dict[Slot, str], list[SourceReport]]:
        """New text for each of the `sent` replies, in about `tokens` altogether."""
        is_sent = np.array([slot in sent for slot in self.slots], bool)
        ranking = self.ranking.only(is_sent[self._slot_of[self.ranking.source]])
        irrelevant = ranking.looks_irrelevant and not self._question.complexity.whole_text
        repeats = self._follows_others and bool(self._refused)
        remark = (_NOTHING_NEW if repeats else _NOTHING_RELEVANT) if irrelevant else ""
        frame = self._count(blocks.results_block([], 10, remark, self._kit.hint))
        framed = frame * len(sent) <= tokens * (0.4 if len(sent) > 1 else 1)
        room = tokens - (frame if framed else self._count(OMITTED)) * len(sent)
        limits = Limits(
            min(room, _TOKENS_WHEN_IRRELEVANT) if irrelevant and price else room,
            price,
            [
                -1 if source.number == ANSWER else slot
                for source, (slot, _) in zip(self._sources, self._origins, strict=True)
            ],
            [_max_results(slot, self._kit.budget) for slot in self.slots],
            self._kit.budget.results.max_page_tokens,
        )
        extra = 2 if framed else 2 + frame
        selection = pack(ranking, limits, self._count, lambda i: self._count(blocks.header(self._sources[i])) + extra)
        while True:
            entries = {i: blocks.entry(self._sources[i], text) for i, text in selection.excerpts().items()}
            texts = {slot: self._block(slot, entries, remark, framed) for slot in sent}
            excess = sum(map(self._count, texts.values())) - tokens
            if excess <= 0 or not selection.picks:
                break
            del selection.picks[-1 - excess // 60 :]
        if summaries := self._summaries(entries):
            texts = {slot: self._block(slot, entries | summaries, remark, framed) for slot in sent}
        return texts, self._report(selection, entries | summaries, set(summaries))

    def _summaries(self, entries: dict[int, str]) -> dict[int, str]:
        """The helper's summaries of the long pages, each in place of its excerpts and no larger than they were."""
        helper, ranking = self._kit.helper, self.ranking
        if not helper or not helper.does("pages") or self._question.complexity.whole_text:
            return {}
        pages = {}
        for i, entry in entries.items():
            # In steps, so that a page is not summarised again for a slightly different room.
            room = (self._count(entry) - self._count(blocks.entry(self._sources[i], _SUMMARY_MARK)) - 4) // 40 * 40
            if room > 0 and self._count(self._sources[i].text) > 2 * room:
                best = pack(ranking.only(ranking.source == i), Limits(INPUT_TOKENS), self._count, lambda _: 0)
                pages[i] = (best.excerpts()[i], min(room, _MAX_SUMMARY_TOKENS))
        summaries = zip(pages, helper.pages(self._question.gist, list(pages.values())), strict=True)
        return {i: blocks.entry(self._sources[i], _SUMMARY_MARK + text) for i, text in summaries if text}

    def _block(self, slot: Slot, entries: dict[int, str], remark: str, framed: bool) -> str:
        index = self.slots.index(slot)
        own = [entry for i, entry in entries.items() if self._origins[i][0] == index]
        own = [re.sub(rf"{GAP}(?:\s{{1,2}}{GAP})+", GAP, entry) for entry in own]  # old gaps may meet new ones
        if not own and all(self._refused.get((index, j)) == "a duplicate" for j in range(len(slot.reply.sources))):
            remark = "all repeat earlier results"
        return blocks.results_block(own, slot.reply.total, remark, self._kit.hint) if own or framed else OMITTED

    def _report(self, selection: Selection, entries: dict[int, str], summarised: set[int]) -> list[SourceReport]:
        ranking = selection.ranking
        ranked = {origin: i for i, origin in enumerate(self._origins)}
        reports = []
        for index, slot in enumerate(self.slots):
            for place, report in enumerate(untouched_sources(slot, "")):
                i = ranked.get((index, place))
                if i is None:
                    reports.append(replace(report, tokens_after=0, reason=self._refused[index, place]))
                    continue
                if i in summarised:
                    reason = "summarised by the helper"
                elif i in entries:
                    shown = sum(len(positions) for source, positions in selection.picks if source == i)
                    reason = f"{shown} of {len(ranking.spans[i])} sentences"
                elif i in selection.capped:
                    reason = f"not in the top {_max_results(slot, self._kit.budget)}"
                else:
                    reason = "worth less than the room it needs"
                scores = (
                    round(float(score[i]), 3) for score in (ranking.relevance, ranking.freshness, ranking.quality)
                )
                named = dict(zip(("relevance", "freshness", "quality"), scores, strict=True))
                after = self._count(entries[i]) if i in entries else 0
                reports.append(replace(report, tokens_after=after, reason=reason, scores=named))
        return reports


def untouched_sources(slot: Slot, reason: str) -> list[SourceReport]:
    """The reply's tokens are shared out by length, markup included; counting each source would double the work."""
    sources = slot.reply.sources
    sizes = [len(source.text) + len(source.title) + len(source.url) for source in sources]
    shares = [round(slot.tokens * size / max(1, sum(sizes))) for size in sizes]
    return [
        SourceReport(slot.message.index, source.number, source.title, source.url, share, share, reason)
        for source, share in zip(sources, shares, strict=True)
    ]
