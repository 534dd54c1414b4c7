"""One search or page: the question that it is judged by, and the excerpt that it earns."""

import re
from dataclasses import dataclass, replace

from ctxbudget.compressors.cache import Cache, cached_property, fingerprint
from ctxbudget.compressors.compressing import UNMARKED_TOKENS
from ctxbudget.compressors.documents import Material
from ctxbudget.compressors.exact import OMITTED
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.rendering import emptied
from ctxbudget.compressors.sentences import GAP
from ctxbudget.history.turns import Message, Text

from .. import window
from ..report import SourceReport, source_reports
from .shares import Share

_GAP = re.compile(rf"(?<!\S){GAP}(?!\S)")


@dataclass(frozen=True)
class Excerpt:
    texts: list[str]
    sources: list[SourceReport]
    blocks: frozenset[tuple[str, str]] = frozenset()  # the page and the text of each that it shows
    match: float = 1.0
    kept: float = 1.0  # the share of the needed facts
    ranker: str = ""
    warnings: tuple[str, ...] = ()  # kept here so that a cached excerpt still reports them


_excerpts: Cache[tuple[Excerpt, object]] = Cache(megabytes=48, entries=6000)


@dataclass(eq=False)
class Search(Share):
    kind = "search"
    messages: list[Message]  # the message that holds each of `texts`
    task: Question
    ceiling: int
    nth: int  # its number among the searches of its turn, from 1
    is_new: bool  # no earlier call held it

    @cached_property
    def _placed(self) -> list[tuple[int, Material, int]]:
        """Each material, with the index of its message and its tokens."""
        budget, placed = self.kit.budget, []
        for message, text in zip(self.messages, self.texts, strict=True):
            own = budget.for_tool(text.call.name).max_results if text.call and budget.tools else None
            for material in text.materials:
                is_whole = material.end - material.start == len(text.text)
                tokens = text.tokens if is_whole else self.kit.count(text.text[material.start : material.end])
                placed.append((message.index, replace(material, max_results=own or budget.max_results), tokens))
        return placed

    @cached_property
    def volume(self) -> int:
        return sum(tokens for *_, tokens in self._placed)

    @cached_property
    def window(self) -> window.Window:
        return window.size(self.question, self.ceiling, self.kit.budget, self.nth)

    @cached_property
    def reason_to_leave(self) -> str:
        """Why it needs no work, or "" if it does. Anyone can imitate our format, so that too must fit the window."""
        materials, budget = [material for _, material, _ in self._placed], self.kit.budget
        is_few = all(sum(not d.stays and d.text != GAP for d in m.documents) <= (m.max_results or 0) for m in materials)
        is_read_whole = self.messages[-1].role == "user" or all(material.form == "page" for material in materials)
        if all(material.form == "fitted" for material in materials):
            return "already fitted" if self.volume <= self.window.tokens else ""
        if not self.question.text and not self.question.queries:
            return "the request holds no question to rank it against"
        if self.task.whole_text and is_read_whole and not (budget.results.max_page_tokens or budget.window.tokens):
            return "the question needs the whole text"
        tails = sum(self.kit.count(material.tail) for material in materials if material.tail)  # no cut shortens these
        if is_few and self.volume - tails <= self.window.tokens and self._may_be_ours(materials):
            return "no larger than its window"
        # The agent chose to open this page, so it may want more of it than its query says.
        is_followed = self.nth > 1 and materials[0].form == "page"
        if is_followed and self.volume <= self._room and not budget.results.max_page_tokens:
            return "no larger than its window"
        is_small = is_few and self.volume <= window.SMALL and all(material.form != "html" for material in materials)
        is_clean = is_small and not any(d.refused for own in self.kit.compressor.distinct(materials) for d in own)
        return "too short to be worth compressing" if is_clean else ""

    def _may_be_ours(self, materials: list[Material]) -> bool:
        """Whether an earlier fit may have produced this text.

        In the app's frame, gap marks are the only trace that we leave. If a single record was left, it is read as a
        page.
        """
        most, documents = self.kit.budget.results.max_page_tokens, [d for own in materials for d in own.documents]
        has_gaps = any(_GAP.search(document.text) for document in documents)
        is_capped = most is None or all(self.kit.count(document.text) <= 1.2 * most + 10 for document in documents)
        is_framed = all(m.in_place or m.form == "fitted" or (m.form == "page" and has_gaps) for m in materials)
        return is_framed and is_capped and (has_gaps or self.volume <= UNMARKED_TOKENS)

    def emptied(self, text: Text) -> str:
        is_reply = self.messages[0].role == "tool"
        return OMITTED if is_reply else text.with_materials([emptied(material) for material in text.materials])

    @cached_property
    def earned(self) -> Excerpt:
        """The excerpt that it gets when nothing competes for room.

        It depends on nothing that came later, so it is the same in every call and the prompt cache still hits.
        """
        if reason := self.reason_to_leave:
            sources = [report for placed in self._placed for report in source_reports(*placed, reason=reason)]
            return Excerpt([text.text for text in self.texts], sources)
        return self._compressed(self._room, frozenset(), summarises=False)

    @cached_property
    def by_choice(self) -> list[str]:
        return self.earned.texts

    @property
    def _room(self) -> int:
        # Each material needs room to say how little it shows, and must come out smaller than it was.
        count = len(self._placed)
        return min(max(self.window.tokens, 60 * count), self.volume + 30 * count, self.ceiling)

    def excerpt(self, tokens: int, shown: dict[str, set[str]]) -> Excerpt:
        """The excerpt that fits in `tokens`, without the blocks that `shown` lists for its pages."""
        if self.reason_to_leave and tokens >= self.most:
            return self.earned
        pages = {document.page for _, material, _ in self._placed for document in material.documents} if shown else ()
        seen = frozenset((page, text) for page in pages for text in shown.get(page, ()))
        frame = sum(text.tokens for text in self.texts) - self.volume
        own = self._compressed(self._room if tokens >= self.most else min(self._room, tokens - frame), seen, True)
        if self.size(own.texts) <= tokens:
            return own
        return self.earned if tokens >= self.most else replace(own, texts=self.smallest, blocks=frozenset(), kept=0.0)

    def _compressed(self, tokens: int, seen: frozenset[tuple[str, str]], summarises: bool) -> Excerpt:
        kit, materials = self.kit, [material for _, material, _ in self._placed]
        summarises = summarises and bool(kit.compressor.summarise)
        places = tuple(
            (m.index, fingerprint(t.text), t.call, t.materials[0].start)
            for m, t in zip(self.messages, self.texts, strict=True)
        )
        key = (kit.key, places, self.question, tokens, self.window, seen, summarises)
        if known := _excerpts.find(key):
            return known[0]
        if kit.helper:
            kit.helper.asker.replaying = not self.is_new
        compressor = kit.compressor if summarises else replace(kit.compressor, summarise=None)
        results = compressor.compress(self.question, materials, tokens, self.window.price, seen, self.window.scale)
        written, kept = iter(results), [outcome for result in results for outcome in result.outcomes]
        excerpt = Excerpt(
            [text.with_materials([next(written).text for _ in text.materials]) for text in self.texts],
            [
                r
                for placed, own in zip(self._placed, results, strict=True)
                for r in source_reports(*placed, own.outcomes)
            ],
            frozenset((own.document.page, own.document.text[a:b]) for own in kept for a, b in own.spans),
            float(compressor.rank(self.question, materials).ranking.match.max(initial=0)),
            results[0].kept,
            kit.scorer.name,
            tuple(kit.warnings),
        )
        if kit.helper:
            kit.helper.asker.replaying = False
        # The key holds the budget's repr, which may hold the address of its helper's client. Storing the budget keeps
        # that client alive, so that no other can get the same address and match this key.
        return _excerpts.put(key, (excerpt, kit.budget), 6 * sum(map(len, excerpt.texts)) + 400 * len(kept))[0]
