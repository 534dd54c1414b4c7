"""Rank everything that was said or found in earlier turns against the current question."""

import re
from collections.abc import Sequence

import numpy as np

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking import Ranking, Scorer
from ctxbudget.compressors.ranking.coarse import likeliest
from ctxbudget.compressors.ranking.priors import spread_evenly
from ctxbudget.compressors.reading import mark_duplicates

from . import notes
from .edits import Count
from .notes import Passage
from .turns import Message, Turn

_MARK = re.compile(r"[\[【](\d{1,4})[\]】]")
_ASKS_FOR_SOURCE = re.compile(rf"{_MARK.pattern}|\b(?:urls?|links?|sources?|citations?)\b|来源|出处|链接|网址", re.I)
_MAX_RESULTS = 10
_MAX_MESSAGES = 1500
_MAX_CHECKED = 200
_MESSAGE_MATCH = 0.2, 0.45
_RESULT_SENTENCES = 3, 16
_RESULT_MATCH = 0.4, 0.65  # among many pages, one always matches a little


def said(turns: Sequence[Turn], asker: Message | None) -> list[Passage]:
    """Messages and exact tool output, in order, after whatever earlier notes hold."""
    noted = [message.note for turn in turns for message in turn.opening] + [asker.note if asker else ""]
    passages = list(dict.fromkeys(passage for note in noted if note for passage in notes.read(note)))
    for turn in turns:
        for message in turn:
            texts = [t for t in message.texts if message.role != "tool" or not (t.materials or t.locked)]
            passages += [
                Passage(turn.number, "user", Document(t.text), message.index) for t in message.texts if t.spoken
            ]
            if words := "\n".join(text.own_words() for text in texts).strip():
                passages.append(Passage(turn.number, message.role, Document(words), message.index))
    return passages


def found(turns: Sequence[Turn]) -> list[Passage]:
    return [
        Passage(turn.number, "tool", document, message.index, is_result=True)
        for turn in turns
        for message in turn
        for text in message.texts
        for material in text.materials
        for document in material.documents
        if not document.refused
    ]


def rank(
    messages: list[Passage], results: list[Passage], question: Question, scorer: Scorer, count: Count, quick: bool
) -> tuple[list[Passage], Ranking]:
    """Values sum to less than 1 where the question seems to have little to do with the past."""
    whole_text = question.complexity.whole_text
    if whole_text and results:  # "summarise that page" means the page last seen
        results = [passage for passage in results if passage.turn == results[-1].turn]
    else:
        results = _narrow(results, question, _MAX_RESULTS)
    distinct = mark_duplicates([passage.document for passage in results])
    results = [passage for passage, document in zip(results, distinct, strict=True) if not document.refused]
    messages = _narrow(messages, question, _MAX_MESSAGES)
    rankings = [
        scorer.rank(question, [passage.document for passage in messages], dialogue=True, quick=quick),
        scorer.rank(question, [passage.document for passage in results], quick=quick),
    ]
    if whole_text:
        rankings = [spread_evenly(ranking, count) for ranking in rankings]
    weights = (
        [1.0, 1.0] if whole_text else [rankings[0].confidence(*_MESSAGE_MATCH), rankings[1].confidence(*_RESULT_MATCH)]
    )
    if not whole_text:  # the agent can search again, so old results get a few sentences and never the whole window
        places = np.argsort(np.argsort(-rankings[1].value, kind="stable"))
        rankings[1] = rankings[1].only(places < np.interp(weights[1], (0, 1), _RESULT_SENTENCES))
    return messages + results, Ranking.joined(rankings, [weight / max(1.0, sum(weights)) for weight in weights])


def _narrow(passages: list[Passage], question: Question, most: int) -> list[Passage]:
    return [passages[i] for i in likeliest(question, [passage.document for passage in passages], most)]


def unseen(ranking: Ranking, sent: str) -> Ranking:
    """Without the good sentences that are in `sent` already."""
    keep = np.ones(len(ranking.value), bool)
    for sentence in np.argsort(-ranking.value, kind="stable")[:_MAX_CHECKED].tolist():
        text = ranking.text(int(ranking.document[sentence]), int(ranking.position[sentence]))
        keep[sentence] = len(text) < 20 or text not in sent
    return ranking.only(keep)


def cited(question: Question, answer: str, results: Sequence[Passage]) -> list[Passage]:
    """The sources of the last answer, if the question asks for them. It shares no word with their text."""
    if not _ASKS_FOR_SOURCE.search(question.gist):
        return []
    numbers = _MARK.findall(question.gist) or _MARK.findall(answer)
    chosen = [passage for passage in results if passage.document.number in numbers]
    return chosen[:_MAX_RESULTS] or [results[i] for i in likeliest(Question(answer), [p.document for p in results], 2)]
