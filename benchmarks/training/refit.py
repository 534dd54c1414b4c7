"""Refit the weights. A maintainer's script: it is not installed, and it needs the `accurate` extra.

    python benchmarks/training/refit.py DATA [--only STAGE ...] [--folds DIR]

DATA holds the folders train, suites and long, as docs/ranking.md describes. Each stage reads what the last one wrote.
With --folds, the fitted suites are split in two by source, and each network is fitted once without each half. Those
weights go to DIR, for `ctxbudget-bench --folds`.
"""

import argparse
import gc
import json
import math
import multiprocessing
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import kind_training
import lexicon
import numpy as np
import sources
import topic_training
import torch
import training
from samples import Sample, labelled, samples_of
from sources import Example
from synonyms import Synonyms
from synthesis import Synthesis, is_typical, weight_of

from ctxbudget.compressors.ranking import models, network, opinions, transformers, vectors, weights
from ctxbudget.compressors.wording import kinds

STAGES = ("terms", "space", "kinds", "fast", "lexical", "topics", "repeats", "accurate", "embedding")
SCALES = {"fast": 1.0, "lexical": 0.4}  # of the numbers of examples in synthesis.py
DRAWS = 80_000
FOR_THE_GUESS = 50  # examples from each source, so that none of them leads
FOR_THE_TOPICS = 4000  # examples
FOR_THE_REPEATS = 0.2  # a scale
OPINIONS = {"accurate": 1500, "embedding": 200}  # examples
DEPTH = 9  # passages that a transformer reads of each. Few facts are found further down

Row = tuple[np.ndarray, np.ndarray, np.ndarray]  # the shares of an example's blocks, a table of them, and its facts

_work: list[Callable[[int], Iterable[Any]]] = []


def _run(worker: int) -> list[Any]:
    return list(_work[-1](worker))


def in_two_workers(work: Callable[[int], Iterable[Any]]) -> list[Any]:
    """They are forked, since the sources are too large to send."""
    gc.freeze()  # or the collector would copy all of their memory
    _work.append(work)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return [result for results in pool.map(_run, (0, 1)) for result in results]


def save(parts: dict[str, weights.Weights], path: Path = weights.PATH) -> None:
    """The other parts of the shipped file are kept."""
    with np.load(weights.PATH) as file:
        arrays = {name: file[name] for name in file.files if name.partition("/")[0] not in parts}
    for part, table in parts.items():
        arrays |= {f"{part}/{name}": a.astype(np.float16) if a.dtype.kind == "f" else a for name, a in table.items()}
    np.savez_compressed(path, **arrays | {"version": weights.VERSION})
    weights.read.cache_clear()
    print(f"wrote {' and '.join(parts)} to {path}", flush=True)


class Refit:
    def __init__(self, data: Path) -> None:
        self.words = models.word_vectors(vectors.MODEL, download=True)
        self.sets, self.suites = sources.training_sets(data), sources.fitted_suites(data)
        self.synonyms = Synonyms(self.words, " ".join(page.text for page in self.sets["selqa-en"].pages))

    def synthesis(self, seed: int) -> Synthesis:
        return Synthesis(self.sets, self.suites, self.synonyms, seed)

    def kinds(self) -> weights.Weights:
        table, unseen = kind_training.fit(self.sets | self.suites, self.synonyms, fold=0)
        right = [
            kinds.KINDS[table[kinds.features(text)].astype(float).sum(0).argmax()] == kind for text, kind in unseen
        ]
        print(f"kinds: {np.mean(right):.0%} right on the fifth of the patterns that was left out")
        return {"table": kind_training.fit(self.sets | self.suites, self.synonyms)[0]}

    def samples(self, ranker: str) -> tuple[vectors.Floats, list[Sample]]:
        """The weights of the guess, and what the network sees after it."""
        words, by_source = self.words if ranker == "fast" else None, defaultdict[str, list[Example]](list)
        for example in self.synthesis(2).examples(0.08):
            by_source[example.source] += [example] * is_typical(example.source)
        few = labelled((example for examples in by_source.values() for example in examples[:FOR_THE_GUESS]), words)
        guess = training.fit_guess(*zip(*[(inputs.plain, facts) for _, inputs, facts in few], strict=True))
        scale = SCALES[ranker] / 2
        return guess, in_two_workers(lambda worker: samples_of(self.synthesis(worker).examples(scale), words, guess))

    def topics(self, worker: int) -> Iterator[Row]:
        for _, inputs, facts in labelled(self.synthesis(7 + worker).natural(FOR_THE_TOPICS // 2), self.words):
            shares = network.by_words(inputs).shares
            yield shares, network.by_topics(inputs, shares), facts

    def repeats(self, worker: int) -> Iterator[Row]:
        examples = list(self.synthesis(5 + worker).examples(FOR_THE_REPEATS / 2))
        drawn = random.Random(0).choices(examples, [weight_of(e.source) for e in examples], k=len(examples))
        for example, inputs, facts in labelled(drawn, self.words):
            judged, has_parts = network.judge(inputs), example.question.kinds["several facts"]
            yield judged.shares, network.repetition(judged.shares, judged.seen, has_parts), facts

    def opinions(self, ranker: str, worker: int) -> Iterator[Row]:
        model = transformers.load(ranker, None, download=True)
        model.depth = DEPTH
        for example, inputs, facts in labelled(self.synthesis(3 + worker).natural(OPINIONS[ranker] // 2), self.words):
            shares = network.judge(inputs).shares
            opinion = opinions.consult(model, example.question, inputs, shares, math.inf)
            if (read := facts[:, opinion.blocks]).any():
                yield shares[opinion.blocks], opinion.table, read[read.any(axis=1)]


def columns(rows_of: Callable[[int], Iterator[Row]]) -> Iterator[Sequence[np.ndarray]]:
    """All the shares, all the tables, and all the facts."""
    return zip(*in_two_workers(rows_of), strict=True)


def fitted(guess: vectors.Floats, samples: Sequence[Sample]) -> weights.Weights:
    return {"guess": guess, "names": np.array(samples[0].seen.names)} | training.fit_network(samples, weight_of, DRAWS)


def fitted_without_each(
    halves: dict[str, int], guess: vectors.Floats, samples: Sequence[Sample]
) -> list[weights.Weights]:
    return in_two_workers(lambda half: [fitted(guess, [sample for sample in samples if halves.get(sample.id) != half])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=STAGES, nargs="+", default=STAGES)
    parser.add_argument("--folds", type=Path)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    refit = Refit(arguments.data)
    halves, folds = sources.halves(refit.suites), defaultdict[int, dict[str, weights.Weights]](dict)
    for stage in (stage for stage in STAGES if stage in arguments.only):
        if stage == "terms":
            part = lexicon.count(refit.sets, refit.words)
        elif stage == "kinds":
            part = refit.kinds()
        elif stage in OPINIONS:
            part = training.fit_opinion(*columns(partial(refit.opinions, stage)))
        elif stage == "space":
            part = topic_training.fit(refit.sets, refit.words)
        elif stage == "topics":
            part = training.fit_topics(*columns(refit.topics))
        elif stage == "repeats":
            part = training.fit_repeats(*columns(refit.repeats))
        else:
            guess, samples = refit.samples(stage)
            part = fitted(guess, samples)
            for half, without in enumerate(fitted_without_each(halves, guess, samples) if arguments.folds else ()):
                folds[half][stage] = without
        save({stage: part})
    # Last, so that these files take their other parts from the later stages.
    for half, parts in folds.items():
        arguments.folds.mkdir(parents=True, exist_ok=True)
        (arguments.folds / "folds.json").write_text(json.dumps(halves))
        save(parts, arguments.folds / f"{half}.npz")


if __name__ == "__main__":
    main()
