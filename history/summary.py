"""An extractive summary of turns: standing instructions first, then questions, names, numbers and cited URLs."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache

from ctxbudget.compressors.blocks import LIST_ITEM
from ctxbudget.compressors.documents import URL
from ctxbudget.compressors.ranking.corpus import analyse
from ctxbudget.compressors.rendering import excerpt

from .notes import Passage

_STANDING = re.compile(
    r"(?:^|[,;:] ?|\b(?:please|and|but|you (?:should|must|to)|(?:can|could|will) you) )"
    r"(?:always|never|only (?:use|answer|reply|cite|give)"
    r"|(?:do not|don't|not|stop|avoid) (?:ever )?(?:use|using|mention|include|cite|suggest|recommend|give|show"
    r"|add|translate)"
    r"|(?:answer|reply|respond|write|speak|talk)(?: to me)?(?: only)? (?:in|with|using)\b"
    r"|(?:give|show|quote|state|express|format|write) (?:me )?(?:all|every) [\w ]{1,20} (?:in|as)\b"
    r"|use (?:\w+ ){0,2}(?:units|spelling|english|format|tone|markdown|bullet)|be (?:\w+ )?(?:concise|brief"
    r"|formal|polite|direct)"
    r"|call me|remember\b|keep (?:\w+ )?(?:answers|replies|responses|it (?:short|brief|simple)))"
    r"(?! ?(?:\w+(?:ing|ed)|been|a|good|great|nice|here|there|happy|glad|fun|mind|give up|forget|thought|knew|heard)\b)"
    r"|\b(?:from now on|going forward|from here on|for the rest of (?:this|our)"
    r"|in (?:all|every) (?:\w+ )?(?:answer|repl|respons)|my name is|I(?:'m| am) (?:allergic|a? ?vegetarian|a? ?vegan))"
    r"|从现在[起开]|(?:以后|今后|接下来|之后|后面|每次)[^。？]{0,12}(?:都|请|一律|不要|别)|(?:请|要|必须)(?:始终"
    r"|一直|总是|永远)"
    r"|^(?:始终|永远|一律|务必|不要|请勿|请不要|别再)|记住|用.{1,6}(?:回答|回复|作答)|(?:回答|回复)时?[请要别不尽控]"
    r"|叫我|我叫|我不[能吃喝]|我对.{1,8}过敏",
    re.I,
)
_FACT = re.compile(
    r"\d[\d.,:%]*|(?<=[a-z,] )[A-Z]\w+|《[^《》]{1,30}》|“[^“”]{1,20}”"
    r"|[两二三四五六七八九十百千万亿]+[岁元天年月号点个]|住在|我是"
)
_MAX_INSTRUCTION_CHARS = 300
_MAX_SUMMARISED_PASSAGES = 80  # older ones have been pushed out of any summary of a sensible size
_MAX_URLS = 3


@lru_cache(8192)
def _is_instruction(sentence: str) -> bool:
    return bool(_STANDING.search(sentence)) and (not sentence.endswith(("?", "？")) or "you always" in sentence)


class Summary:
    def __init__(self, passages: Sequence[Passage], count: Callable[[str], int]) -> None:
        self._passages = passages
        self._count = count
        self._chosen: dict[int, set[int]] = {}
        self._urls: dict[int, list[str]] = {}
        self.tokens = 0

    def add_instructions(self, limit: int) -> None:
        """They outlive any number of turns. Where they cannot all stay, the newest win."""
        seen = set()
        for index in reversed(range(len(self._passages))):
            if self._passages[index].speaker == "user":
                in_list = False  # of rules, after an instruction that announces them
                for position, sentence in enumerate(self._sentences(index)):
                    in_list = in_list and bool(LIST_ITEM.match(sentence))
                    wanted = len(sentence) <= _MAX_INSTRUCTION_CHARS and (in_list or _is_instruction(sentence))
                    in_list = in_list or (wanted and sentence.endswith((":", "：")))
                    if wanted and sentence not in seen:
                        seen.add(sentence)
                        self._add(index, position, sentence, limit)

    def add_state(self, state: Passage, limit: int) -> bool:
        """A helper's summary, whole or not at all."""
        tokens = self._count(state.label() + state.document.text) + 2
        if self.tokens + tokens > limit:
            return False
        self._passages = [*self._passages, state]
        self._chosen[len(self._passages) - 1] = set(range(len(analyse(state.document).blocks)))
        self.tokens += tokens
        return True

    def add_facts(self, limit: int, skip: Callable[[Passage, int], bool]) -> None:
        """The newest turns get the most room, so the oldest leave the summary first, as they left the history."""
        offers = sorted(self._offers(), key=lambda offer: -offer[0])
        for _, index, position, text in offers:
            if self.tokens + 8 > limit:
                break
            if (position >= 0 and not skip(self._passages[index], position)) or (
                position < 0 and not any(text in self._sentences(index)[i] for i in self._chosen.get(index, ()))
            ):
                self._add(index, position, text, limit)

    def excerpts(self) -> list[tuple[Passage, str]]:
        result = []
        for index in sorted(self._chosen):
            document = self._passages[index].document
            text = excerpt(document.text, analyse(document).blocks, list(self._chosen[index]))
            urls = [url for url in self._urls.get(index, []) if url not in text]
            result.append((self._passages[index], " ".join([text, *urls])))
        return result

    def drop_last(self) -> bool:
        if not self._chosen:
            return False
        self._chosen.popitem()
        return True

    def _sentences(self, index: int) -> list[str]:
        document = self._passages[index].document
        return [document.text[start:end] for start, end, *_ in analyse(document).blocks]

    def _offers(self) -> Iterator[tuple[float, int, int, str]]:
        """Merit, passage, position and text of each candidate. A cited URL has position -1."""
        newest = self._passages[-1].turn if self._passages else 0
        for index in range(max(0, len(self._passages) - _MAX_SUMMARISED_PASSAGES), len(self._passages)):
            passage = self._passages[index]
            if passage.speaker == "tool":
                continue
            recency = 1 / (1 + abs(newest - passage.turn) / 6)
            merits = []
            for position, sentence in enumerate(self._sentences(index)[:40]):
                facts = len(_FACT.findall(URL.sub("", sentence)))
                opens = (position == 0 and self._count(sentence) > 3) * (2 if passage.speaker == "user" else 1)
                merits.append(((min(facts, 4) + opens) / (10 + self._count(sentence)) ** 0.5, position, sentence))
            for place, (merit, position, sentence) in enumerate(sorted(merits, reverse=True)[:3]):
                if merit > 0:
                    yield recency * merit / (1 + place), index, position, sentence
            for place, url in enumerate(list(dict.fromkeys(URL.findall(passage.document.text)))[:_MAX_URLS]):
                yield recency * 0.4 / (1 + place), index, -1, url.rstrip(".,;:)]")

    def _add(self, index: int, position: int, text: str, limit: int) -> None:
        if position in self._chosen.get(index, ()):
            return
        tokens = (
            self._count(text) + 1 + (0 if index in self._chosen else self._count(self._passages[index].label()) + 1)
        )
        if self.tokens + tokens <= limit:
            self.tokens += tokens
            chosen = self._chosen.setdefault(index, set())
            if position < 0:
                self._urls.setdefault(index, []).append(text)
            else:
                chosen.add(position)
