"""Fit the classifier of kinds, on the patterns in questions.txt and the sets' questions, all model-labelled."""

import random
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
import torch
from sources import Source, sentences
from synonyms import Synonyms
from torch.nn import functional

from ctxbudget.compressors.sentences import CJK
from ctxbudget.compressors.wording import kinds

Labelled = list[tuple[str, str]]

_COPIES = 30  # of each pattern
_FROM_A_SET = 300
_LINK = "https://a.example/page"
_CUES = {
    "several facts": r"\?.+\?|？.+？|\b(?:difference|compared?|both|respectively)\b"
    r"|\band (?:what|when|who|how|where)\b|分[别別]|区别",
    "procedure": r"\bhow (?:to|do i|can i|should i)\b|\bsteps\b|怎么(?!样|回事)|教程|步骤|做法",
    "explanation": r"\b(?:why|describe|explain|summari[sz]e|discuss\w*|think)\b"
    r"|\bhow (?:did|does|do|is|are|was|can)\b|[为為]什[么麼]|[为為]何|如何|原因",
    "list": rf"\bwhat (?:are|were)\b|^which {kinds.PLURAL}(?!is|was)|哪些|哪[几幾]",
}
_WITHOUT_A_CUE = {"multihop-en": "several facts"} | dict.fromkeys(
    ("howto-zh", "dureader-zh", "expertqa-en", "qmsum-en", "doc2dial-en", "mtrag-en", "webcite-en"), "explanation"
)
_ASKING = re.compile(
    r"[是有在]?(?:什[么麼]|哪[一个個些里裡]*|多少|[谁誰])|[?？]|\b(?:wh\w+|how|is|was|are|were|did|does|the) ", re.I
)
_AROUND = (
    (
        ["", "", "", "", "Please ", "Hi! ", "Quick one: ", "Thanks. ", "OK, now ", "This is for work. "],
        ["", "", "", " Thanks!", " Keep it clear.", " Cite sources."],
    ),
    (
        ["", "", "", "", "请", "请问", "帮我看看，", "你好，", "好的，", "麻烦"],
        ["", "", "", "？", "。", "，谢谢", "，注明来源"],
    ),
)


def _patterns() -> dict[str, tuple[list[str], list[str]]]:
    """Under each heading, the English patterns and the Chinese ones."""
    text = (Path(__file__).parent / "questions.txt").read_text(encoding="utf-8")
    found = {}
    for name, body in re.findall(r"^\[(.+)\]\n([^[]+)", text, re.M):
        listed = [pattern for line in body.splitlines() for pattern in line.split("|")]
        found[name] = [p for p in listed if p.isascii()], [p for p in listed if not p.isascii()]
    return found


PATTERNS = _patterns()


def filled(pattern: str, chance: random.Random, topic: str, other: str, pasted: str = "") -> str:
    is_chinese = not pattern.isascii()
    number = chance.choice(["3", "5", "10", "12", *(["三", "五", "十"] if is_chinese else ["five", "ten"])])
    task = chance.choice(PATTERNS["things to do"][is_chinese])
    first, second = chance.sample(PATTERNS["details"][is_chinese], 2)
    error = chance.choice(PATTERNS["errors"][False])
    return pattern.format(x=topic, y=other, a=first, b=second, v=task, e=error, n=number, u=_LINK, t=pasted)


def joined(questions: list[str], subject: str, chance: random.Random) -> str:
    """One question that asks all of these: one after the other, or in a few words each."""
    is_chinese = bool(re.search(f"[{CJK}]", questions[0]))
    if chance.random() < 0.5:
        joint = chance.choice(["，", "？", "，以及"] if is_chinese else [", and ", ", and ", "? ", " and "])
        return joint.join(question.rstrip("？?") for question in questions) + "?"
    parts = [_ASKING.sub("", question.replace(subject, "")).strip(" 的") for question in questions]
    shared = len([*takewhile(lambda letters: len({*letters}) == 1, zip(*parts, strict=False))]) * is_chinese
    joint = chance.choice(["和", "与", "、", "及"] if is_chinese else [" and "])
    forms = ["{}的{}", "{}{}是什么？", "{}的{}分别是多少", "{}{}是谁"] if is_chinese else ["{} {}", "What are {}'s {}?"]
    return chance.choice(forms).format(subject, joint.join([parts[0], *(part[shared:] for part in parts[1:])]))


def _written(
    sources: dict[str, Source], synonyms: Synonyms, chance: random.Random, fold: int | None
) -> Iterator[tuple[str, str, bool]]:
    for is_chinese, pages in enumerate((sources["qed-en"].pages, sources["cmrc2018-zh"].pages)):
        before, after = _AROUND[is_chinese]

        topics = [page.title for page in pages[:300]] + PATTERNS["topics"][is_chinese] * 10
        topics += [f"{2000 + place % 26}{'年' if is_chinese else ' '}{name}" for place, name in enumerate(topics[:200])]
        # Phrases of the sets' own questions, or their small words would all speak for the sets' kind.
        asked = [example.question.text for example in sources[("selqa-en", "cmrc2018-zh")[is_chinese]].examples[:1200]]
        cores = [_ASKING.sub("", text) for text in asked]
        topics += [
            core[: chance.randint(4, 12)] if is_chinese else " ".join(core.split()[-chance.randint(3, 7) :])
            for core in cores
        ]
        for kind in kinds.KINDS:
            for place, pattern in enumerate(PATTERNS[kind][is_chinese]):
                is_out = place % 5 == fold
                for _ in range(_COPIES):
                    worded = pattern if is_out else synonyms.reworded(pattern, chance.choice([0, 0.3]), chance)
                    pasted = sentences(chance.choice(pages))
                    text = chance.choice(before) + filled(worded, chance, *chance.sample(topics, 2), " ".join(pasted))
                    # Any kind may come with a long background, or length alone would speak for a pasted text.
                    scene = " ".join(sentences(chance.choice(pages))[: chance.choice([0, 0, 0, 0, 0, 1, 3, 6])])
                    if not scene and chance.random() < 0.4:
                        told = chance.sample(PATTERNS["backgrounds"][is_chinese], chance.randint(1, 3))
                        scene = " ".join(filled(line, chance, *chance.sample(topics, 2)) for line in told)
                    link = _LINK * (chance.random() < 0.25)  # and with the address of a page to look in
                    text = " ".join(chance.sample([scene, text + chance.choice(after), link], 3)).strip()
                    yield text, kind, is_out


def _by_rule(question: str, source: str) -> tuple[str, str]:
    cued = (kind for kind, cue in _CUES.items() if re.search(cue, question, re.I))
    return question, next(cued, _WITHOUT_A_CUE.get(source, "fact"))


def _of_sets(sources: dict[str, Source], chance: random.Random) -> Iterator[tuple[str, str]]:
    for source in sources.values():
        for example in chance.sample(source.examples, min(_FROM_A_SET, len(source.examples))):
            yield _by_rule(example.question.text, source.name)
    for name in ("cmrc2018-zh", "selqa-en"):
        pairs = [(page, examples[:2]) for page, examples in sources[name].by_page.items() if len(examples) > 1]
        for page, pair in pairs[: 3 * _FROM_A_SET]:
            yield joined([example.question.text for example in pair], page.title, chance), "several facts"
            yield from (_by_rule(example.question.text, name) for example in pair)  # so that only the joint differs


def fit(sources: dict[str, Source], synonyms: Synonyms, fold: int | None = None) -> tuple[np.ndarray, Labelled]:
    """The table of weights, and the questions of the fifth of the patterns that `fold` left out."""
    chance = random.Random(0)
    written = list(_written(sources, synonyms, chance, fold))
    labelled = [(text, kind) for text, kind, is_out in written if not is_out] + list(_of_sets(sources, chance))
    features = [kinds.features(text) for text, _ in labelled]
    places, sizes = torch.tensor([slot for row in features for slot in row]), torch.tensor([*map(len, features)])
    scale, truth = (sizes**-0.5).repeat_interleave(sizes), torch.tensor([kinds.KINDS.index(k) for _, k in labelled])
    torch.manual_seed(0)
    table = torch.zeros(kinds.BUCKETS, len(kinds.KINDS), requires_grad=True)
    optimiser = torch.optim.Adam([table], 0.3)
    for _ in range(60):
        kept = scale * (torch.rand(len(scale)) > 0.4) / 0.6  # so that no one word of a pattern carries it
        scores = functional.embedding_bag(places, table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=kept)
        optimiser.zero_grad()
        (functional.cross_entropy(scores, truth, truth.bincount() ** -0.5) + 1e-5 * table.square().sum()).backward()
        optimiser.step()
    return table.detach().numpy().astype(np.float16), [(text, kind) for text, kind, is_out in written if is_out]
