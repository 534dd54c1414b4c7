"""The mixture of training examples, and the kinds of example that the sets lack."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from kind_training import PATTERNS, filled, joined
from searching import WORD, others_on
from sources import Example, Source, sentences
from talking import Talking

from ctxbudget.compressors.documents import Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.sentences import CJK

# How many examples each set gives as they are, for a scale of 1.
_PLAIN = {
    "cmrc2018-zh": 800, "drcd-zh": 500, "qed-en": 700, "selqa-en": 600, "covidqa-en": 400, "fairytaleqa-en": 300,
    "doc2dial-en": 500, "clapnq-en": 1200, "fetaqa-en": 1100, "tatqa-en": 400, "qmsum-en": 100, "vcsum-zh": 100,
    "dureader-zh": 570, "expertqa-en": 200, "mtrag-en": 900, "quotesum-en": 540,
}  # fmt: skip
_SUITE_COPIES = 4
_WEIGHTS = {
    "howto-zh": 1.6, "webcite-en": 2, "finance-en": 2, "meeting-zh": 1.5, "agent-en": 6, "followup-en": 2,
    "multihop-en": 12, "cross-lingual": 1.4, "history-zh": 0.7, "dureader-zh": 0.75, "fetaqa-en": 0.5, "clapnq-en": 0.5,
    "mtrag-en": 0.5, "quotesum-en": 1, "cmrc2018-zh": 0.45, "drcd-zh": 0.45, "qed-en": 0.45, "qmsum-en": 0.1,
    "vcsum-zh": 0.1, "_conversation": 0.7, "_small_talk": 1.2, "_digest": 0.5, "_several_parts": 2.5, "_manual": 1,
    "_report": 0.6,
}  # fmt: skip
_ARTICLES = ("cmrc2018-zh", "drcd-zh", "selqa-en", "qed-en")
_NAME = re.compile(rf"(?<=[a-z] )[A-Z][a-z]+(?: [A-Z][a-z]+)*|(?<=[由在是于和与為於與])[{CJK}]{{3}}")
_CODE = [
    "import {a}",
    "{a} = {b}.{c}({d}=1)",
    "for {a} in {b}:",
    "    print({c})",
    "$ {a} --{b} {c}",
    '{{"{a}": "{b}"}}',
    "def {a}({b}):",
]
_TWINS = ["{}.{}.{}", "E{}{}{}", "20{1}{2}", "X-{}0{}{}", "GX {}{}{}0", "Model {1}{2}", "ERR_{}0{}{}"]


def weight_of(source: str) -> float:
    """How often its examples are drawn. Real questions over real search results teach far more than the others."""
    return _WEIGHTS.get(source, 0.3)


def is_typical(source: str) -> bool:
    """Whether its facts can be found by the question's words."""
    return source not in ("qmsum-en", "vcsum-zh", "_digest", "_report")


def _prose(page: Document) -> list[str]:
    return [sentence for sentence in sentences(page) if not sentence.startswith("#")]


class Synthesis(Talking):
    def examples(self, scale: float) -> Iterator[Example]:
        for name, count in _PLAIN.items():
            shuffled = self.chance.sample(self.sets[name].examples, len(self.sets[name].examples))
            for place in range(int(count * scale)):
                yield self._served(self._reworded(shuffled[place % len(shuffled)]), self.sets[name])
        for source in self.suites.values():
            for copy in range(max(1, round(_SUITE_COPIES * scale))):
                yield from (self._shuffled(example, source) if copy else example for example in source.examples)
        makers: dict[Callable[[Source], Example | None], int] = {
            self._several_parts: 1200, self._two_hops: 600, self._conversation: 900, self._small_talk: 900,
            self._report: 200, self._digest: 400, self._comparison: 250, self._manual: 400, self._near_twins: 400,
        }  # fmt: skip
        for make, count in makers.items():
            made = (make(self.sets[self.chance.choice(_ARTICLES)]) for _ in range(int(count * scale)))
            yield from (replace(example, source=make.__name__) for example in made if example)

    def natural(self, count: int) -> list[Example]:
        """Examples in the sets' own words, for a transformer, which made-up wording would mislead."""
        sources = [*self.suites.values(), *self.sets.values()]
        picked = [(self.chance.choice(source.examples), source) for source in self.chance.choices(sources, k=count)]
        return [e if source.name in self.suites else self._served(e, source, restates=False) for e, source in picked]

    def _several_parts(self, source: Source) -> Example:
        first = self.chance.choice(source.examples)
        near = [first.documents[0]] if self._happens(0.5) else source.closest(first.question.text, 4, self.chance)
        others = others_on(near, source, first)
        parts = [first, *self.chance.sample(others, min(len(others), self.chance.choice([1, 1, 1, 2])))]
        text = joined([part.question.text for part in parts], first.documents[0].title, self.chance)
        pages = list(dict.fromkeys(page for part in parts for page in part.documents))
        facts = [fact for part in parts for fact in part.facts]
        question = Question(text, self.chance.choice([(text,), (text,), tuple(part.question.text for part in parts)]))
        if self._happens(0.15):  # a follow-up that names the new part alone, and leaves the rest to the query
            question = Question(first.question.text, (text,), parts[-1].question.text)
        return self._served(Example(source.name, question, pages, facts), source)

    def _two_hops(self, source: Source) -> Example | None:
        """The question describes its subject by a sentence on another page, which alone gives the name."""
        tried = (self.chance.choice(source.examples) for _ in range(30))
        last = next((asked for asked in tried if asked.documents[0].title.lower() in asked.question.text.lower()), None)
        other = self.chance.choice(source.pages)
        named = [sentence for sentence in sentences(other) if _NAME.search(sentence) and 20 < len(sentence) < 300]
        if not last or not named:
            return None
        subject, sentence = last.documents[0].title, self.chance.choice(named[:3])
        bridge = _NAME.sub(lambda _: subject, sentence, 1)
        hint = self._some_words(_NAME.sub("", sentence, 1), 0.3)[: 12 if source.is_chinese else 40]
        described = f"{other.title}{hint}的" if source.is_chinese else f"the one that {other.title} {hint} "
        text = re.sub(re.escape(subject), lambda _: described, last.question.text, flags=re.I)
        pages = [Document(other.text.replace(sentence, bridge), other.title), *last.documents]
        served = self._served(Example(source.name, Question(text, (text,)), pages, [[bridge], *last.facts]), source)
        return replace(served, documents=[page for page in served.documents if sentence not in page.text])

    def _asks(self, kind: str, source: Source, topic: str, needs_topic: bool) -> Question:
        patterns = [pattern for pattern in PATTERNS[kind][source.is_chinese] if ("{x}" in pattern) == needs_topic]
        text = filled(self.chance.choice(patterns), self.chance, topic, topic)
        return Question(text, (self.chance.choice([text, topic or text]),))

    def _report(self, source: Source) -> Example | None:
        """A report needs whatever anyone asked of the pages on its topic."""
        source = self.sets[self.chance.choice([source.name, "covidqa-en", "selqa-en"])]
        title = self.chance.choice(source.examples).documents[0].title
        pages = source.closest(title, 10, self.chance)
        on_topic = [page for place, page in enumerate(pages) if page.title == title or place < 6]
        facts = [fact for page in on_topic for example in source.by_page.get(page, ())[:8] for fact in example.facts]
        if not facts:
            return None
        return self._dressed(Example("", self._asks("report", source, title[:60], True), pages, facts))

    def _digest(self, source: Source) -> Example:
        """A list needs the opening of each page that is an item."""
        topic = self.chance.choice(source.pages).title * self._happens(0.5)
        pages = [page for page in source.closest(topic, self.chance.randint(8, 16), self.chance) if sentences(page)]
        facts = [_prose(page)[:2] for page in pages[: self.chance.randint(7, 14)]]
        return self._dressed(Example("", self._asks("list", source, topic, bool(topic)), pages, [*filter(None, facts)]))

    def _manual(self, source: Source) -> Example | None:
        """A how-to needs the section under the heading that it names, and above all the code there."""
        chance, sections = self.chance, []
        near = source.closest(chance.choice(source.pages).title, 8, chance)
        for passage in [passage for page in near for passage in self._passages(page)][:24]:
            words = re.findall(rf"[A-Za-z]{{4,}}|[{CJK}]{{2}}", passage.text) + ["item"] * 3
            names = [word.lower() for word in words if word.isascii()]
            lines = [
                line.format(**dict(zip("abcd", chance.choices(names, k=4), strict=True)))
                for line in chance.choices(_CODE, k=chance.randint(1, 12))
            ]
            prose = _prose(passage)[: chance.randint(0, 4)]
            steps = [f"{number}. {step}" for number, step in enumerate(prose, 1)] if self._happens(0.3) else []
            code = ["```\n" + "\n".join(lines) + "\n```"] * self._happens(0.7)
            sections.append((" ".join(chance.sample(words, chance.randint(1, 3))).capitalize(), steps or prose, code))
        heading, prose, code = chance.choice(sections)
        text = "\n\n".join(part for title, said, shown in sections for part in (f"## {title}", *said, *shown))
        pages = [Document(text, chance.choice(["", "Manual"])), *chance.sample(source.pages, chance.choice([0, 0, 3]))]
        facts = [[block] for block in (*prose, *code, *code)]
        return Example("", self._asks("procedure", source, heading.lower(), True), pages, facts) if facts else None

    def _comparison(self, source: Source) -> Example:
        """Two things are compared, and a table has a column for each. Every row of it is needed."""
        chance, pages = self.chance, source.closest(self.chance.choice(source.pages).title, 6, self.chance)
        names = [(page.title or page.text)[:24].strip() for page in pages[:2]]
        words = [word.strip() for page in pages for word in WORD.findall(page.text) if word.strip().isalnum()]

        def row(*cells: str) -> str:
            return f"| {' | '.join(cells)} |"

        def cell() -> str:
            return chance.choice([chance.choice(words), str(chance.randint(1, 999)), "✅", "no"])

        rows = [row(" ".join(chance.choices(words, k=2)), cell(), cell()) for _ in range(chance.randint(3, 12))]
        table = "\n".join([row(chance.choice(words), *names), row("---", "---", "---"), *rows])
        at = chance.choice([0, *(block.end for block in analyse(pages[0]).blocks)])
        pages[0] = Document(f"{pages[0].text[:at]}\n\n{table}\n\n{pages[0].text[at:]}", pages[0].title)
        patterns = [form for form in PATTERNS["several facts"][source.is_chinese] if "{x}" in form and "{y}" in form]
        text = filled(chance.choice(patterns), chance, *names)
        facts = [[fact] for fact in (*rows, *(opening for page in pages[:2] for opening in sentences(page)[:1]))]
        return self._dressed(Example("", Question(text, (text,)), pages, facts))

    def _near_twins(self, source: Source) -> Example | None:
        """The same words about another version, year or model are not the answer."""
        chance, example = self.chance, self.chance.choice(source.examples)
        page, evidence, form = example.documents[0], example.facts[0][0], chance.choice(_TWINS)
        names = list(dict.fromkeys(form.format(4, chance.randint(1, 2), chance.randint(0, 9)) for _ in range(4)))
        said = WORD.findall(evidence)
        at, share = chance.randint(0, len(said) // 2), chance.choice([0.9, 1])
        twins = [f"{''.join(said[:at])}{name} {self._some_words(''.join(said[at:]), share)}".strip() for name in names]
        around = page.text if self._happens(0.6) else evidence
        pages = [Document(around.replace(evidence, twin), page.title) for twin in twins]
        text = f"{names[0]} {example.question.text}"
        others = [other for other in source.closest(text, 5, chance) if other != page]
        return self._dressed(Example("", Question(text, (text,)), pages + others, [twins[:1]]))
