"""Refit the weights. A maintainer's script: it is not installed, and it needs the `accurate` extra.

    python compressors/ranking/fitted/refit.py DATA [--only kinds|network|plain|opinions] [--folds DIR]

DATA holds the folders train, suites and long, as docs/ranking.md describes. Each stage reads what the last one wrote.
With --folds, half of the fitted suites' sources are left out, and the weights go to DIR for `ctxbudget-bench --folds`.
"""

import argparse
import gc
import json
import multiprocessing
import random
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import kind_training
import numpy as np
import sources
import torch
import training
from synonyms import Synonyms
from synthesis import Synthesis

from ctxbudget.compressors.ranking import models, network, vectors
from ctxbudget.compressors.ranking.scorer import directions_of
from ctxbudget.compressors.wording import kinds

STAGES = ("kinds", "network", "plain", "opinions")
SCALE, EPOCHS = 0.5, 6  # the scale is that of each of the two workers
PLAIN = 90  # examples from each source, so that none of them leads
OPINIONS = {"accurate": 110, "embedding": 30}  # examples for each worker

Weights = dict[str, np.ndarray]


def in_two_workers(work: Callable[[int, Connection], Weights]) -> Weights:
    """Both end with the same weights."""
    gc.freeze()  # or the collector would copy all the sources' memory into the child
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    other = context.Process(target=work, args=(1, theirs), daemon=True)
    other.start()
    theirs.close()
    return work(0, ours)


def save(path: Path, parts: dict[str, Weights]) -> None:
    """The other parts of the shipped file are kept."""
    with np.load(network.WEIGHTS) as file:
        arrays = {
            name: file[name]
            for name in file.files
            if name.split("/")[0] in {*OPINIONS, "network", "gists", "plain"} - {*parts}
        }
    arrays |= {f"{part}/{name}": values for part, own in parts.items() for name, values in own.items()}
    np.savez_compressed(path, version=network.VERSION, **arrays)
    network.fitted.cache_clear()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=STAGES)
    parser.add_argument("--folds", type=Path)
    arguments = parser.parse_args()
    stages = ["network"] if arguments.folds else [arguments.only] if arguments.only else STAGES
    torch.set_num_threads(1)
    sets, suites = sources.training_sets(arguments.data), sources.fitted_suites(arguments.data)
    words = models.word_vectors(vectors.MODEL, download=True)
    synonyms = Synonyms(words, " ".join(page.text for page in sets["selqa-en"].pages))
    if arguments.folds:
        arguments.folds.mkdir(parents=True, exist_ok=True)
        left_out = {own.id: 0 for source in suites.values() for own in source.examples if sources.is_held_out(own)}
        (arguments.folds / "folds.json").write_text(json.dumps(left_out))
        for source in suites.values():
            source.examples = [example for example in source.examples if example.id not in left_out]

    if "kinds" in stages:
        table, unseen = kind_training.fit(sets | suites, synonyms, fold=0)
        right = [
            kinds.KINDS[table[kinds.features(text)].astype(float).sum(axis=0).argmax()] == kind for text, kind in unseen
        ]
        print(f"kinds: {np.mean(right):.0%} right on patterns that were left out", flush=True)
        np.save(kinds.WEIGHTS, kind_training.fit(sets | suites, synonyms)[0])
    if "network" in stages:
        chance = random.Random(0)
        pages = [chance.choice(source.pages) for source in sets.values() for _ in range(600)]
        gists = training.gist_directions(words, [chance.choice(sources.sentences(page) or ["a"]) for page in pages])
        directions = words.directions(gists["anchors"], mixture := gists["mixture"].astype(np.float32))

        def fit_network(worker: int, peer: Connection) -> Weights:
            examples = Synthesis(sets, suites, synonyms, worker).examples(SCALE)
            samples = [sample for example in examples if (sample := training.sample_of(example, words, directions))]
            print(f"worker {worker}: {len(samples)} examples, gists of {mixture.shape[1]}", flush=True)
            gc.freeze()
            return training.train(samples, EPOCHS, peer)

        path = arguments.folds / "0.npz" if arguments.folds else network.WEIGHTS
        save(path, {"network": in_two_workers(fit_network), "gists": gists})
        print(f"wrote {path}", flush=True)
    if "plain" in stages:
        by_source = defaultdict(list)
        for example in Synthesis(sets, suites, synonyms, 0).examples(0.12):
            by_source[example.source].append(example)
        chosen = [example for own in by_source.values() for example in own[:: max(1, len(own) // PLAIN)][:PLAIN]]
        samples = [sample for own in chosen if (sample := training.sample_of(own, words, directions_of(words)))]
        save(network.WEIGHTS, {"plain": training.train_plain(samples)})
    for ranker, count in OPINIONS.items() if "opinions" in stages else ():

        def fit_opinion(worker: int, peer: Connection, ranker: str = ranker, count: int = count) -> Weights:
            return training.train_opinion(
                Synthesis(sets, suites, synonyms, 2 + worker).natural(count), ranker, words, peer
            )

        save(network.WEIGHTS, {ranker: in_two_workers(fit_opinion)})
        print(f"weighed the {ranker} ranker's opinion", flush=True)


if __name__ == "__main__":
    main()
