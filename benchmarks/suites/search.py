"""The Searcher's rules, without a helper."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.resources import files
from itertools import pairwise
from pathlib import Path
from statistics import fmean

from ctxbudget import BudgetError
from ctxbudget.search.gate import decide
from ctxbudget.search.wording import complete

from ..cases import Case, lines_of


def gate(cases: Sequence[Case]) -> Iterator[str]:
    idle = json.loads((files(__package__) / "no_search.json").read_text(encoding="utf-8"))["messages"]
    yield f"searched: {fmean(decide(case.question).search for case in cases):.1%} of {len(cases)} questions"
    yield f"not searched: {fmean(not decide(text).search for text in idle):.1%} of {len(idle)} messages that need none"
    changed = [complete(b.question, [(a.question, "")]) != b.question for a, b in pairwise(cases)]
    yield f"wrongly completed: {fmean(changed):.1%} of the questions, each asked after an unrelated one"


def _pairs(text: str) -> Counter[tuple[str, str]]:
    return Counter(pairwise("".join(text.lower().split())))


def _f1(query: str, rewrite: str) -> float:
    ours, theirs = _pairs(query), _pairs(rewrite)
    return 2 * (ours & theirs).total() / max(1, ours.total() + theirs.total())


def completion(path: Path) -> Iterator[str]:
    try:
        rows = [json.loads(line) for _, line in lines_of(path)]
        ours = [complete(row["question"], [(row["earlier"], row["answer"])]) for row in rows]
        missing = [set(row["rewrite"]) - set(row["question"]) for row in rows]
    except (ValueError, KeyError, TypeError) as error:
        raise BudgetError(f"{path}: not lines with earlier, answer, question and rewrite: {error}") from None
    for name, queries in (("left as it is", [row["question"] for row in rows]), ("completed", ours)):
        f1 = fmean(_f1(query, row["rewrite"]) for query, row in zip(queries, rows, strict=True))
        exact = fmean(query == row["rewrite"] for query, row in zip(queries, rows, strict=True))
        restored = fmean(len(gap & set(query)) / len(gap) for query, gap in zip(queries, missing, strict=True) if gap)
        yield f"{len(rows)} {name}: bigram F1 {f1:.3f}, {restored:.1%} of missing text restored, {exact:.1%} exact"
