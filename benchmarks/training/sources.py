"""The public sets that the weights are fitted on, read into one form. All of them allow commercial use."""

import json
import lzma
import random
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ctxbudget import Budget
from ctxbudget.benchmarks import cases
from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.ranking.terms import content_words
from ctxbudget.history import recall
from ctxbudget.plan.labels import label
from ctxbudget.plan.searches import searches_in
from ctxbudget.plan.space import space_for
from ctxbudget.reading import read

FITTED_SUITES = {
    "suites": ("multihop-en", "cross-lingual", "agent-en", "followup-en", "history-zh"),
    "long": ("howto-zh", "meeting-zh", "webcite-en", "finance-en"),
}
_PAGE_BYTES = 7000


@dataclass
class Example:
    """A fact is kept if one text of its group is."""

    source: str
    question: Question
    documents: list[Document]
    facts: list[list[str]]
    dialogue: bool = False
    answer: str = ""  # the words that answer it, where the set marks them
    id: str = ""
    group: str = ""  # examples of one group share their source


@dataclass
class Source:
    """Each example has only the pages that hold its facts, until filler is added from `pages`."""

    name: str
    pages: list[Document] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)

    @property
    def is_chinese(self) -> bool:
        return self.name.endswith("zh")

    @cached_property
    def _postings(self) -> dict[int, np.ndarray]:
        found = defaultdict(list)
        for place, page in enumerate(self.pages):
            for word in content_words(f"{page.title}\n{page.text}"):
                found[word].append(place)
        return {word: np.array(places) for word, places in found.items()}

    def closest(self, text: str, count: int, chance: random.Random) -> list[Document]:
        """The pages that a keyword search would return."""
        scores = np.random.default_rng(chance.getrandbits(32)).random(len(self.pages))
        for word in sorted(content_words(text) & self._postings.keys()):
            scores[self._postings[word]] += np.log(1 + len(self.pages) / len(self._postings[word]))
        return [self.pages[place] for place in np.argsort(-scores)[:count]]

    @cached_property
    def by_page(self) -> dict[Document, list[Example]]:
        found = defaultdict(list)
        for example in self.examples:
            found[example.documents[0]].append(example)
        return found


def sentences(document: Document) -> list[str]:
    return [document.text[block.start : block.end] for block in analyse(document).blocks]


def _rows(path: Path) -> list[dict[str, Any]]:
    with lzma.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def _question(row: dict[str, Any]) -> Question:
    earlier = [text for speaker, text in row.get("history", ()) if speaker == "user"]
    return Question(row["question"], (), earlier[-1] if earlier else "")


def _add_document(source: Source, row: dict[str, Any]) -> None:
    """A long document becomes several pages."""
    text, title = row["text"], row["title"]
    blocks, starts = analyse(Document(text)).blocks, [0]
    most = _PAGE_BYTES * len(text) // max(1, len(text.encode()))
    for block in blocks:
        if block.start - starts[-1] > most and text[block.start - 1] == "\n":
            starts.append(block.start)
    pages = [Document(text[start:end], title) for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]
    source.pages += pages
    for asked in row["qas"]:
        held = [
            block
            for block in blocks
            if any(
                2 * (min(b, block.end) - max(a, block.start)) >= min(b - a, block.end - block.start)
                for a, b in asked["evidence"]
            )
        ]
        holders = [pages[place] for place in sorted({int(np.searchsorted(starts, b.start, "right")) - 1 for b in held})]
        (start, end), facts = asked["evidence"][0], [[text[block.start : block.end]] for block in held]
        if held:
            answer = text[start:end] if len(held) == 1 and 2 * (end - start) < len(facts[0][0]) else ""
            source.examples.append(Example(source.name, _question(asked), holders, facts, answer=answer))


def training_sets(data: Path) -> dict[str, Source]:
    sources = {}
    for path in sorted((data / "train").glob("*.jsonl.xz")):
        source = sources[name] = Source(name := path.name.split(".")[0])
        for row in _rows(path):
            if "qas" in row:
                _add_document(source, row)
            else:
                documents = [Document(document["text"], document["title"]) for document in row["docs"]]
                source.examples.append(Example(name, _question(row), documents, row["evidence"]))
                source.pages += documents
        source.pages = list(dict.fromkeys(source.pages))
    return sources


def from_case(case: cases.Case) -> Example:
    """The question and the documents as `fit` would give them to the ranker."""
    reading = read(case.request, Budget())
    sources = label(reading.conversation, kit := reading.target.kit)
    past, turn = sources.past, sources.turn
    searches = list(searches_in(turn, (), space_for(reading, sources)).values())
    if not searches:
        said = [passage.document for passage in recall.said(past, None)]
        return Example(case.suite, Question(turn.task.text), said, case.evidence, dialogue=True)
    materials = [material for search in searches for text in search.texts for material in text.materials]
    documents = [d for listed in kit.compressor.distinct(materials) for d in listed if not d.refused]
    queries = tuple(dict.fromkeys(query for search in searches for query in search.question.queries))
    return Example(case.suite, replace(turn.task, queries=queries), documents, case.evidence)


def suite(path: Path) -> Source:
    source = Source(path.name.split(".")[0])
    for case, row in zip(cases.load(path), _rows(path), strict=True):
        # Cases about one conversation or article have ids that differ only at the end.
        group = row.get("group") or re.sub(r"(?<=/[0-9a-f]{6})[0-9a-f]{18}$|(?<=\d)[-_]\d+$", "", case.id)
        source.examples.append(replace(from_case(case), id=case.id, group=str(group)))
    source.pages = list(dict.fromkeys(page for example in source.examples for page in example.documents))
    return source


def fitted_suites(data: Path) -> dict[str, Source]:
    return {
        name: suite(data / folder / f"{name}.jsonl.xz") for folder, names in FITTED_SUITES.items() for name in names
    }


def halves(suites: dict[str, Source]) -> dict[str, int]:
    """For each case's id, 0 or 1. The groups of a suite take turns."""
    found = {}
    for source in suites.values():
        groups = list(dict.fromkeys(example.group for example in source.examples))
        found |= {example.id: groups.index(example.group) % 2 for example in source.examples}
    return found
