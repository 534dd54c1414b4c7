"""Refit weights.json. A maintainer's script: it is not installed, and it needs torch.

    python compressors/ranking/fitted/refit.py CASES [--folds DIR]

With --folds it also writes weights that each leave a quarter of the cases out, for `ctxbudget-bench evidence --folds`.
"""

import argparse
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from ctxbudget import Budget
from ctxbudget.benchmarks.cases import Case, find, load, normal
from ctxbudget.compressors.ranking import models, network, vectors
from ctxbudget.compressors.ranking.corpus import Corpus
from ctxbudget.compressors.ranking.features import Columns, Layout, first_features
from ctxbudget.compressors.ranking.matching import Matches
from ctxbudget.compressors.ranking.shortlist import Shortlist
from ctxbudget.fitting import Job
from ctxbudget.history import recall
from ctxbudget.history.turns import group
from ctxbudget.planning.labels import label
from ctxbudget.planning.units import Units

FITTED_ON = (
    "RealTime QA (no licence stated), RGB (CC BY-NC-SA 4.0), HotpotQA (CC BY-SA 4.0), MuSiQue (CC BY 4.0), "
    "XQuAD (CC BY-SA 4.0), WebDancer (Apache-2.0), TREC CAsT 2021 (MIT), LoCoMo (CC BY-NC 4.0)"
)
FOLDS = 4
UNITS = {"fast": (3, 6), "lexical": (2, 3)}
EPOCHS, BATCHES = 30, 12
DECAY, DROPOUT = 6e-3, (0.1, 0.25)  # a thousand cases are few; without both, the networks learn them by heart
EACH = 0.3  # the weight of every evidence sentence in the loss, beside that of any one of a group
ROWS, GROUPS = 256, 6  # of a case


@dataclass
class Example:
    case: Case
    layout: Layout
    matches: Matches
    columns: Columns
    groups: np.ndarray  # [sentence, evidence group]


def folds(cases: list[Case]) -> dict[str, int]:
    """Cases about one conversation, topic, article or week share a fold. Their ids differ only at the end."""
    documents: dict[str, dict[str, int]] = {}
    result = {}
    for case in cases:
        name = case.id.rpartition("/")[2]
        document = name[:6] if re.fullmatch(r"[0-9a-f]{24}", name) else re.sub(r"[-_]\d+$", "", name)
        seen = documents.setdefault(case.suite, {})
        result[case.id] = seen.setdefault(document, len(seen)) % FOLDS
    return result


def example(case: Case, ranker: str) -> Example:
    job = Job(case.request, Budget(), None)
    *past, turn = group(label(job.conversation.messages, job.kit))
    searches = list(Units(turn, (), job.ceiling.tokens, False, job.kit).searches.values())
    if searches:
        materials = [material for search in searches for text in search.texts for material in text.materials]
        documents = [d for own in job.kit.compressor.distinct(materials) for d in own if not d.refused]
        queries = dict.fromkeys(query for search in searches for query in search.question.queries)
        question = replace(turn.task, queries=tuple(queries))
    else:
        documents = [passage.document for passage in recall.said(past, None)]
        question = replace(turn.task, context="")
    layout = Layout(Corpus(documents), dialogue=not searches)
    matches = Matches(question, layout.corpus, models.word_vectors(vectors.MODEL, True) if ranker == "fast" else None)
    return Example(case, layout, matches, first_features(question, layout, matches), labels(case, layout))


def labels(case: Case, layout: Layout) -> np.ndarray:
    """Titles count only where no sentence holds the evidence. Evidence that spans sentences needs each of them."""
    sentences = [normal(layout.corpus.text(row)) for row in layout.rows]
    titles = [normal(layout.corpus.text(row)) for row in layout.titles]
    groups = []
    for fact in case.evidence:
        options = [normal(option) for option in fact]
        for texts in (sentences, titles):
            holds = [any(find(option, text) for option in options) for text in texts]
            if any(holds):
                groups.append(holds)
                break
        else:
            parts = {text for text in sentences if len(text) > 15 and text in options[0]}
            groups += [[text == part for text in sentences] for part in sorted(parts)]
    return np.array(groups, bool).reshape(-1, len(sentences)).T


def _padded(inputs: list[Columns], groups: list[np.ndarray]) -> tuple[torch.Tensor, ...]:
    """Features, log-weights and labels. Of a long case, a weighted sample stands for the unlikely sentences."""
    names, random = list(inputs[0]), np.random.default_rng(0)
    width = min(ROWS, max(map(len, groups)))
    tables = np.zeros((len(inputs), width, len(names)), np.float32)
    offsets = np.full((len(inputs), width), -1e4, np.float32)
    evidence = np.zeros((len(inputs), GROUPS, width), np.float32)
    for i, (columns, marks) in enumerate(zip(inputs, groups, strict=True)):
        rows, likely = np.arange(len(marks)), ROWS * 5 // 8
        offsets[i, : len(rows)] = 0
        if len(rows) > ROWS:
            crude = columns["words"] + columns["words led up to"] + columns["words nearby"] + columns.get("meaning", 0)
            order = np.argsort(-(crude + 9 * marks.any(axis=1) * (marks.sum() < 20)))
            rows = np.concatenate((order[:likely], random.choice(order[likely:], ROWS - likely, replace=False)))
            offsets[i, likely:] = np.log((len(marks) - likely) / (ROWS - likely))
        tables[i, : len(rows)] = network.stack(columns, names)[rows]
        evidence[i, : min(GROUPS, marks.shape[1]), : len(rows)] = marks[rows].T[:GROUPS]
    return tuple(map(torch.as_tensor, (tables, offsets, evidence)))


def train(
    inputs: list[Columns], groups: list[np.ndarray], weights: list[float], units: int, dropout: float
) -> network.Network:
    """A softmax over each case's sentences, rewarded for its mass on any sentence of each group."""
    torch.manual_seed(0)
    tables, offsets, evidence = _padded(inputs, groups)
    mean, spread = tables[offsets > -1].mean(0), tables[offsets > -1].std(0) + 1e-3
    tables, width = (tables - mean) / spread, tables.shape[2]
    present = (evidence.sum(2) > 0).float()
    worth = present * torch.tensor(weights)[:, None] / present.sum(1, keepdim=True).clamp(min=1) ** 0.5
    worth *= BATCHES / worth.sum()
    parameters = [0.1 * torch.randn(width, units), 0.3 * torch.randn(units), torch.zeros(width), torch.zeros(units)]
    hidden, output, linear, bias = (parameter.requires_grad_() for parameter in parameters)
    optimiser = torch.optim.Adam(parameters, 0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS * BATCHES)
    batches = [(tables[i], offsets[i], evidence[i], worth[i]) for i in torch.randperm(len(tables)).chunk(BATCHES)]
    for table, offset, marks, weight in batches * EPOCHS:
        table = table * ((torch.rand(len(table), 1, width) > dropout) / (1 - dropout))
        log_shares = torch.log_softmax(torch.relu(table @ hidden + bias) @ output + table @ linear + offset, 1)[:, None]
        any_one = torch.log((marks * log_shares.exp()).sum(2) + 3e-3)
        each = (marks * log_shares.clamp(min=-12)).sum(2) / marks.sum(2).clamp(min=1)
        loss = -((any_one + EACH * each) * weight).sum() / (1 + EACH)
        optimiser.zero_grad()
        (loss + DECAY * sum(parameter.square().sum() for parameter in parameters[:3])).backward()
        optimiser.step()
        schedule.step()
    into = hidden / spread[:, None]
    layers = (torch.vstack((into, bias - mean @ into)), output, linear / spread)
    return network.Network(list(inputs[0]), *(layer.detach().numpy() for layer in layers))


def fit_networks(examples: list[Example], ranker: str) -> list[network.Network]:
    sizes = Counter(e.case.suite for e in examples)
    weights = [sizes[e.case.suite] ** -0.5 for e in examples]  # a large suite says more, but must not drown the rest
    first = train([e.columns for e in examples], [e.groups for e in examples], weights, UNITS[ranker][0], DROPOUT[0])
    inputs, groups = [], []
    for e in examples:
        shortlist = Shortlist(e.layout, e.matches, first(e.columns))
        inputs.append(shortlist.features(e.columns))
        groups.append(e.groups[shortlist.best])
    return [first, train(inputs, groups, weights, UNITS[ranker][1], DROPOUT[1])]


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
    examples = {ranker: [example(case, ranker) for case in cases] for ranker in UNITS}
    write(Path(__file__).parent / "weights.json", {ranker: fit_networks(examples[ranker], ranker) for ranker in UNITS})
    if arguments.folds:
        arguments.folds.mkdir(parents=True, exist_ok=True)
        fold_of = folds(cases)
        (arguments.folds / "folds.json").write_text(json.dumps(fold_of))
        for fold in range(FOLDS):
            rest = {ranker: [e for e in own if fold_of[e.case.id] != fold] for ranker, own in examples.items()}
            write(arguments.folds / f"{fold}.json", {ranker: fit_networks(rest[ranker], ranker) for ranker in UNITS})


if __name__ == "__main__":
    main()
