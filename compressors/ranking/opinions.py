"""Show a transformer the passages around the best blocks, and turn what it makes of them into a new order."""

import time
from dataclasses import dataclass

import numpy as np

from ..question import Question
from .corpus import Corpus
from .features import Inputs
from .layout import Layout
from .network import in_order_of
from .terms import Ints
from .transformers import Reranker, Stretch
from .vectors import Floats
from .weights import Weights

_PASSAGE_BYTES, _TITLE_BYTES = 480, 80  # about 130 tokens together, in either language
_LEAST_SCORED = 4
_SEES_AN_ANSWER = -6, -2  # the default cross-encoder's best score, from a mere guess to a full opinion
SCORES = 2  # the first columns of a table: the passage's score, and the best score on its page


@dataclass(frozen=True)
class Opinion:
    blocks: Ints  # those that the model has read
    table: Floats  # [block of those, feature]: the scores, then any states. Each column's mean is 0
    is_complete: bool  # whether there was time for all that it was to read

    def added_to(self, logs: Floats, weights: Weights) -> Floats:
        blended = logs.copy()
        blended[self.blocks] += self.table @ weights["states" if self.table.shape[1] > SCORES else "score"]
        # The blend is too sure of its best blocks, so `keep` would stop early on its shares. Only its order is used.
        return in_order_of(blended, logs)


def consult(model: Reranker, question: Question, inputs: Inputs, logs: Floats, deadline: float) -> Opinion:
    """The best passages go first, so the opinion is of use even when time runs out."""
    corpus, layout = inputs.corpus, inputs.layout
    # One fact stands out best in a short passage, while many are spread wider and lean on more of their context.
    scale = 1 + question.needs_many / 2
    runs = _runs(corpus, layout, logs, round(model.depth * scale), round(_PASSAGE_BYTES * scale))
    queries = [query for query in question.queries[-1:] if len(question.gist) < len(query) or question.context]
    asked = _encodable([question.gist, *queries][-1][-400:])
    tables: list[Floats] = []
    while len(tables) < len(runs) and time.monotonic() < deadline:
        tables += model.read(asked, [_passage(corpus, layout, run) for run in runs[len(tables) :][: model.step]])
    is_complete, scores = len(tables) == len(runs), [table[0, 0] for table in tables]
    if len(tables) < min(_LEAST_SCORED, len(runs)) or np.ptp(scores) == 0:
        return Opinion(np.zeros(0, np.int64), np.zeros((0, SCORES), np.float32), is_complete)
    table, blocks = np.concatenate(tables), np.concatenate(runs[: len(tables)])
    trust = float(np.interp(max(scores), _SEES_AN_ANSWER, (0, 1))) if table.shape[1] > 1 else 1.0
    table[:, 0] /= np.std(scores)  # each model has its own scale
    best_of_page = np.full(len(layout.title_rows), -np.inf, np.float32)
    np.maximum.at(best_of_page, layout.document[blocks], table[:, 0])
    table = np.insert(table, 1, best_of_page[layout.document[blocks]], axis=1)
    return Opinion(blocks, trust * (table - table.mean(axis=0)), is_complete)


def _runs(corpus: Corpus, layout: Layout, logs: Floats, most: int, most_bytes: int) -> list[range]:
    """Runs of blocks around the best ones, the best first."""
    taken, passages = np.zeros(len(logs), bool), list[range]()
    for best in np.argsort(-logs, kind="stable").tolist():
        if len(passages) == most:
            break
        if taken[best]:
            continue
        run, size = range(best, best + 1), len(corpus.text(layout.rows[best]).encode(errors="ignore"))
        for near in (best + step for reach in range(1, 6) for step in (-reach, reach)):
            is_beside = near in (run.start - 1, run.stop) and 0 <= near < len(logs) and not taken[near]
            if is_beside and (layout.dialogue or layout.document[near] == layout.document[best]):
                more = len(corpus.text(layout.rows[near]).encode(errors="ignore"))
                if size + more <= most_bytes:
                    run, size = range(min(near, run.start), max(near + 1, run.stop)), size + more
        taken[run] = True
        passages.append(run)
    return passages


def _encodable(text: str, most_bytes: int | None = None) -> str:
    return text.encode(errors="ignore")[:most_bytes].decode(errors="ignore")


def _passage(corpus: Corpus, layout: Layout, run: range) -> Stretch:
    """The blocks, after their title and what the first of them leans on."""
    blocks = [_encodable(corpus.text(row)) for row in layout.rows[run]]
    rows = dict.fromkeys((layout.titles[run.start], layout.leans[run.start]))
    above = [_encodable(corpus.text(row), _TITLE_BYTES) for row in rows]
    text, spans = "".join(f"{label}: " for label in above if label not in " ".join(blocks)), []
    for block in blocks:
        spans.append((len(text), len(text) + len(block)))
        text += f"{block} "
    return Stretch(text[:-1], tuple(spans))
