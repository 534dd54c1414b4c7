"""Make training examples that look like a search agent's traffic, from sets that have one page for each question."""

import random
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from kind_training import filled, joined, patterns
from sources import Example, Source, sentences
from synonyms import Synonyms

from ctxbudget.compressors.documents import ANSWER, Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.ranking.terms import content_words
from ctxbudget.compressors.sentences import CJK

# How many examples each set gives as they are, for a scale of 1.
_PLAIN = {
    "cmrc2018-zh": 1500, "drcd-zh": 1000, "qed-en": 1200, "selqa-en": 1700, "covidqa-en": 900, "fairytaleqa-en": 600,
    "doc2dial-en": 1300, "clapnq-en": 600, "fetaqa-en": 500, "tatqa-en": 700, "qmsum-en": 700, "vcsum-zh": 260,
    "dureader-zh": 190, "expertqa-en": 630, "mtrag-en": 620, "quotesum-en": 270,
}  # fmt: skip
_SUITE_COPIES = 2
_ARTICLES = ("cmrc2018-zh", "drcd-zh", "selqa-en", "qed-en")
_WORD = re.compile(rf"[{CJK}]{{1,2}}|[^\s{CJK}]+\s*")
_NAME = re.compile(rf"(?<=[a-z] )[A-Z][a-z]+(?: [A-Z][a-z]+)*|(?<=[由在是于和与為於與])[{CJK}]{{3}}")
_MENU = [
    "[Home](/) [News](/news) [{}](/a) [Contact](/c)",
    "Sign in to read more about {}",
    "首页 登录 注册账号 {}",
    "© {}. All rights reserved.",
]
_CONTROLS = '- textbox "Search" [ref=e1]\n- button "Go" [ref=e2]\n- combobox "Language" [ref=e3]'
_CODE = [
    "import {a}",
    "{a} = {b}.{c}({d}=1)",
    "for {a} in {b}:",
    "    print({c})",
    "$ {a} --{b} {c}",
    '{{"{a}": "{b}"}}',
    "def {a}({b}):",
]
_PATTERNS = patterns()


def _size(documents: list[Document]) -> int:
    return sum(len(document.text.encode(errors="ignore")) for document in documents)


def _holds(document: Document, example: Example) -> bool:
    return any(text in document.text for fact in example.facts for text in fact)


class Synthesis:
    def __init__(self, sets: dict[str, Source], suites: dict[str, Source], synonyms: Synonyms, seed: int) -> None:
        self.sets, self.suites, self.synonyms, self.chance = sets, suites, synonyms, random.Random(seed)

    def examples(self, scale: float) -> Iterator[Example]:
        for name, count in _PLAIN.items():
            own = self.chance.sample(self.sets[name].examples, len(self.sets[name].examples))
            for place in range(int(count * scale)):
                yield self._served(self._reworded(own[place % len(own)]), self.sets[name])
        for source in self.suites.values():
            for copy in range(max(1, round(2 * _SUITE_COPIES * scale))):
                yield from (self._shuffled(example, source) if copy else example for example in source.examples)
        makers: dict[Callable[[Source], Example | None], int] = {
            self._several_parts: 1800, self._open_question: 1500,
            self._two_hops: 900, self._conversation: 1200, self._report: 400,
            self._digest: 200, self._manual: 400, self._near_twins: 250,
        }  # fmt: skip
        for make, count in makers.items():
            made = (make(self.sets[self.chance.choice(_ARTICLES)]) for _ in range(int(count * scale)))
            yield from (replace(example, source=make.__name__) for example in made if example)

    def natural(self, count: int) -> list[Example]:
        """Examples in the sets' own words, for a transformer, which made-up wording would mislead."""
        sources = [*self.suites.values(), *self.sets.values()]
        picked = [(source, self.chance.choice(source.examples)) for source in self.chance.choices(sources, k=count)]
        return [own if source.name in self.suites else self._served(own, source, False) for source, own in picked]

    def _happens(self, probability: float) -> bool:
        return self.chance.random() < probability

    def _some_words(self, text: str, share: float, keep: str = "") -> str:
        """About `share` of its words, with those of `keep` among them."""
        parts = text.split(keep, 1) if keep else [text]
        return keep.join("".join(word for word in _WORD.findall(part) if self._happens(share)) for part in parts)

    def _reworded(self, example: Example) -> Example:
        """The sets' questions copy their evidence more than people do, and stand alone more often."""
        question, page = example.question, example.documents[0]
        text, evidence, context = question.text, example.facts[0][0].lower(), question.context
        if self._happens(0.35):
            text = (
                "".join(w for w in _WORD.findall(text) if w.strip().lower() not in evidence or self._happens(0.55))
                or text
            )
        text = self.synonyms.reworded(text, self.chance.choice([0, 0, 0, 0.4, 0.9]), self.chance)
        query = self.chance.choice([text, text, "", self._some_words(f"{page.title} {text}", 0.7)])
        if page.title and page.title in text and self._happens(0.15):
            other = self.chance.choice(self.sets[example.source].by_page[page]).question.text
            context, query, text = (
                f"{page.title} {other}",
                self.chance.choice([text, ""]),
                text.replace(page.title, "it" if text.isascii() else "它"),
            )
        elif self._happens(0.1):
            scene = self.chance.choice(self.sets[example.source].closest(text, 5, self.chance))
            text = query = " ".join([*(self._some_words(own, 0.6) for own in sentences(scene)[:2]), text])
        return replace(example, question=Question(text, (query,) if query else (), context))

    def _served(self, example: Example, source: Source, restates: bool = True) -> Example:
        """As a search would return it: among close pages, whole or in passages, and with some of it said twice."""
        chance, wanted = self.chance, self.chance.choice([7_000, 12_000, 20_000, 30_000, 45_000])
        pages = list(example.documents)
        for page in source.closest(f"{example.question.text} {pages[0].title * self._happens(0.5)}", 24, chance):
            if page not in pages and _size(pages) < wanted:
                pages.append(page)
        if self._happens(0.35):
            asked = content_words(example.question.text)
            pages = [passage for page in pages for passage in self._passages(page)]
            pages.sort(
                key=lambda page: -99 * _holds(page, example) - len(asked & content_words(page.text)) - chance.random()
            )
            pages = pages[: max(chance.randint(8, 24), sum(_holds(page, example) for page in pages))]
        example = replace(example, documents=pages)
        if restates and len(pages) > 3 and self._happens(0.4 if len(example.facts) < 3 else 0.15):
            example = self._restated(example)
        return self._dressed(example)

    def _passages(self, page: Document) -> list[Document]:
        blocks, step = analyse(page).blocks, self.chance.randint(2, 8)
        if "|" in page.text:
            return [page]
        return [
            Document(page.text[blocks[i].start : blocks[i : i + step][-1].end], page.title)
            for i in range(0, len(blocks), step)
        ]

    def _restated(self, example: Example) -> Example:
        """Pages on one topic repeat each other, in what answers the question and in what does not."""
        chance, pages, facts = self.chance, list(example.documents), [list(fact) for fact in example.facts]
        gold = next((page for page in pages if _holds(page, example)), pages[0])
        others = [[own] for own in sentences(gold) if not any(own in fact for fact in facts)]
        repeated = [(fact, chance.choice([0, 1, 2, 3, 7])) for fact in facts[:3]]
        for said, times in repeated + [
            (own, chance.choice([1, 1, 2, 4])) for own in chance.sample(others, min(5, len(others)))
        ]:
            for place in chance.sample(range(len(pages)), min(times, len(pages))):
                page, answer = pages[place], example.answer * (example.answer in said[0])
                if page is not gold and (own := analyse(page).blocks):
                    padding = self._some_words(chance.choice(sentences(page)), chance.choice([0.1, 0.4])).strip(" .。")
                    text = re.sub(
                        r"[.。!?！？\n|]",
                        "",
                        f"{self._some_words(said[0], chance.uniform(0.5, 0.95), answer)} {padding}",
                    ).strip()
                    said.append(text := text[:1].upper() + text[1:] + ("." if text.isascii() else "。"))
                    at = chance.choice(own[: chance.choice([3, 99])]).end
                    title = self._some_words(gold.title, 0.8) + " " + page.title if self._happens(0.6) else page.title
                    pages[place] = Document(f"{page.text[:at]}\n{text}\n{page.text[at:]}", title)
        return replace(
            example, documents=pages, facts=[[text for text in fact if len(text) > 5] or fact for fact in facts]
        )

    def _dressed(self, example: Example) -> Example:
        """In an engine's order or in none, with or without titles, and with what sites and engines add."""
        chance, lead = self.chance, self.chance.choice([0, 0, 0.4, 0.8])
        pages = sorted(example.documents, key=lambda page: chance.random() - lead * _holds(page, example))
        facts, is_untitled, has_menus = example.facts, self._happens(0.25), self._happens(0.15)
        for place, page in enumerate(pages):
            menu = chance.choice(_MENU).format(self._some_words(f"{page.title} {example.question.text}", 0.6)) + "\n\n"
            pages[place] = Document(menu * has_menus + page.text, "" if is_untitled else page.title)
        if self._happens(0.03):  # an answer box is the engine's best guess, and the model should see it
            box = chance.choice([example.answer or facts[0][0], sentences(pages[0])[0]])
            pages, facts = [Document(f"{box} ({chance.randint(1, 99)})", number=ANSWER), *pages], [*facts, ["<answer>"]]
        elif self._happens(0.015):  # a browsing agent needs a page's fields, whatever it was asked
            pages[0] = replace(pages[0], text=f"{_CONTROLS}\n{pages[0].text}")
            facts = [*facts, [chance.choice(_CONTROLS.splitlines())]]
        return replace(example, documents=pages, facts=facts)

    def _shuffled(self, example: Example, source: Source) -> Example:
        if example.dialogue:
            return example
        pages = [
            page
            for page in example.documents
            if _holds(page, example) or len(example.facts[0][0]) < 40 or self._happens(0.8)
        ]
        more = source.closest(example.question.text, 16, self.chance)[self.chance.choice([8, 12, 16]) :]
        pages = list(dict.fromkeys([*pages, *more]))
        return replace(example, documents=self.chance.sample(pages, len(pages)))

    def _several_parts(self, source: Source) -> Example:
        first = self.chance.choice(source.examples)
        near = [first.documents[0]] if self._happens(0.5) else source.closest(first.question.text, 4, self.chance)
        others = [own for page in near for own in source.by_page.get(page, ()) if own.facts != first.facts]
        parts = [first, *self.chance.sample(others, min(len(others), self.chance.choice([1, 1, 1, 2])))]
        text = joined([own.question.text for own in parts], first.documents[0].title, self.chance)
        pages, facts = (
            list(dict.fromkeys(page for own in parts for page in own.documents)),
            [f for own in parts for f in own.facts],
        )
        return self._served(Example(source.name, Question(text, (text,)), pages, facts), source)

    def _two_hops(self, source: Source) -> Example | None:
        """The question describes its subject by a sentence on another page, which alone gives the name."""
        tried = (self.chance.choice(source.examples) for _ in range(30))
        last = next((own for own in tried if own.documents[0].title.lower() in own.question.text.lower()), None)
        other = self.chance.choice(source.pages)
        named = [own for own in sentences(other) if _NAME.search(own) and 20 < len(own) < 300]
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

    def _conversation(self, source: Source) -> Example:
        """Questions with passages as their answers, or a talk between people with a message or a line for each."""
        is_talk = self._happens(0.6)
        source = (
            self.sets[self.chance.choice(["qmsum-en", "fairytaleqa-en", "doc2dial-en", "selqa-en", "cmrc2018-zh"])]
            if is_talk
            else source
        )
        example = self._reworded(self.chance.choice(source.examples))
        pages = list(
            dict.fromkeys(
                [*example.documents, *source.closest(example.question.text, 6 if is_talk else 14, self.chance)]
            )
        )
        self.chance.shuffle(pages)
        names, messages = self.chance.sample(["Ana: ", "Joel: ", "Mina: ", "Tom: ", "", ""], 2), []
        for page in pages:
            if is_talk:
                own, step = sentences(page), self.chance.randint(1, 3)
                messages += [names[i // step % 2] + " ".join(own[i : i + step]) for i in range(0, len(own), step)]
            else:
                asked = [own.question.text for own in source.by_page.get(page, ()) if own.facts != example.facts]
                messages += [self.chance.choice(asked or [page.title]), page.text[:6000]]
        speaker = next(
            (name for name in names for text in messages if text.startswith(name) and example.facts[0][0] in text), ""
        )
        question = Question(
            f"{speaker.strip(': ')} {example.question.text}".strip() if is_talk else example.question.text
        )
        if is_talk and self._happens(0.4):  # as a search of memory returns it
            days = [Document("\n".join(messages[i : i + 40]), f"Day {i // 40}") for i in range(0, len(messages), 40)]
            return Example(source.name, question, days, example.facts)
        return Example(source.name, question, [Document(text) for text in messages], example.facts, dialogue=True)

    def _open_question(self, source: Source) -> Example | None:
        """It names a topic in a few words, and needs what several pages say about that."""
        source = self.sets[self.chance.choice([source.name, source.name, "covidqa-en", "doc2dial-en", "selqa-en"])]
        first = self.chance.choice(source.examples)
        asked, title = content_words(first.question.text), first.documents[0].title
        near = [
            own for page in source.closest(first.question.text, 8, self.chance) for own in source.by_page.get(page, ())
        ]
        near.sort(key=lambda own: -len(asked & content_words(f"{own.question.text} {own.facts[0][0]}")))
        parts = [first, *near[: self.chance.randint(2, 7)]]
        said = [f"{own.question.text} {own.facts[0][0]}".lower() for own in parts]
        words = [
            w
            for w in _WORD.findall(first.question.text)
            if content_words(w) and 2 * sum(w.strip().lower() in s for s in said) > len(said)
        ]
        topic = "".join(words[:6]).strip(" ?？") or title
        question = self._asks(
            self.chance.choice(["explanation", "explanation", "list", "procedure"]), source, topic, True
        )
        pages = list(dict.fromkeys(page for own in parts for page in own.documents))
        openings = [sentences(page)[:1] for page in pages[: self.chance.choice([0, 2, 4])]]
        facts = [
            [text] for text in dict.fromkeys(fact[0] for fact in (*(f for own in parts for f in own.facts), *openings))
        ]
        return self._served(
            Example("", Question(topic, (topic,)) if self._happens(0.3) else question, pages, facts), source
        )

    def _asks(self, kind: str, source: Source, topic: str, needs_topic: bool) -> Question:
        own = [pattern for pattern in _PATTERNS[kind][source.is_chinese] if ("{x}" in pattern) == needs_topic]
        text = filled(self.chance.choice(own), self.chance, topic, topic)
        return Question(text, (self.chance.choice([text, topic or text]),))

    def _report(self, source: Source) -> Example | None:
        """A report needs whatever anyone asked of the pages on its topic."""
        source = self.sets[self.chance.choice([source.name, "covidqa-en", "selqa-en"])]
        title = self.chance.choice(source.examples).documents[0].title
        pages = source.closest(title, 10, self.chance)
        on_topic = [page for place, page in enumerate(pages) if page.title == title or place < 6]
        facts = [fact for page in on_topic for own in source.by_page.get(page, ())[:8] for fact in own.facts]
        return (
            self._dressed(Example("", self._asks("report", source, title[:60], True), pages, facts)) if facts else None
        )

    def _digest(self, source: Source) -> Example:
        """A list needs the opening of each page that is an item."""
        topic = self.chance.choice(source.pages).title * self._happens(0.5)
        pages = [page for page in source.closest(topic, self.chance.randint(8, 16), self.chance) if sentences(page)]
        facts = [
            [own for own in sentences(page) if not own.startswith("#")][:2]
            for page in pages[: self.chance.randint(7, 14)]
        ]
        return self._dressed(Example("", self._asks("list", source, topic, bool(topic)), pages, [*filter(None, facts)]))

    def _manual(self, source: Source) -> Example | None:
        """A how-to needs the section under the heading that it names, and above all the code there."""
        chance, sections = self.chance, []
        for passage in [
            own for page in source.closest(chance.choice(source.pages).title, 8, chance) for own in self._passages(page)
        ][:24]:
            words = re.findall(rf"[A-Za-z]{{4,}}|[{CJK}]{{2}}", passage.text) + ["item"] * 3
            names = [word.lower() for word in words if word.isascii()]
            lines = [
                line.format(**dict(zip("abcd", chance.choices(names, k=4), strict=True)))
                for line in chance.choices(_CODE, k=chance.randint(1, 12))
            ]
            prose = [own for own in sentences(passage) if not own.startswith("#")][: chance.randint(0, 4)]
            steps = [f"{number}. {own}" for number, own in enumerate(prose, 1)] if self._happens(0.3) else []
            code = ["```\n" + "\n".join(lines) + "\n```"] * self._happens(0.7)
            sections.append((" ".join(chance.sample(words, chance.randint(1, 3))).capitalize(), steps or prose, code))
        heading, prose, code = chance.choice(sections)
        text = "\n\n".join(part for own in sections for part in (f"## {own[0]}", *own[1], *own[2]))
        pages = [Document(text, chance.choice(["", "Manual"])), *chance.sample(source.pages, chance.choice([0, 0, 3]))]
        facts = [[own] for own in (*prose, *code, *code)]
        return Example("", self._asks("procedure", source, heading.lower(), True), pages, facts) if facts else None

    def _near_twins(self, source: Source) -> Example | None:
        """The same words about another version, year or model are not the answer."""
        example = self.chance.choice([self.chance.choice(source.examples)])
        page, evidence, form = (
            example.documents[0],
            example.facts[0][0],
            self.chance.choice(["{}.{}.{}", "E{}{}{}", "20{1}{2}", "X-{}0{}{}"]),
        )
        names = list(
            dict.fromkeys(form.format(4, self.chance.randint(1, 2), self.chance.randint(0, 9)) for _ in range(4))
        )
        twins = [f"{name} {self._some_words(evidence, 0.9).strip()}" for name in names]
        pages = [Document(page.text.replace(evidence, twin), page.title) for twin in twins]
        text = f"{names[0]} {example.question.text}"
        others = [own for own in source.closest(text, 5, self.chance) if own != page]
        return self._dressed(Example("", Question(text, (text,)), pages + others, [twins[:1]]))
