"""Count the tables of terms: which words are common, and which words of a question its answer does without."""

import random
from collections import Counter

import numpy as np
from sources import Source, sentences

from ctxbudget.compressors.ranking import terms
from ctxbudget.compressors.ranking.vectors import WordVectors
from ctxbudget.compressors.ranking.weights import SLOTS, STEPS, Weights, slots

_QUESTIONS, _PAGES = 5000, 1500  # of each set
_USUAL, _DOUBT = 0.6, 6  # the share of a question's terms that are in its answer, and the count that outweighs that
_RAREST, _COMMONEST = 1e-4, 0.03  # shares of the sentences in a language


def _table(values: dict[int, float]) -> np.ndarray:
    table = np.zeros(SLOTS, np.uint8)
    steps = np.round(STEPS * np.clip([*values.values()], 0, 1)).astype(np.uint8)
    np.maximum.at(table, slots(np.array([*values])), steps)
    return table


def count(sets: dict[str, Source], vectors: WordVectors) -> Weights:
    def keys(text: str) -> set[int]:
        coded, pieces = vectors.encode(terms.words_of([text]))
        said = terms.Terms(coded)
        return {*said.words.tolist(), *said.extras.tolist(), *np.frombuffer(pieces, np.uint32).tolist()}

    chance, asked, found, common = random.Random(0), Counter[int](), Counter[int](), {}
    for source in sets.values():
        for example in chance.sample(source.examples, min(_QUESTIONS, len(source.examples))):
            asked.update(wanted := keys(example.question.text))
            found.update(
                wanted & keys(" ".join([example.documents[0].title, *(fact[0] for fact in example.facts[:3])]))
            )
    needed = {
        key: (found[key] + _USUAL * _DOUBT) / (times + _DOUBT) / _USUAL for key, times in asked.items() if times > 2
    }
    for is_chinese in (False, True):
        by_set = [source.pages for source in sets.values() if source.is_chinese == is_chinese]
        pages = [page for pages in by_set for page in chance.sample(pages, min(_PAGES, len(pages)))]
        said = [sentence for page in pages for sentence in sentences(page)[:12]]
        words = Counter(word for text in said for word in {*terms.Terms(terms.encode([text])).words.tolist()})
        for word, times in words.items():
            step = np.log(times / len(said) / _RAREST) / np.log(_COMMONEST / _RAREST)
            common[word] = max(step, common.get(word, 0))
    return {"idle": _table({key: 1 - share**0.6 for key, share in needed.items()}), "common": _table(common)}
