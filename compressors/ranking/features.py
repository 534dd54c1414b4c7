"""What the ranker sees of a question and its documents. Training and serving both get it from here."""

import unicodedata
from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..question import Question
from . import traits
from .corpus import Corpus
from .layout import Layout
from .matching import ASKED, CONTEXT, FOCUS, QUERIES, Asked, Match, Meaning, match_terms
from .terms import HAN
from .topics import Topics
from .traits import Columns
from .vectors import Floats, WordVectors

_PLAIN = ("length", "first", "question", "mean cosine", "kin")
_PLAIN_OF_A_MATCH = (
    "own",
    "own, by a query",
    "near",
    "exchange",
    "page",
    "in context",
    "in context, by queries",
    "votes",
    "a part",
)


@dataclass
class Inputs:
    corpus: Corpus
    layout: Layout
    columns: Columns  # each has a value for each block
    of_question: dict[str, float]
    topics: Topics | None  # if there are word vectors
    is_asked: np.ndarray  # of each term
    parts: list[Floats]  # [block, part]: how much it covers of each query, and of each part of the question
    held: Match  # by block, with its title and its neighbours, and for the question alone
    match: Floats  # how much of the question each document speaks to, from 0 to 1, whatever the others do

    @property
    def plain(self) -> Floats:
        """The few columns from which a linear model makes a first guess."""
        names = (*_PLAIN, *(f"{match}: {name}" for match in ("words", "meaning") for name in _PLAIN_OF_A_MATCH))
        return np.array([self.columns[name] for name in names if name in self.columns], np.float32).T


def relative(values: Floats) -> Floats:
    # numpy finds the largest of a long row much faster than that of a long column.
    scaled: Floats = values / (np.ascontiguousarray(values.T).max(axis=-1) + 0.02)
    return scaled


def inputs_of(question: Question, corpus: Corpus, dialogue: bool, vectors: WordVectors | None) -> Inputs:
    layout, asked = Layout(corpus, dialogue), Asked(question)
    words, is_asked = match_terms(corpus, asked.terms, extras=False)
    extras, _ = match_terms(corpus, asked.terms, extras=True)
    columns = traits.of_blocks(question, corpus, layout, is_asked)
    matches = {"words": words, "extras": extras}
    match = _page_match(layout, words.strength, words.weights[:, : asked.first_part])
    if meaning := Meaning(corpus, asked, vectors) if vectors else None:
        matches["meaning"] = meaning.match
        close, foreign = _closeness(asked, corpus, meaning)
        match = np.maximum(match, _page_match(layout, close, meaning.plain_weights[:, : asked.first_part]))
        columns |= {
            "mean cosine": 5 * meaning.mean[layout.rows],
            "kin": 2 * meaning.kin[layout.rows],
            "closest related word": meaning.closest_related[layout.rows],
            "related words": (related := relative(meaning.related[layout.rows])),
            "related words nearby": relative(layout.mean_around(related, 4)),
            "foreign": foreign[layout.rows],
            "close": close[layout.rows] @ meaning.plain_weights[:, ASKED],
        }
    covers = np.zeros((len(layout.rows), len(asked.rows)), np.float32)
    surrounded = {}
    for name, found in matches.items():
        more, of_rows, surrounded[name] = _covers(found, layout, asked.first_part, columns["follows a question"])
        columns |= {f"{name}: {context}": cover for context, cover in more.items()}
        covers += of_rows / len(matches)
    single = [name for name in matches if name != "extras"]
    held = Match(
        np.hstack([surrounded[name] for name in single]),
        np.hstack([matches[name].weights[:, ASKED] / np.float32(len(single)) for name in single]),
    )
    columns["page's match"] = match[layout.document]
    of_question = {
        "one": 1.0,
        "best match": float(match.max()),
        "dialogue": dialogue,
        "question's length": np.log1p(len(question.gist.encode(errors="ignore"))) / 2 - 2,
        **{f"kind: {kind}": share for kind, share in question.kinds.items()},
    }
    parts = [covers[:, QUERIES : asked.first_part], covers[:, asked.first_part :]]
    topics = meaning.topics if meaning else None
    return Inputs(corpus, layout, columns, of_question, topics, is_asked, parts, held, match)


def _covers(match: Match, layout: Layout, first_part: int, answers: np.ndarray) -> tuple[Columns, Floats, Floats]:
    """How much of the question each block covers, alone and with what stands around it, beside the best block.

    Also what it covers of each row of the question, and how far it, its title or its neighbours hold each term.
    `answers` marks the paragraphs that follow a question.
    """
    strength, asked = match.strength, match.weights[:, ASKED]
    alone, page = strength[layout.rows], np.maximum.reduceat(strength, layout.title_rows)[layout.document]
    near = layout.around(alone, 0.8, layout.dialogue)
    above = np.maximum(strength[layout.headings], strength[layout.leans])
    title, line = strength[layout.titles], np.maximum.reduceat(alone, layout.openers)[layout.paragraph]
    before = np.where(answers, 1, 0.7 * (layout.before >= 0)).astype(np.float32)[:, None] * line[layout.before]
    exchange = np.maximum(line, before)
    in_context = np.maximum(np.maximum(near, 0.5 * page), 0.8 * np.maximum(exchange, np.maximum(above, title)))
    contexts = {"own": alone, "near": near, "line": line, "above": above, "title": title, "page": page}
    contexts |= {"exchange": exchange, "in context": in_context}
    heads = np.stack((asked, match.weights[:, QUERIES:first_part].mean(axis=1)), axis=1)
    table = relative(np.concatenate([context @ heads for context in contexts.values()], axis=1)).T
    columns = dict(zip((context + head for context in contexts for head in ("", ", by queries")), table, strict=True))
    absolute = alone @ match.weights
    of_rows = relative(absolute + 0.3 * near @ match.weights)
    # Each term shares one vote among the blocks that match it best.
    votes = np.square(alone * alone * columns["own"][:, None])
    wide = layout.mean_around(alone, 12)
    columns |= {
        "wide": relative(np.tanh(8 * wide) @ asked),
        "absolute": absolute[:, ASKED],
        "absolute, in context": in_context @ asked,
        "own, by a query": relative(absolute[:, QUERIES:first_part]).max(axis=1),
        "a part": relative(absolute[:, first_part:]).max(axis=1),
        "the focus": of_rows[:, FOCUS],
        "the question before": of_rows[:, CONTEXT],
        "votes": np.sqrt(relative(votes @ (asked / (votes.sum(axis=0) + 0.3)))),
    }
    return columns, of_rows, np.maximum(np.maximum(alone, title), 0.6 * near)


def _closeness(asked: Asked, corpus: Corpus, meaning: Meaning) -> tuple[Floats, np.ndarray]:
    """Cosines from 0 for unrelated words to 1, and whether each row is in another script than the question."""
    terms = corpus.terms
    han = np.bincount(corpus.document_of[terms.rows], 2.0 * (terms.flags & HAN > 0) - 0.6) > 0
    foreign = (han != (np.mean(asked.terms.flags[asked.terms.rows == ASKED] & HAN > 0) > 0.3))[corpus.document_of]
    # A word is less close to its translation than to its synonym.
    floor, span = np.where(foreign, [[0.1], [0.25]], [[0.25], [0.4]]).astype(np.float32)[:, :, None]
    return np.clip((meaning.cosine - floor) / span, 0, 1), foreign


def in_another_script(question: Question, corpus: Corpus) -> np.ndarray:
    """For each document, whether neither the question nor a query is written in its script."""

    def script(text: str) -> str:
        names = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in text if letter.isalpha())
        names["LATIN"] //= 4  # its letters say less, and they turn up in any text
        return names.most_common(1)[0][0]

    asked = {script(text[:300]) for text in (question.gist, *question.queries)}
    return np.array([script(d.text[:: 1 + len(d.text) // 300]) not in asked for d in corpus.documents])


def _page_match(layout: Layout, strength: Floats, weights: Floats) -> Floats:
    """For each document, how much of the question or of a query its best few sentences in a row cover."""
    covers = np.maximum(layout.around(strength[layout.rows], 1, across=False), strength[layout.titles]) @ weights
    best = np.zeros(len(strength), np.float32)
    best[layout.rows] = np.maximum(covers[:, ASKED], covers[:, QUERIES:].max(axis=1))
    return np.maximum.reduceat(best, layout.title_rows)
