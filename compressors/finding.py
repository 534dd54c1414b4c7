"""Find text among the blocks that were not sent: by subject, or by reading on in one source."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from .blocks import Block, Kind, with_needs
from .documents import Document
from .pieces import Piece
from .question import Question
from .ranking import Ranking, Scorer, coarse
from .ranking.corpus import Corpus, analyse
from .ranking.matching import match_terms
from .ranking.terms import Terms, encode
from .ranking.vectors import Floats
from .rendering import excerpt
from .selection import Allowance, Count, select
from .sentences import MAX_CHARS, pieces

_PRICE = 6e-5  # per token. It is low, since the model has said that the first excerpts did not do
_BY_WORDS, _SHARPNESS = 0.3, 12  # the share of the probability that goes by the words alone, and how it falls off
_ALL_WORDS = 0.95
_BY_MATCH = 10  # a group whose best match is 0.1 worse gets 1/e of the probability
_PASSAGE_BEFORE, _PASSAGE_AFTER = 2, 8  # blocks
_MOST_CHECKED = 600
_SPEAKERS = ("user", "assistant", "summary")


class Found(NamedTuple):
    pieces: list[Piece]  # each with what was found of it as `sent`
    goes_on: bool  # the text that was being read did not all fit


class _Stretch(NamedTuple):
    piece: int
    start: int
    end: int


@dataclass
class Finder:
    """Fills one reply. The spans of `pieces` say what the model has already."""

    pieces: Sequence[Piece]
    scorer: Scorer
    count: Count
    tokens: int
    label_tokens: Callable[[Piece], int]
    _taken: dict[int, dict[tuple[int, int], Block]] = field(default_factory=dict)
    _covered: dict[int, list[int]] = field(default_factory=dict)
    _goes_on: bool = False

    def read_on(self) -> Found:
        """All that is left of the pieces, in order, as far as there is room."""
        for i, piece in enumerate(self.pieces):
            self._read(_Stretch(i, 0, len(piece.document.text)))
        return self._found()

    def search(self, about: str, in_sight: str, is_one_source: bool) -> Found:
        """What bears on `about`. Words of a title, a heading or an excerpt also bring the text that follows it."""
        order = sorted(range(len(self.pieces)), key=lambda i: self.pieces[i].owner in _SPEAKERS)
        self.pieces = [self.pieces[i] for i in order]
        ranking, of_blocks, of_titles = self._ranked(about)
        is_new = np.array([self._is_new(i, block) for i, blocks in enumerate(ranking.blocks) for block in blocks], bool)
        if not is_new.any() or (ranking.looks_irrelevant and not of_blocks[is_new].any()):
            return self._found()
        by_words = np.exp(_SHARPNESS * of_blocks) * is_new * (of_blocks > 0)
        value = (1 - _BY_WORDS) * _shares(ranking.value * is_new) + _BY_WORDS * _shares(by_words)
        for row in np.argsort(-value, kind="stable")[:_MOST_CHECKED].tolist():  # another source may have said the same
            text = ranking.text(int(ranking.document[row]), int(ranking.position[row]))
            is_new[row] &= len(text) < 20 or text not in in_sight
        stretch = self._pointed_to(ranking, of_blocks, of_titles, is_new, is_one_source)
        self._take_best(replace(ranking, value=value).only(is_new & (value > 0)), self.tokens // (2 if stretch else 1))
        if stretch:
            self._read(stretch)
        elif not self._taken and is_new[best := int(value.argmax())]:  # one block that is larger than the reply
            i = int(ranking.document[best])
            self._read(_Stretch(i, *ranking.blocks[i][int(ranking.position[best])][:2]))
        return self._found()

    def _ranked(self, about: str) -> tuple[Ranking, Floats, Floats]:
        """Also the share of the words of `about` that each block has, and that each title has."""
        question, rankings, documents = Question(about), list[Ranking](), list[Document]()
        for is_dialogue in (False, True):
            group = [piece.document for piece in self.pieces if (piece.owner in _SPEAKERS) == is_dialogue]
            rankings.append(self.scorer.rank(question, group, is_dialogue))
            documents += coarse.narrowed(question, group)
        best = np.array([ranking.match.max(initial=0) for ranking in rankings])
        ranking = Ranking.joined(rankings, np.exp(_BY_MATCH * (best - best.max())).tolist())
        corpus = Corpus(documents)
        match, _ = match_terms(corpus, Terms(encode([about])), extras=False)
        held = match.strength @ match.weights[:, 0]
        return ranking, held[corpus.sentence_rows], held[corpus.title_rows]

    def _pointed_to(
        self, ranking: Ranking, of_blocks: Floats, of_titles: Floats, is_new: np.ndarray, is_one_source: bool
    ) -> _Stretch | None:
        """The section under a heading with all the words, the page with such a title, or the passage at an excerpt."""
        places = [(int(ranking.document[row]), int(ranking.position[row]), row) for row in _with_all_words(of_blocks)]
        for i, position, _ in places:
            if (blocks := ranking.blocks[i])[position].kind is Kind.HEADING:
                return _Stretch(i, blocks[position].start, blocks[_end_of_section(blocks, position)].end)
        for i in _with_all_words(of_titles) if not places else ():
            return _Stretch(i, 0, len(self.pieces[i].document.text))
        rows = [row for *_, row in places if not is_new[row]]
        if is_one_source and of_blocks.any():
            rows.append(int((of_blocks + 0.1 * ranking.value).argmax()))
        for row in rows:
            blocks, position = ranking.blocks[i := int(ranking.document[row])], int(ranking.position[row])
            around = blocks[max(0, position - _PASSAGE_BEFORE) : position + 1 + _PASSAGE_AFTER]
            return _Stretch(i, around[0].start, around[-1].end)
        return None

    def _take_best(self, ranking: Ranking, tokens: int) -> None:
        selection = select(ranking, Allowance(tokens, _PRICE), self.count, lambda i: self.label_tokens(self.pieces[i]))
        self.tokens -= selection.tokens
        for i, positions in selection.chosen().items():
            blocks = ranking.blocks[i]
            # Of what was sent before, only headings and the headers of tables come again, as labels.
            labels = (Kind.HEADING, Kind.ROW, Kind.FENCE)
            needed = (blocks[p] for p in positions if blocks[p].kind in labels or self._is_new(i, blocks[p]))
            self._taken.setdefault(i, {}).update({block[:2]: block for block in needed})

    def _read(self, stretch: _Stretch) -> None:
        i, text = stretch.piece, self.pieces[stretch.piece].document.text
        for group in self._in_order(stretch) if not self._goes_on else ():
            taken = self._taken.get(i, {})
            new = {block[:2]: block for block in group if block[:2] not in taken}
            tokens = sum(self.count(text[start:end]) + 1 for start, end in new)
            if (tokens := tokens + (0 if taken else self.label_tokens(self.pieces[i]))) > self.tokens:
                self._goes_on = True
                return
            self.tokens -= tokens
            self._taken[i] = taken
            taken |= new

    def _in_order(self, stretch: _Stretch) -> Iterator[list[Block]]:
        """Each block that is new, a row with its table's header, and a very long block in parts."""
        document = self.pieces[stretch.piece].document
        for position, block in enumerate(blocks := analyse(document).blocks):
            if stretch.start <= block.start < stretch.end:
                is_long = block.end - block.start > MAX_CHARS and self.count(document.text[slice(*block[:2])]) > 300
                needs = with_needs(blocks, position)[1:] if block.kind is Kind.ROW else []
                header = [blocks[need] for need in needs if blocks[need].kind is Kind.ROW and not is_long]
                for start, end in pieces(document.text, block.start, block.end, MAX_CHARS) if is_long else [block[:2]]:
                    if self._is_new(stretch.piece, part := block._replace(start=start, end=end)):
                        yield [*header, part]

    def _is_new(self, i: int, block: Block) -> bool:
        if i not in self._covered:
            self._covered[i] = _edges(self.pieces[i])
        place = bisect_right(edges := self._covered[i], block.start)
        return place % 2 == 0 or edges[place] < block.end

    def _found(self) -> Found:
        found = []
        for i, taken in self._taken.items():
            blocks, piece = sorted(taken.values()), self.pieces[i]
            text = excerpt(piece.document.text, blocks, range(len(blocks)))
            found += [replace(piece, sent=text, spans=tuple(sorted(taken)))] * bool(blocks)
        place = {id(piece.document): number for number, piece in enumerate(self.pieces)}
        return Found(sorted(found, key=lambda piece: place[id(piece.document)]), self._goes_on)


def _edges(piece: Piece) -> list[int]:
    """Where the text that was sent starts and stops, in turn. White space between two spans joins them."""
    edges: list[int] = []
    for start, end in sorted(piece.spans):
        if edges and not piece.document.text[edges[-1] : start].strip():
            edges[-1] = max(edges[-1], end)
        else:
            edges += [start, end]
    return edges


def _shares(values: Floats) -> Floats:
    shares: Floats = values / (values.sum() or 1.0)
    return shares


def _with_all_words(held: Floats) -> list[int]:
    rows: list[int] = np.flatnonzero(held >= _ALL_WORDS)[:_MOST_CHECKED].tolist()
    return rows


def _end_of_section(blocks: Sequence[Block], heading: int) -> int:
    """Its last block, with its subsections."""
    inside, last = {heading}, heading
    while last + 1 < len(blocks) and blocks[last + 1].heading in inside:
        inside.add(last := last + 1)
    return last
