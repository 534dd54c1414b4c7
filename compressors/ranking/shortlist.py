"""Each block in the light of a first guess: what the best ones agree on, and where they lead."""

from dataclasses import dataclass

import numpy as np

from .echoes import Echoes
from .features import Inputs
from .terms import Ints
from .vectors import Floats

_SIZE = 128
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
        by_best = log_shares(guess[:, None] + _FOR_A_PART * covers).max(axis=1)
        columns[f"gain from a {name}"] = (by_best - log_shares(guess + _FOR_A_PART * covers.mean(axis=1))) / 2
    best = order[:_SIZE]
    echoes = Echoes(inputs, best)
    of_best = echoes.of_words(shares[best], page_share)
    of_best |= echoes.of_pairs(shares[best], inputs.held.strength[best], inputs.held.weights)
    table = np.zeros((len(columns) + len(of_best), len(guess)), np.float32)
    table[: len(columns)], table[len(columns) :, best] = [*columns.values()], [*of_best.values()]
    case = inputs.of_question | {
        "spread": -shares @ guess / 2 - 2,
        "spread over pages": -page_share @ np.log(page_share + 1e-9) - 1.5,
    }
    links = np.stack([*(layout.neighbour(by, layout.dialogue) for by in (-1, 1)), best_of_page])
    names, of_case = (*columns, *of_best, *case), np.array([*case.values()], np.float32)
    return Seen(guess, names, table.T, of_case, links, best, echoes.overlap, echoes.asked)
