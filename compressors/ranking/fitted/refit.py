"""Refit weights.json, or cross-validate the recipe. A maintainer's script: it is not installed, and it needs torch.

python compressors/ranking/fitted/refit.py CASES             # fit on every case, and write weights.json
python compressors/ranking/fitted/refit.py CASES --folds DIR # write one weights file for each held-out fold
"""

import argparse
import json
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ctxbudget import Budget
from ctxbudget.benchmarks.cases import Case, find, load, normal
from ctxbudget.compressors.ranking import models, network, vectors
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import Columns, Layout, first_features, second_features
from ctxbudget.compressors.ranking.matching import Matches
from ctxbudget.compressors.sources import drop_duplicates
from ctxbudget.fitting import Job, scorer_for
from ctxbudget.history import recall
from ctxbudget.planning.planner import Planner
from ctxbudget.planning.reading import annotate

FITTED_ON = (
    "RealTime QA (no licence stated), RGB (CC BY-NC-SA 4.0), HotpotQA (CC BY-SA 4.0), MuSiQue (CC BY 4.0), "
    "XQuAD (CC BY-SA 4.0), WebDancer (Apache-2.0), TREC CAsT 2021 (MIT), LoCoMo (CC BY-NC 4.0)"
)
FOLDS = 4
UNITS = (8, 16)
EPOCHS = 40
BATCHES = 12
DECAY = 1e-3


@dataclass
class Example:
    case: Case
    layout: Layout
    matches: Matches
    columns: Columns
    groups: np.ndarray  # [sentence, evidence group]


def fold_of(case: Case) -> int:
    """Cases about one conversation, topic, article or week share a fold. Their ids differ only at the end."""
    name = case.id.rpartition("/")[2]
    source = name[:6] if re.fullmatch(r"[0-9a-f]{24}", name) else re.sub(r"[-_]\d+$", "", name)
    return zlib.crc32(source.encode()) % FOLDS


def example(case: Case, ranker: str) -> Example:
    job = Job(case.request, Budget(), None)
    annotate(job.conversation.messages, job.budget.results, job.meter.text)
    planner = Planner(job.conversation.messages, job.budget, scorer_for(job.budget), job.meter.text)
    question, slots = planner.current.question, planner.current.slots
    if slots:
        sources = [s for reply in drop_duplicates([slot.reply.sources for slot in slots]) for s in reply if s]
    else:
        sources = [passage.source for passage in recall.said(planner.history.turns, None)]
        question = type(question)(question.text)
    layout = Layout(Corpus(sources), dialogue=not slots)
    matches = Matches(question, layout.corpus, models.word_vectors(vectors.MODEL, True) if ranker == "fast" else None)
    return Example(case, layout, matches, first_features(question, layout, matches), labels(case, layout))


def labels(case: Case, layout: Layout) -> np.ndarray:
    """Titles count only where no sentence holds the evidence. Evidence that spans sentences needs each of them."""
    sentences = [normal(layout.corpus.text(row)) for row in layout.rows]
    titles = [normal(layout.corpus.text(row)) for row in layout.titles]
    groups = []
    for group in case.evidence:
        options = [normal(option) for option in group]
        for texts in (sentences, titles):
            holds = [any(find(option, text) for option in options) for text in texts]
            if any(holds):
                groups.append(holds)
                break
        else:
            parts = {text for text in sentences if len(text) > 15 and text in options[0]}
            groups += [[text == part for text in sentences] for part in sorted(parts)]
    return np.array(groups, bool).reshape(-1, len(sentences)).T


def train(inputs: list[Columns], groups: list[np.ndarray], weights: list[float], units: int) -> network.Network:
    """A softmax over each case's sentences, rewarded for its mass on any sentence of each group."""
    torch.manual_seed(0)
    names = list(inputs[0])
    tables = [network.stack(columns, names) for columns in inputs]
    sample = np.concatenate([table[:: 1 + len(table) // 100] for table in tables])
    mean, spread = sample.mean(axis=0), sample.std(axis=0) + 1e-3
    order = np.random.default_rng(0).permutation(len(tables))
    batches = [
        _batch([((tables[i] - mean) / spread, groups[i], weights[i]) for i in order[k::BATCHES]])
        for k in range(BATCHES)
    ]
    hidden, output = torch.nn.Linear(len(names), units), torch.nn.Linear(units, 1, bias=False)
    linear = torch.zeros(len(names), requires_grad=True)
    optimiser = torch.optim.Adam([*hidden.parameters(), output.weight, linear], 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS * BATCHES)
    for table, case_of, positives, group_of, case_of_group, group_weights in batches * EPOCHS:
        odds = (output(torch.tanh(hidden(table)))[:, 0] + table @ linear).clamp(-30, 30).exp()
        totals = torch.zeros(int(case_of[-1]) + 1).index_add(0, case_of, odds)
        masses = torch.zeros(len(case_of_group)).index_add(0, group_of, odds[positives]) / totals[case_of_group]
        loss = -(torch.log(masses + 1e-3) * group_weights).sum() / group_weights.sum()
        size = hidden.weight.square().sum() + output.weight.square().sum() + linear.square().sum()
        optimiser.zero_grad()
        (loss + DECAY * size).backward()
        optimiser.step()
        schedule.step()
    into = hidden.weight.detach().numpy().T / spread[:, None]
    bias = hidden.bias.detach().numpy() - mean @ into
    return network.Network(
        names, np.vstack((into, bias)), output.weight.detach().numpy()[0], linear.detach().numpy() / spread
    )


def _batch(cases: list[tuple[np.ndarray, np.ndarray, float]]) -> list[torch.Tensor]:
    positives, group_of, case_of_group, group_weights, offset = [], [], [], [], 0
    for index, (table, groups, weight) in enumerate(cases):
        for group in groups.T[groups.any(axis=0)]:
            rows = np.flatnonzero(group)
            positives += (rows + offset).tolist()
            group_of += [len(case_of_group)] * len(rows)
            case_of_group.append(index)
            group_weights.append(weight / groups.shape[1] ** 0.5)
        offset += len(table)
    case_of = np.repeat(np.arange(len(cases)), [len(table) for table, _, _ in cases])
    table = np.concatenate([table for table, _, _ in cases])
    return [torch.as_tensor(a) for a in (table, case_of, positives, group_of, case_of_group, group_weights)]


def fit_networks(examples: list[Example]) -> list[network.Network]:
    sizes = Counter(e.case.suite for e in examples)
    weights = [sizes[e.case.suite] ** -0.5 for e in examples]  # a large suite says more, but must not drown the rest
    first = train([e.columns for e in examples], [e.groups for e in examples], weights, UNITS[0])
    inputs, groups = [], []
    for e in examples:
        scores = first(e.columns)
        best = network.shortlist(scores)
        shortlisted = {name: column[best] for name, column in e.columns.items()}
        inputs.append(shortlisted | second_features(e.layout, e.matches, scores, best))
        groups.append(e.groups[best])
    return [first, train(inputs, groups, weights, UNITS[1])]


def write(path: Path, fitted: dict[str, list[network.Network]]) -> None:
    lines = [f'"version": {network.VERSION}', f'"fitted on": {json.dumps(FITTED_ON)}']
    for ranker, pair in fitted.items():
        layers = [
            {
                key: value if key == "features" else np.round(value.astype(float), 3).tolist()
                for key, value in vars(n).items()
            }
            for n in pair
        ]
        lines.append(f'"{ranker}": {json.dumps(layers, separators=(",", ":"))}')
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--folds", type=Path)
    arguments = parser.parse_args()
    cases = load(arguments.cases)
    examples = {ranker: [example(case, ranker) for case in cases] for ranker in ("fast", "lexical")}
    for fold in range(FOLDS) if arguments.folds else [None]:
        fitted = {ranker: fit_networks([e for e in own if fold_of(e.case) != fold]) for ranker, own in examples.items()}
        write(Path(__file__).parent / "weights.json" if fold is None else arguments.folds / f"{fold}.json", fitted)


if __name__ == "__main__":
    main()
