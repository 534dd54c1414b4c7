"""Put the excerpts of a search into their frames, with the map of what is left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from . import marks, rendering
from .documents import Document, Material
from .exact import OMITTED
from .gaps import MAP_OF_WINDOW, gap_map
from .ranking import Ranking
from .selection import Count, Selection


@dataclass(frozen=True)
class Ranked:
    documents: list[list[Document]]  # one list for each material, with duplicates marked as refused
    # For each document in `ranking`, the index of its material and its index in that material.
    origins: list[tuple[int, int]]
    ranking: Ranking


class Framer:
    """Puts entries into each material's frame. When room is tight, a reply with no entries becomes a bare `<cut/>`."""

    def __init__(
        self, materials: Sequence[Material], ranked: Ranked, note: str, hint: str, count: Count, tokens: int
    ) -> None:
        self._materials, self._ranked, self._note, self._hint, self._count = materials, ranked, note, hint, count
        self._is_roomy = True
        self._is_roomy = sum(map(count, self.texts({}))) <= tokens * (0.4 if len(materials) > 1 else 0.8)
        self.bare_tokens = sum(map(count, self.texts({})))
        self._replies: dict[int, list[int]] = {}  # the ranked documents of each material
        for i, (material, _) in enumerate(ranked.origins):
            self._replies.setdefault(material, []).append(i)

    def texts(self, entries: dict[int, str], maps: Mapping[int, str] = {}) -> list[str]:
        return [self._text(i, of_one, maps.get(i, "")) for i, of_one in enumerate(self._placed(entries))]

    def notices(self, entries: dict[int, str], maps: Mapping[int, str]) -> list[str]:
        return [
            marks.cut_notice(len(of_one), material.total, self._hint, maps[i])
            if i in maps and material.in_place
            else ""
            for i, (material, of_one) in enumerate(zip(self._materials, self._placed(entries), strict=True))
        ]

    def tokens(self, entries: dict[int, str], maps: Mapping[int, str] = {}) -> int:
        return sum(map(self._count, (*self.texts(entries, maps), *self.notices(entries, maps))))

    def maps(self, entries: dict[int, str], selection: Selection) -> dict[int, str]:
        """By material. The app's own frame gets one only where there is a tool. It may be empty, for a bare notice."""
        ranking, chosen, maps = selection.ranking, selection.chosen(), {}
        tokens = self.tokens(entries) // MAP_OF_WINDOW // max(1, len(self._replies))
        for index, documents in self._replies.items():
            is_cut = any(len(chosen.get(i, ())) < len(ranking.blocks[i]) for i in documents)
            if is_cut and (self._hint or not self._materials[index].in_place):
                maps[index] = gap_map(ranking, documents, chosen, tokens, self._count, names=bool(self._hint))
        return maps

    def _placed(self, entries: dict[int, str]) -> list[dict[int, str]]:
        placed: list[dict[int, str]] = [{} for _ in self._materials]
        for i, entry in entries.items():
            material, place = self._ranked.origins[i]
            placed[material][place] = entry
        return placed

    def header_tokens(self, i: int) -> int:
        document, material = self._ranked.ranking.documents[i], self._materials[self._ranked.origins[i][0]]
        if document.stays and (self._is_roomy or document.frame):
            return 1  # its header is already counted in `bare_tokens`
        has_frame = self._is_roomy or material.in_place
        frame = 0 if has_frame else self._count(rendering.in_our_frame(material, {}, self._note, self._hint))
        return self._count(rendering.entry(document) + (document.frame.gap if document.frame else "")) + frame

    def _text(self, index: int, entries: dict[int, str], gaps: str) -> str:
        material = self._materials[index]
        if material.in_place:
            return rendering.in_app_frame(material, entries)
        if not self._is_roomy:
            return rendering.in_our_frame(material, entries, self._note, self._hint, gaps) if entries else OMITTED
        named = {j: rendering.entry(d) for j, d in enumerate(material.documents) if d.stays and not d.refused}
        return rendering.in_our_frame(material, named | entries, self._note, self._hint, gaps)
