"""Resolve "the third one", "第二个" and "source 6 of your first answer" against the answer that listed them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .. import marks
from ..documents import URL, Document, normal_text, normal_url
from ..ranking.terms import content_words

_ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth"]
_CARDINALS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_PLACES = {
    word: place
    for words in (_ORDINALS, _CARDINALS, "一二三四五六七八九十", "abcde")
    for place, word in enumerate(words, 1)
}
_PLACES |= dict.fromkeys(["former", "top", "前", "头"], 1)
_PLACES |= dict.fromkeys(["last", "final", "latter", "previous", "后", "上"], -1)
_NTH, _NTH_ZH = rf"{'|'.join(_ORDINALS)}|\d\d?(?:st|nd|rd|th)|last|final", r"\d\d?|[一二三四五六七八九十]"
_ANSWER = re.compile(
    rf"(?:(?:in|of|from) )?(?:your|the) ({_NTH}|previous) (?:answer|reply|response|list|search)\b"
    rf"|你?(?:第({_NTH_ZH})|(上)一)[个次条轮]的?(?:回答|回复|搜索)[里中]?的?",
    re.I,
)
_POINTER = re.compile(
    r"(?:\b(?:source|reference|citation|footnote|link) ?#?|(?:来源|引用|参考|链接)"
    r"|(?<![A-Za-z_\]])(?=[\[【]))[\[【]?(?P<source>\d{1,3})(?!\d)[\]】]?"
    rf"|(?:\b(?:the )?(?:number|no\.|item|option|point|result|step|pick|choice) ?#?|#|方案"
    rf"|选项)(?P<number>\d\d?(?![\d.,]?\d)"
    rf"|(?<= )(?:{'|'.join(_CARDINALS)}|(?-i:[A-E]))\b|{_NTH_ZH})"
    rf"|\b(?:the |that |your |(?=\w+ one))(?P<nth>{_NTH}|former|latter|top(?= (?:one|pick|result)))\b"
    r"(?P<back>[ -](?:to|from)[ -]last)?(?: (?P<noun>(?!(?:and|or|vs|is|was|in|on|with|please|have|has)\b)[a-z]+))?"
    rf"|(?:(?P<back_zh>倒数)?第(?P<nth_zh>{_NTH_ZH})|最(?P<end_zh>后)[那的]?一?"
    rf"|(?P<first_zh>头)一)[个条点篇款项种家本部台道步位首]"
    r"(?![^，。？和跟与的]{3,}的)|(?P<either_zh>[前后])者",
    re.I,
)
_ANY_ITEM = re.compile(
    r"(?:one|option|item|result|point|link|source|article|entry|bullet|step|suggestion|recommendation|pick|choice|idea"
    r"|thing|piece|place|story|tip|reason|method|page|hit|pair|model|product|brand|paper|post|video|book|example"
    r"|approach|alternative|candidate|)s?",
    re.I,
)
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
_MAX_EXCHANGES, _MAX_QUESTION_CHARS, _MAX_PAGES = 10, 400, 3


@dataclass(frozen=True)
class Reference:
    span: tuple[int, int]  # in the question
    exchange: int  # the place of the answer that it points into
    item: str = ""  # the text of the item that it points to in that answer's list
    source: str = ""  # or the number of the source that it points to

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
    return int(digits[0]) if (digits := re.match(r"\d+", word)) else _PLACES.get(word.lower(), 0)


def resolve(question: str, exchanges: Sequence[tuple[str, str]]) -> list[Reference]:
    """What the question points to in the earlier questions and answers."""
    if len(question) > _MAX_QUESTION_CHARS:
        return []
    places = list(reversed(range(len(exchanges))))[:_MAX_EXCHANGES]
    # After "the second one", "and the third?" still means the list before.
    places.sort(key=lambda i: len(exchanges[i][0]) < 60 and bool(_POINTER.search(exchanges[i][0])))
    if named := _ANSWER.search(question):
        nth = _place(next(filter(None, named.groups())))
        places = [*range(len(exchanges))[nth - (nth > 0) :][:1]]
        question = question.replace(named[0], " " * len(named[0]))
    found = (next(_targets(pointer, places, exchanges), None) for pointer in _POINTER.finditer(question))
    references = [reference for reference in found if reference]
    if references or not places or not (asked := _ASKS_FOR_SOURCE.search(question)):
        return references
    answer = exchanges[place := places[0] if named else len(exchanges) - 1][1]
    cited = [Reference(asked.span(), place, source=number) for number in dict.fromkeys(marks.cited(answer))]
    return cited[:_MAX_EXCHANGES] or [Reference(asked.span(), place, answer, source="any")]


def _targets(pointer: re.Match[str], places: list[int], exchanges: Sequence[tuple[str, str]]) -> Iterator[Reference]:
    words = {key: word for key, word in pointer.groupdict().items() if word}
    noun, backwards = words.pop("noun", ""), words.pop("back", "") or words.pop("back_zh", "")
    nth = _place(next(iter(words.values()))) * (-1 if backwards else 1)
    for i in places:
        asked, answer = exchanges[i]
        listed = items(answer)
        # "The first president" is no item, unless presidents were asked for.
        is_item = _ANY_ITEM.fullmatch(noun) or content_words(noun) & content_words(asked + " " + answer[:100])
        if "source" in words and (str(nth) in marks.cited(answer) or i == places[-1]):
            yield Reference(pointer.span(), i if str(nth) in answer else places[0], source=str(nth))
        elif "source" not in words and is_item and 0 < abs(nth) <= len(listed):
            yield Reference(pointer.span(), i, listed[nth - (nth > 0)])
        elif is_item and noun in ("source", "link") and 0 < abs(nth) <= len(cited := marks.cited(answer)):
            yield Reference(pointer.span(), i, source=cited[nth - (nth > 0)])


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
