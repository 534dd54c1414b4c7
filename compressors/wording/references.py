"""Resolve "the third one", "第二个" and "source 6 of your first answer" against the answer that listed them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import marks
from ..documents import URL, Document, normal_text, normal_url
from ..ranking.terms import content_words
from ..ranking.weights import rarity
from .queries import names_nothing

_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_CARDINALS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_PLACES = {
    word: place
    for words in (_ORDINALS, _CARDINALS, "一二三四五六七八九十", "abcde", "①②③④⑤⑥⑦⑧⑨⑩")
    for place, word in enumerate(words, 1)
}
_PLACES |= dict.fromkeys(["former", "top", "前", "头", "开头", "最前", "最上"], 1)
_PLACES |= dict.fromkeys(["last", "final", "latter", "bottom", "previous", "后", "上", "最后", "最下", "末尾"], -1)
_PLACES |= {"penultimate": -2}
_NTH, _NTH_ZH = rf"{'|'.join(_ORDINALS)}|\d\d?(?:st|nd|rd|th)|last|final", r"\d\d?|[一二三四五六七八九十]"
_ANSWER = re.compile(
    rf"(?:(?:in|of|from) )?(?:your|the) ({_NTH}|previous) (?:answer|reply|response|list|search)\b"
    rf"|你?(?:第({_NTH_ZH})|(上)一)[个次条轮]的?(?:回答|回复|搜索)[里中]?的?",
    re.I,
)
_POINTER = re.compile(
    r"(?:\b(?:source|reference|citation|footnote|link) ?#?|(?:来源|引用|参考|链接)"
    r"|(?<![A-Za-z_\]])(?=[\[【]))[\[【]?(?P<source>\d{1,3})(?!\d)[\]】]?"
    rf"|\b(?:the |that |your )?(?P<nth>{_NTH}|former|latter|top|bottom|middle|penultimate)\b(?! \d)"
    rf"(?P<back>[ -](?:to[ -]|from[ -](?:the )?)?(?:last|end|bottom))?(?: (?P<noun>[a-z]+))?"
    rf"|(?:(?P<back_zh>倒数)?第 ?(?P<nth_zh>{_NTH_ZH}) ?"
    r"|(?P<end_zh>最[后下前上]|末尾|中间|开?头(?=一))[面边]?的?那?一?)"
    r"(?P<counter>[^\W的]?)(?P<clause>(?=[^，。？和跟与的]{3,}的))?|(?P<either_zh>[前后])者"
    # A number by itself, with the word before it that may call it an item.
    r"|(?:\b(?P<called>[a-z]+\.?) )?(?<![A-Za-z\d\[.,:$£€-])(?P<sign>#|No\.)?"
    rf"(?P<number>\d\d?(?![\d.,:]?\d|[A-Za-z%])|[①-⑩]|\b(?:{'|'.join(_CARDINALS[1:])}|(?<=number )one)\b"
    r"|(?-i:[B-E]|(?<!^)(?<![.?!] )A)(?![A-Za-z\d+#])|[一二三四五六七八九十](?=号)"
    r"|(?<=[案项])[一二三四五六七八九十])号?",
    re.I,
)
_ENDS_A_PHRASE = re.compile(r"\s*(?:$|[^\w\s])")
_PLAIN_NOUN = 0.75  # the rarity up to which a word may stand for any item, as "option" does
# From the surest way of marking a list to the least sure.
_ITEM_MARKS = (
    r"^(?:#{1,4} )?\**(?:\d\d?(?:[)、）]|\.(?!\d))|[(（]\d\d?[)）]|[一二三四五六七八九十]、|[①-⑩])",
    r"(?<![^\s：；。])(?:\(?\d[.)] |\d、|[(（]\d[)）]|[①-⑩])",
    r"^#{2,4} ",
    r"^[-*+•] ",
    r"^\|(?![^\n]*\n\|? ?:?-)(?! ?:?-)",
    r"^(?=\*\*|\[\d)",
    r"(?:[:：] ?|、|[;；] ?|(?<=[^\d,]), (?:and )?| and )(?=[^\s:：][^:：\n]{0,300}\Z)",
)
_NAME = re.compile(
    r"\*\*([^*\n]{2,200})\*\*|\[([^\]\n]{4,200})\]\(|(《[^》\n]{1,60}》)|([^\n]{1,200}?)(?:[:：，。(（|\[\n]"
    r"|[,.] | [-–—] |——|$)"
)
_ASKS_FOR_SOURCE = re.compile(
    r"\b(?:(?:your|the|any|a) (?:url|link|source|citation|reference)s?\b(?! (?:of|between|code|to) (?!th|it))"
    r"|^(?:url|link|source)s?\b)"
    r"|(?<!的)(?:来源|出处)|链接|网址",
    re.I,
)
_MAX_EXCHANGES, _OPENING, _MAX_QUESTION_CHARS, _MAX_PAGES = 10, 3, 400, 3


@dataclass(frozen=True)
class Reference:
    span: tuple[int, int]  # in the question
    exchange: int  # the place of the answer that it points into
    item: str = ""  # the text of the item that it points to in that answer's list
    source: str = ""  # or the number of the source that it points to
    is_sure: bool = True  # or else its words may also mean something else, as "the last ferry" does

    @property
    def name(self) -> str:
        found = _NAME.match(self.item.lstrip("* ") if self.item.count("**") % 2 else self.item)
        return next(filter(None, found.groups())).strip(" *.:：") if found else ""


def items(answer: str) -> list[str]:
    for mark in _ITEM_MARKS:
        if len(listed := re.split(mark, answer[:20_000].strip(), flags=re.M)[1:]) > 1 and (
            mark is not _ITEM_MARKS[-1] or re.search("[:：、]", answer)
        ):
            return [item.strip() for item in listed]
    return []


def _place(word: str) -> int:
    return int(digits[0]) if (digits := re.match(r"[0-9]+", word)) else _PLACES.get(word.lower(), 0)


def resolve(question: str, exchanges: Sequence[tuple[str, str]]) -> list[Reference]:
    """What the question points to in the earlier questions and answers."""
    if len(question) > _MAX_QUESTION_CHARS:
        return []
    places = list(reversed(range(len(exchanges))))
    places = places[:_MAX_EXCHANGES] + places[_MAX_EXCHANGES:][-_OPENING:]  # people remember how a chat began
    # After "the second one", "and the third?" still means the list before.
    places.sort(key=lambda i: len(exchanges[i][0]) < 60 and bool(_POINTER.search(exchanges[i][0])))
    if named := _ANSWER.search(question):
        nth = _place(next(filter(None, named.groups())))
        places = [*range(len(exchanges))[nth - (nth > 0) :][:1]]
        question = question.replace(named[0], " " * len(named[0]))
    references = []
    for pointer in _POINTER.finditer(question):
        targets = _targets(pointer, places, exchanges)
        if first := next(targets, None):
            # If the last answer has no such item, any list may be meant: most likely a recent one, or an early one.
            others = (
                sorted(targets, key=lambda other: -other.exchange) if first.item and first.exchange != places[0] else []
            )
            references += [first, *(replace(other, is_sure=False) for other in others[:1] + others[1:][-2:])]
    if references or not places or not (asked := _ASKS_FOR_SOURCE.search(question)):
        return references
    answer = exchanges[place := places[0] if named else len(exchanges) - 1][1]
    cited = [Reference(asked.span(), place, source=number) for number in dict.fromkeys(marks.cited(answer))]
    return cited[:_MAX_EXCHANGES] or [Reference(asked.span(), place, answer, source="any")]


def _targets(pointer: re.Match[str], places: list[int], exchanges: Sequence[tuple[str, str]]) -> Iterator[Reference]:
    word = next(filter(None, pointer.group("source", "nth", "nth_zh", "end_zh", "either_zh", "number")))
    noun = pointer["noun"] if content_words(pointer["noun"] or "") else ""
    end = pointer.start("noun") - 1 if pointer["noun"] and not noun else pointer.end()
    for i in places:
        asked, answer = exchanges[i]
        listed, cited = items(answer), marks.cited(answer)
        nth = (len(listed) + 1) // 2 if word.lower() in ("middle", "中间") else _place(word)
        nth *= -1 if pointer["back"] or pointer["back_zh"] else 1
        known = content_words(f"{asked} {answer[:100]}")
        start = (
            pointer.end("called") + 1
            if pointer["called"] and not _is_plain(pointer["called"], known)
            else pointer.start()
        )
        if pointer["source"] and (str(nth) in cited or i == places[-1]):
            yield Reference(pointer.span(), i if str(nth) in answer else places[0], source=str(nth))
        elif not pointer["source"] and 0 < abs(nth) <= len(listed):
            item = listed[nth - (nth > 0)]
            # A letter is too often a name, unless the list uses it or the question calls it an option or the like.
            if (
                len(word) == 1
                and word in "ABCDE"
                and not re.search(rf"{word}(?![A-Za-z])", item[:12])
                and not _is_plain(pointer["called"] or "", known)
            ):
                continue
            is_sure = _is_sure(pointer, noun, end, known)
            if is_sure or i == places[0]:
                yield Reference((start, end), i, item, is_sure=is_sure)
        elif noun in ("source", "link") and 0 < abs(nth) <= len(cited):
            yield Reference(pointer.span(), i, source=cited[nth - (nth > 0)])


def _is_sure(pointer: re.Match[str], noun: str, end: int, known: set[int]) -> bool:
    """Nothing but the list can say what it is the first of. "The first president of Kenya" says that by itself."""
    rest = pointer.string[end:]
    if pointer["number"]:
        is_called = pointer["sign"] or pointer[0].endswith("号") or _ENDS_A_PHRASE.match(rest) or names_nothing(rest)
        return bool(is_called) and not (
            pointer["called"] and content_words(pointer["called"]) and not _is_plain(pointer["called"], known)
        )
    if pointer["nth"]:
        has_own_set = bool(re.match(r" (?:of|in|to|on) ", rest)) and bool(content_words(rest[:30]) - known)
        has_article = pointer.start("nth") > pointer.start() or noun == "one" or bool(_ENDS_A_PHRASE.match(rest))
        return has_article and (not noun or noun == "one" or (_is_plain(noun, known) and not has_own_set))
    is_alone = pointer["clause"] is None or bool(pointer["back_zh"])  # one counts from the end only in a list
    return is_alone and pointer["counter"] not in tuple("次天年周月届季")  # which count times


def _is_plain(noun: str, known: set[int]) -> bool:
    """Whether the noun is one for what was listed, or so common that it could be one for anything."""
    words = content_words(noun)
    return bool(words & known) or (bool(words) and float(rarity(np.array([*words])).max()) <= _PLAIN_NOUN)


def pages(reference: Reference, documents: Sequence[Document]) -> list[Document]:
    """The results behind an item: those that it links to or cites, is named after, or shares its words with."""
    urls = {normal_url(url.rstrip(".,;:)]")) for url in URL.findall(reference.item)}
    numbers, name = {reference.source, *marks.cited(reference.item)}, normal_text(reference.name.strip("《》"))
    words = content_words(reference.item)

    def likeness(document: Document) -> float:
        in_title, in_text = words & content_words(document.title), words & content_words(document.text)
        return (2 * len(in_title) + len(in_text)) / (len(words) or 1)

    best = sorted(
        [d for d in documents if d.page in urls or (d.number and d.number in numbers)]
        or [d for d in documents if name and name == normal_text(d.title)]
        or [d for d in documents if len(name) > 2 and name in normal_text(d.title)]
        or [d for d in documents if len(name) > 2 and name in normal_text(d.text)]
        or [d for d in sorted(documents, key=likeness)[-1:] if likeness(d) >= 0.4],
        key=likeness,
    )
    chosen = {document.page for document in best[-_MAX_PAGES:]}
    return [document for document in documents if document.page in chosen]
