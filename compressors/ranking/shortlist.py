"""The best blocks, each in the light of the others: what they agree on, where they lead, and what is left to say."""

import numpy as np

from .features import Columns, Inputs, relative
from .matching import ASKED, Match
from .terms import Ints
from .vectors import Floats

_SIZE = 128
_LIKELY_SENT = 0.02  # the share from which a block is taken to be sent


def shortlist(inputs: Inputs, shares: Floats) -> tuple[Ints, Floats, Floats | None]:
    """The best blocks in order, and tables of what the second stage sees of each, by words and by meaning."""
    layout, best = inputs.layout, np.argsort(-shares, kind="stable")[:_SIZE]
    own, document, rows = shares[best], layout.document[best], layout.rows[best]
    page_share = np.bincount(layout.document, shares, len(layout.title_rows)).astype(np.float32)
    same_page, above = document[:, None] == document, np.tri(len(best), k=-1, dtype=np.float32)
    columns = {
        "score": np.log(own + 1e-6) / 3 + 1.5,
        "rank": np.log1p(np.arange(len(best))) / 2,
        "page's share": np.log(page_share[document] + 1e-4) / 3,
        "rank in page": np.log1p((same_page * above).sum(axis=1)) / 2,
        "nearby score": np.log(layout.around(shares[:, None], (1, 2, 4), 0.7)[best, 0] + 1e-4) / 3 + 1,
        **{f"new {name}": _novelty(match, rows, own) for name, match in inputs.matches.items()},
        **_echoes(inputs, best, own, same_page, above, page_share),
    }
    table = np.array(list(columns.values()), np.float32).T
    if not (sense := inputs.sense):
        return best, table, None
    gists = sense.gists(rows)
    alike = gists @ gists.T
    np.fill_diagonal(alike, 0)
    more = [gists @ sense.asked_gist, alike @ own / (1.01 - own), (alike * ~same_page) @ own]
    more += [(alike * above).max(axis=1), _novelty(sense.match, rows, own)]
    return best, table, np.hstack((np.array(more, np.float32).T, gists, 3 * gists * sense.asked_gist))


def _novelty(match: Match, rows: Ints, shares: Floats) -> Floats:
    """How much of the question a block covers that the likely blocks above it have not."""
    strength = match.strength[rows]
    covered = np.cumsum(strength * shares[:, None], axis=0) - strength * shares[:, None]
    return relative(strength * np.exp(-6 * covered) @ match.weights[:, ASKED])


def _echoes(
    inputs: Inputs, best: Ints, own: Floats, same_page: np.ndarray, above: Floats, page_share: Floats
) -> Columns:
    """The weight that others put on a block's words: their likely answers, the next hop, and what is a mere repeat."""
    layout, words, size = inputs.layout, inputs.words, len(best)
    pages, page_of = np.unique(layout.document[best], return_inverse=True)
    # A table of these blocks and their titles, by the words that more than one of them holds.
    line_of = np.full(len(layout.rows) + len(layout.title_rows), -1)
    line_of[np.concatenate((layout.rows[best], layout.title_rows[pages]))] = np.arange(size + len(pages))
    picked = np.flatnonzero(line_of[words.rows] >= 0)
    lines, is_new = line_of[words.rows[picked]], ~words.is_asked[picked]
    _, word, uses = np.unique(words.keys[picked], return_inverse=True, return_counts=True)
    column = np.where(uses > 1, np.cumsum(uses > 1), 0)[word]
    table = np.zeros((size + len(pages), column.max(initial=0) + 1), np.float32)
    table[lines, column] = column > 0
    salient, unasked = np.zeros((2, table.shape[1]), np.float32)
    salient[column[words.is_salient[picked]]], unasked[column[is_new]] = 1, 1
    said, titled = table[:size], table[size:]
    rarity = np.log((size + 1) / (said.sum(axis=0) + 1)) + 0.1
    sizes = np.bincount(lines, minlength=len(table)).astype(np.float32) + 0.5
    unique = np.bincount(lines, is_new & (column == 0), len(table))[:size]

    on_page = np.arange(len(pages))[:, None] == page_of
    by_page = on_page * own @ said
    elsewhere = (by_page.sum(axis=0) - by_page) * rarity * unasked
    echo = said * elsewhere[page_of]
    named = (said @ titled.T / sizes[size:]) ** 2 * ~on_page.T
    weighted = said * (rarity * unasked)
    everything = weighted.sum(axis=1) + unique * np.log(size / 2 + 1) + 1
    overlap = weighted @ said.T / everything[:, None].astype(np.float32)
    sent = np.minimum(1, own / _LIKELY_SENT)
    return {
        "echo": np.sqrt(relative(echo.sum(axis=1))),
        "echoed names": np.sqrt(relative(echo @ (salient * rarity))),
        "page's echo": np.sqrt(relative((same_page * echo.max(axis=1)).max(axis=1))),
        "title's echo": np.sqrt((titled * elsewhere).sum(axis=1) / sizes[size:])[page_of],
        "title is named": np.sqrt(own @ named)[page_of],
        "names a title": np.sqrt(named @ page_share[pages]),
        "title is asked": (titled @ (1 - unasked) / sizes[size:])[page_of],
        "repeats one": (overlap * above).max(axis=1),
        "repeats many": np.log1p(np.square(overlap) * above @ sent),
        "is repeated": np.log1p((np.square(overlap) * above.T).sum(axis=1)),
        "own words": unique / sizes[:size],
    }
