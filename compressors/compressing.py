"""The core: from a question and retrieved material to the least text that still answers it.

1. `reading` has found the documents, and blocked and masked them. Here their repeats go.
2. `blocks` splits each, and says what each block cannot stand without.
3. `ranking` gives each block a value.
4. `selection` chooses blocks for the room, and `rendering` writes them.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

from . import rendering
from .blocks import with_needs
from .documents import ANSWER, Document, Material
from .framing import Framer, Ranked
from .gaps import pictures_left_out
from .pieces import Piece
from .question import Question
from .ranking import Ranking, Scorer
from .ranking.doubt import Doubt, doubt_of
from .ranking.spreading import spread_evenly
from .reading.screening import DUPLICATE, mark_duplicates
from .selection import Allowance, Count, Selection, select
from .sentences import GAP

Summarise = Callable[[str, Sequence[tuple[str, int]]], Sequence[str | None]]
Shown = frozenset[tuple[str, str]]  # the page and the text of each block that the model has already been shown

PAST_THE_CAP = "not in the top"
SUMMARY_INPUT_TOKENS = 1200
_MAX_SUMMARY_TOKENS = 200
_USUAL_KEEP = 0.95
_PAGES = ("page", "html")
_TOKENS_WHEN_IRRELEVANT = 200
_NOTHING_RELEVANT = "none looks relevant to the question"
_NOTHING_NEW = "all repeat earlier results, or do not look relevant"


@dataclass(frozen=True)
class Window:
    """How much a question gets when there is room."""

    tokens: int  # the most that the price may send
    price: float = 0.0  # the least value per token for which a block goes
    keep: float = 0.0  # more goes, up to all, until this share of the needed facts is expected
    scale: float = 1.0  # multiplies the size that those give
    overlap: float = 1.0  # multiplies the ranker's sureness, where earlier searches may have found the same facts


@dataclass(frozen=True)
class Compressed:
    """What is to stand in the place of one material."""

    text: str
    pieces: list[Piece]  # one for each of its documents
    kept: float  # the share of the needed facts that all the materials are expected to keep
    notice: str = ""  # of a cut in the app's own frame, to stand after the whole text that holds it


@dataclass(frozen=True)
class Compressor:
    scorer: Scorer
    count: Count
    drop_duplicates: bool = True
    max_page_tokens: int | None = None
    hint: str = ""  # tells the model how to get more of the text, if it has a tool for that
    summarise: Summarise | None = None
    _ranked: dict[object, Ranked] = field(default_factory=dict)
    _doubts: dict[object, Doubt] = field(default_factory=dict)

    def compress(
        self, question: Question, materials: Sequence[Material], tokens: int, window: Window, shown: Shown = frozenset()
    ) -> list[Compressed]:
        """Compress the materials to their window, in at most `tokens` altogether.

        Blocks in `shown` are left out, since the model has already seen them.
        """
        ranked, doubt = self.rank(question, materials), self.doubt(question, materials)
        doubt = doubt._replace(sureness=doubt.sureness * window.overlap)
        is_irrelevant = ranked.ranking.looks_irrelevant and not (question.whole_text or _is_chosen(materials))
        framer = Framer(materials, ranked, _NOTHING_RELEVANT * is_irrelevant, self.hint, self.count, tokens)
        room = tokens - framer.bare_tokens
        usual = min(room, window.tokens - framer.bare_tokens)
        # Irrelevant results are cut this hard only in our own frame, where a note tells the model why.
        is_hopeless = is_irrelevant and bool(window.price) and not any(material.in_place for material in materials)
        usual = min(usual, _TOKENS_WHEN_IRRELEVANT) if is_hopeless else usual
        enough = doubt.plenty if window.price and window.keep <= _USUAL_KEEP else math.inf
        selection = self._select(materials, ranked, Allowance(usual, window.price, enough=enough), framer)
        if not is_hopeless and doubt.kept(selection.value) < window.keep and selection.tokens < 0.95 * room:
            selection = self._select(materials, ranked, Allowance(room, enough=doubt.value_for(window.keep)), framer)
        if window.scale != 1:
            selection = self._select(
                materials, ranked, Allowance(min(room, int(window.scale * selection.tokens))), framer
            )
        kept = 1.0 if is_hopeless else doubt.kept(selection.value)
        if shown and self.drop_duplicates and selection.picks:
            selection = _without_shown(selection, shown)
            if not selection.picks:
                framer = Framer(materials, ranked, _NOTHING_NEW, self.hint, self.count, tokens)
        entries = selection.trimmed(_entries, framer.tokens, tokens)
        maps = framer.maps(entries, selection)
        # With a tool to use it, the map is worth the room of the last excerpts.
        if self.hint and (with_maps := framer.tokens(entries, maps)) > tokens:
            entries = selection.trimmed(_entries, framer.tokens, tokens - with_maps + framer.tokens(entries))
            maps = framer.maps(entries, selection)
        summaries = self._summaries(question, ranked.ranking, entries)
        entries |= {i: rendering.summary_entry(ranked.ranking.documents[i], text) for i, text in summaries.items()}
        maps = maps if maps and framer.tokens(entries, maps) <= tokens else {}
        # Each entry's tokens are estimated from its length, since counting them would double the counting time.
        density = (framer.tokens(entries) - framer.bare_tokens) / max(1, sum(map(len, entries.values())))
        sizes = {i: max(1, round(density * len(entry))) for i, entry in entries.items()}
        pieces = self._pieces(materials, ranked, selection, sizes, summaries)
        written = zip(framer.texts(entries, maps), pieces, framer.notices(entries, maps), strict=True)
        return [Compressed(text, of_one, kept, notice) for text, of_one, notice in written]

    def rank(self, question: Question, materials: Sequence[Material]) -> Ranked:
        """Steps 1 to 3. They run once, though a caller may look at the ranking before it decides on the room."""
        key = (question, tuple(materials))
        if key not in self._ranked:
            documents = self.distinct(materials)
            origins = [(i, j) for i, listed in enumerate(documents) for j, d in enumerate(listed) if not d.refused]
            ranking = self.scorer.rank(question, [documents[i][j] for i, j in origins])
            if question.whole_text and len(ranking.value):
                ranking = spread_evenly(ranking, self.count)
            self._ranked[key] = Ranked(documents, origins, ranking)
        return self._ranked[key]

    def distinct(self, materials: Sequence[Material]) -> list[list[Document]]:
        documents = [document for material in materials for document in material.documents]
        documents = mark_duplicates(documents) if self.drop_duplicates else documents
        ends = accumulate((len(material.documents) for material in materials), initial=0)
        return [documents[start:end] for start, end in pairwise(ends)]

    def doubt(self, question: Question, materials: Sequence[Material]) -> Doubt:
        if (key := (question, tuple(materials))) not in self._doubts:
            ranking, are_pages = self.rank(question, materials).ranking, all(m.form in _PAGES for m in materials)
            self._doubts[key] = doubt_of(question, ranking, _is_chosen(materials), are_pages)
        return self._doubts[key]

    def _select(self, materials: Sequence[Material], ranked: Ranked, allowance: Allowance, framer: Framer) -> Selection:
        documents = ranked.ranking.documents
        groups = [-1 if d.number == ANSWER else i for d, (i, _) in zip(documents, ranked.origins, strict=True)]
        caps = [material.max_results or sys.maxsize for material in materials]
        allowance = replace(allowance, groups=groups, max_documents=caps, max_document_tokens=self.max_page_tokens)
        return select(ranked.ranking, allowance, self.count, framer.header_tokens)

    def _summaries(self, question: Question, ranking: Ranking, entries: dict[int, str]) -> dict[int, str]:
        """A model's summaries of the long pages, each no larger than the excerpts whose place it takes."""
        if not self.summarise or question.whole_text:
            return {}
        pages = {}
        for i, entry in entries.items():
            document = ranking.documents[i]
            # The room is rounded down, so that a cached summary can be used again when the room changes a little.
            room = (self.count(entry) - self.count(rendering.summary_entry(document, "")) - 4) // 40 * 40
            if room > 0 and self.count(document.text) > 2 * room:
                best = select(
                    ranking.only(ranking.document == i), Allowance(SUMMARY_INPUT_TOKENS), self.count, lambda _: 0
                )
                if best.picks:
                    pages[i] = best.excerpts()[i], min(room, _MAX_SUMMARY_TOKENS)
        return {
            i: text for i, text in zip(pages, self.summarise(question.gist, [*pages.values()]), strict=True) if text
        }

    def _pieces(
        self,
        materials: Sequence[Material],
        ranked: Ranked,
        selection: Selection,
        sizes: dict[int, int],
        summaries: dict[int, str],
    ) -> list[list[Piece]]:
        ranking, chosen, excerpts = ranked.ranking, selection.chosen(), selection.excerpts()
        pieces = [
            [Piece(0, "tool", d, is_result=True, reason=d.refused) for d in listed] for listed in ranked.documents
        ]
        for i, (material, place) in enumerate(ranked.origins):
            blocks = ranking.blocks[i]
            spans: tuple[tuple[int, int], ...] = ()
            if i in summaries:
                reason, text = "summarised by the helper", summaries[i]
            elif i in chosen:
                reason, text = f"{len(chosen[i])} of {len(blocks)} sentences", excerpts[i]
                spans = tuple(block[:2] for block in rendering.with_labels([blocks[p] for p in chosen[i]]))
                if pictures := pictures_left_out(blocks, chosen[i]):
                    reason += f", without {pictures}"
            elif i in selection.repeats:
                reason, text = DUPLICATE, ""
            elif i in selection.capped:
                reason, text = f"{PAST_THE_CAP} {materials[material].max_results}", ""
            else:
                reason, text = "worth less than the room it needs", ""
            scores = {
                name: round(float(getattr(ranking, name)[i]), 3) for name in ("relevance", "freshness", "quality")
            }
            pieces[material][place] = replace(
                pieces[material][place],
                sent=text,
                spans=spans,
                reason=reason,
                tokens_after=sizes.get(i, 0),
                scores=scores,
            )
        return pieces


def _is_chosen(materials: Sequence[Material]) -> bool:
    """Whether someone picked this very text, as a search engine does not."""
    return all(material.form in _PAGES or material.is_users for material in materials)


def _without_shown(selection: Selection, shown: Shown) -> Selection:
    """Remove the picks that the model has already seen.

    This is done after selecting. Otherwise a repeated search would fill the freed room with its second-best text.
    """
    ranking, picks = selection.ranking, []
    for i, (lead, *_) in selection.picks:
        if (ranking.documents[i].page, ranking.text(i, lead)) not in shown:
            picks.append((i, with_needs(ranking.blocks[i], lead)))
    return replace(selection, picks=picks, repeats=set(selection.values))


def _entries(selection: Selection) -> dict[int, str]:
    ranking, chosen = selection.ranking, selection.chosen()
    entries = {i: rendering.entry(ranking.documents[i], ranking.blocks[i], blocks) for i, blocks in chosen.items()}
    last = max(entries, default=0)
    # In the app's frame, nothing else would show that whole records went.
    has_gone = any(blocks and i not in entries for i, blocks in enumerate(ranking.blocks))
    if has_gone and entries and ranking.documents[last].frame and not any(GAP in entry for entry in entries.values()):
        entries[last] = rendering.entry(ranking.documents[last], ranking.blocks[last], chosen[last], f" {GAP}")
    return entries
