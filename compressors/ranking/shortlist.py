"""Each block in the light of a first guess: what the best ones agree on, and where they lead."""

from dataclasses import dataclass

import numpy as np

from .features import Inputs, relative
from .terms import CAPITAL, DATE, NUMBER, Ints
from .traits import Columns
from .vectors import Floats
from .weights import rarity

_SIZE = 128
LIKELY_SENT = 0.02  # the share from which a block is taken to be sent
_FOR_A_PART = 5.0  # a block that covers one part whole is e⁵ times as likely to answer it


@dataclass
class Seen:
    """All that the network sees."""

    guess: Floats  # the log of each block's share
    names: tuple[str, ...]  # of the features below
    blocks: Floats  # [block, feature]
    case: Floats  # [feature]
    links: Ints  # [kind of link, block]: the block before, the one after and its page's best, or -1
    best: Ints  # the shortlist
    overlap: Floats  # [block, other block] of that: the share of its words that the other has too
    asked: Floats  # [block of that, asked word]: the word's rarity, if the block or its title has it


def log_shares(scores: Floats) -> Floats:
    scores = scores - scores.max(axis=0)
    logs: Floats = scores - np.log(np.exp(scores).sum(axis=0))
    return logs


def seen(inputs: Inputs, plain_weights: Floats) -> Seen:
    guess = log_shares(inputs.plain @ plain_weights)
    layout, shares, order = inputs.layout, np.exp(guess), np.argsort(-guess, kind="stable")
    page_share = np.bincount(layout.document, shares, len(layout.title_rows)).astype(np.float32)
    pages, first = np.unique(layout.document[order], return_index=True)
    best_of_page = order[first][np.searchsorted(pages, layout.document)]
    columns = inputs.columns | {
        "guess": guess.clip(-12) / 3 + 2,
        "rank": np.log1p(np.argsort(order)) / 2 - 2,
        "page's share": np.log(page_share[layout.document] + 1e-4) / 3 + 1,
        "behind its page's best": (guess - guess[best_of_page]).clip(-8) / 3,
        "nearby share": np.log(layout.around(shares[:, None], 0.7, layout.dialogue)[:, 0] + 1e-5) / 3 + 1.5,
    }
    for name, covers in zip(("query", "part"), inputs.parts, strict=True):
        own = log_shares(guess[:, None] + _FOR_A_PART * covers)
        columns[f"gain from a {name}"] = (own.max(axis=1) - log_shares(guess + _FOR_A_PART * covers.mean(axis=1))) / 2
    best = order[:_SIZE]
    of_best, overlap, asked = _echoes(inputs, best, shares[best], page_share)
    table = np.zeros((len(columns) + len(of_best), len(guess)), np.float32)
    table[: len(columns)], table[len(columns) :, best] = [*columns.values()], [*of_best.values()]
    case = inputs.of_question | {
        "spread": -shares @ guess / 2 - 2,
        "spread over pages": -page_share @ np.log(page_share + 1e-9) - 1.5,
    }
    links = np.stack([*(layout.neighbour(by, layout.dialogue) for by in (-1, 1)), best_of_page])
    names, of_case = (*columns, *of_best, *case), np.array([*case.values()], np.float32)
    return Seen(guess, names, table.T, of_case, links, best, overlap, asked)


def _echoes(inputs: Inputs, best: Ints, own: Floats, page_share: Floats) -> tuple[Columns, Floats, Floats]:
    """The weight that others put on a block's words: their likely answers, the next hop, and what is a mere repeat."""
    layout, terms, size = inputs.layout, inputs.corpus.terms, len(best)
    pages, page_of = np.unique(layout.document[best], return_inverse=True)
    same_page, above = page_of[:, None] == page_of, np.tri(size, k=-1, dtype=np.float32)
    # A table of these blocks and their titles, by the words that more than one of them holds.
    line_of = np.full(len(layout.rows) + len(layout.title_rows), -1)
    line_of[np.concatenate((layout.rows[best], layout.title_rows[pages]))] = np.arange(size + len(pages))
    picked = np.flatnonzero((line_of[terms.rows] >= 0) & (terms.words > 0) & (terms.word_weights > 0.6))
    lines, is_new = line_of[terms.rows[picked]], ~inputs.is_asked[picked]
    distinct, word, uses = np.unique(terms.words[picked], return_inverse=True, return_counts=True)
    column = np.where(uses > 1, np.cumsum(uses > 1), 0)[word]
    table = np.zeros((size + len(pages), column.max(initial=0) + 1), np.float32)
    table[lines, column] = column > 0
    salient, unasked = np.zeros((2, table.shape[1]), np.float32)
    salient[column[terms.flags[picked] & (CAPITAL | NUMBER | DATE) > 0]], unasked[column[is_new]] = 1, 1
    said, titled = table[:size], table[size:]
    rare = np.log((size + 1) / (said.sum(axis=0) + 1)) + 0.1
    rare[1:] *= 0.2 + rarity(distinct[uses > 1])
    sizes = np.bincount(lines, minlength=len(table)).astype(np.float32) + 0.5
    unique = np.bincount(lines, is_new & (column == 0), len(table))[:size]

    on_page = np.arange(len(pages))[:, None] == page_of
    by_page = on_page * own @ said
    elsewhere = (by_page.sum(axis=0) - by_page) * rare * unasked
    echo = said * elsewhere[page_of]
    named = (said @ titled.T / sizes[size:]) ** 2 * ~on_page.T
    weighted = said * (rare * unasked)
    everything = weighted.sum(axis=1) + unique * np.log(size / 2 + 1) + 1
    overlap = weighted @ said.T / everything[:, None].astype(np.float32)
    asked = (np.maximum(said, titled[page_of]) * rare)[:, unasked == 0].astype(np.float32)
    sent = np.minimum(1, own / LIKELY_SENT)
    return (
        {
            "is among the best": np.ones(size),
            "echo": np.sqrt(relative(echo.sum(axis=1))),
            "echoed names": np.sqrt(relative(echo @ (salient * rare))),
            "echo on its page": np.sqrt(
                relative((weighted * (by_page[page_of] - own[:, None])).sum(axis=1) / sizes[:size])
            ),
            "page's echo": np.sqrt(relative((same_page * echo.max(axis=1)).max(axis=1))),
            "title's echo": np.sqrt((titled * elsewhere).sum(axis=1) / sizes[size:])[page_of],
            "title is named": np.sqrt(own @ named)[page_of],
            "names a title": np.sqrt(named @ page_share[pages]),
            "title is asked": (titled @ (1 - unasked) / sizes[size:])[page_of],
            "repeats one": (overlap * above).max(axis=1),
            "repeats many": np.log1p(np.square(overlap) * above @ sent),
            "is repeated": np.log1p((np.square(overlap) * above.T).sum(axis=1)),
            "own words": unique / sizes[:size],
        },
        overlap,
        asked,
    )
