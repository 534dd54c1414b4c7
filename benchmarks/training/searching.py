"""Make a set's example look like a search agent's traffic: reworded, among close pages, and with what sites add."""

import random
import re
from collections.abc import Iterable
from dataclasses import replace

from sources import Example, Source, sentences
from synonyms import Synonyms

from ctxbudget.compressors.blocks import Kind
from ctxbudget.compressors.documents import ANSWER, Document
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.ranking.terms import content_words
from ctxbudget.compressors.sentences import CJK

WORD = re.compile(rf"[{CJK}]{{1,2}}|[^\s{CJK}]+\s*")
_MENU = [
    "[Home](/) [News](/news) [{}](/a) [Contact](/c)",
    "Sign in to read more about {}",
    "首页 登录 注册账号 {}",
    "© {}. All rights reserved.",
]
_CONTROLS = '- textbox "Search" [ref=e1]\n- button "Go" [ref=e2]\n- combobox "Language" [ref=e3]'


def _size(documents: list[Document]) -> int:
    return sum(len(document.text.encode(errors="ignore")) for document in documents)


def _holds(document: Document, example: Example) -> bool:
    return any(text in document.text for fact in example.facts for text in fact)


def others_on(pages: Iterable[Document], source: Source, example: Example) -> list[Example]:
    """The examples on these pages that need other facts than this one."""
    return [other for page in pages for other in source.by_page.get(page, ()) if other.facts != example.facts]


class Searching:
    def __init__(self, sets: dict[str, Source], suites: dict[str, Source], synonyms: Synonyms, seed: int) -> None:
        self.sets, self.suites, self.synonyms, self.chance = sets, suites, synonyms, random.Random(seed)

    def _happens(self, probability: float) -> bool:
        return self.chance.random() < probability

    def _some_words(self, text: str, share: float, keep: str = "") -> str:
        """About `share` of its words, with those of `keep` among them."""
        parts = text.split(keep, 1) if keep else [text]
        return keep.join("".join(word for word in WORD.findall(part) if self._happens(share)) for part in parts)

    def _reworded(self, example: Example) -> Example:
        """The sets' questions copy their evidence more than people do, and stand alone more often."""
        question, page = example.question, example.documents[0]
        text, evidence, context = question.text, example.facts[0][0].lower(), question.context
        if self._happens(0.35):
            words = [word for word in WORD.findall(text) if word.strip().lower() not in evidence or self._happens(0.55)]
            text = "".join(words) or text
        text = self.synonyms.reworded(text, self.chance.choice([0, 0, 0, 0.4, 0.9]), self.chance)
        query = self.chance.choice([text, text, "", self._some_words(f"{page.title} {text}", 0.7)])
        if page.title and page.title in text and self._happens(0.15):
            other = self.chance.choice(self.sets[example.source].by_page[page]).question.text
            context, query = f"{page.title} {other}", self.chance.choice([text, ""])
            text = text.replace(page.title, "it" if text.isascii() else "它")
        elif self._happens(0.06):  # a step towards the answer to something else
            text, query = self.chance.choice(self.sets[example.source].by_page[page]).question.text, text
            text = self._some_words(text, 0.6) or text
        elif self._happens(0.1):
            scene = self.chance.choice(self.sets[example.source].closest(text, 5, self.chance))
            text = query = " ".join([*(self._some_words(line, 0.6) for line in sentences(scene)[:2]), text])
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
        return self._dressed(self._on_topic(example) if restates and self._happens(0.4) else example)

    def _on_topic(self, example: Example) -> Example:
        """A search finds pages that all name its topic, and some that echo the question and do not answer it."""
        chance, asked = self.chance, example.question.text
        words = [word for word in WORD.findall(asked) if content_words(word)]
        start, pages = chance.randint(0, len(words) // 2), []
        topic = "".join(words[start : start + max(1, len(words) // 2)]).strip(" ?？")
        for page in example.documents:
            text, often = page.text, chance.choice([0, 0.1, 0.3])
            for block in analyse(page).blocks[::-1]:
                said = text[block.start : block.end]
                if block.kind is not Kind.TEXT or any(t in said or said in t for fact in example.facts for t in fact):
                    continue
                stop = "." if said.isascii() else "。"
                scrap = "".join(WORD.findall(said)[: chance.randint(1, 4)]).strip()
                echo = f"{scrap} {self._some_words(asked, 0.85).strip(' ?？')}{stop}\n"
                more = chance.choices(["", f"{topic} ", echo, f"{scrap}{stop}\n"], [1, often, often / 12, often / 3])[0]
                text = text[: block.start] + more[:1].upper() + more[1:] + text[block.start :]
            pages.append(Document(text, page.title))
        return replace(example, documents=pages)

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
        others = [[sentence] for sentence in sentences(gold) if not any(sentence in fact for fact in facts)]
        repeated = [(fact, chance.choice([0, 1, 2, 3, 7])) for fact in facts[:3]]
        repeated += [(other, chance.choice([1, 1, 2, 4])) for other in chance.sample(others, min(5, len(others)))]
        for said, times in repeated:
            for place in chance.sample(range(len(pages)), min(times, len(pages))):
                page, answer = pages[place], example.answer * (example.answer in said[0])
                if page is not gold and (blocks := analyse(page).blocks):
                    padding = self._some_words(chance.choice(sentences(page)), chance.choice([0.1, 0.4])).strip(" .。")
                    gist = self._some_words(said[0], chance.uniform(0.5, 0.95), answer)
                    text = re.sub(r"[.。!?！？\n|]", "", f"{gist} {padding}").strip()
                    said.append(text := text[:1].upper() + text[1:] + ("." if text.isascii() else "。"))
                    at = chance.choice(blocks[: chance.choice([3, 99])]).end
                    title = self._some_words(gold.title, 0.8) + " " + page.title if self._happens(0.6) else page.title
                    pages[place] = Document(f"{page.text[:at]}\n{text}\n{page.text[at:]}", title)
        facts = [[text for text in fact if len(text) > 5] or fact for fact in facts]
        return replace(example, documents=pages, facts=facts)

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
        is_short = len(example.facts[0][0]) < 40
        pages = [page for page in example.documents if _holds(page, example) or is_short or self._happens(0.8)]
        more = source.closest(example.question.text, 16, self.chance)[self.chance.choice([8, 12, 16]) :]
        pages = list(dict.fromkeys([*pages, *more]))
        return replace(example, documents=self.chance.sample(pages, len(pages)))
