"""Which of a user's sentences will matter longest: instructions, then statements, then questions."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from ..blocks import LIST_ITEM
from ..documents import Document
from ..ranking.corpus import analyse
from ..reading.prompts import width

Kind = Literal["instruction", "statement", "question"]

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
# Words about the user, or a correction. A question with such words also states something worth keeping.
_PERSONAL = re.compile(
    r"\b(?:(?<!\bdo )(?<!\bcan )(?<!should )(?<!could )(?:I|we)|my|our|actually|instead|correction|no longer|change)\b"
    r"|(?<![帮给诉])我|咱|不是|说错|更正|[改换][成到为]",
    re.I,
)
_ASKS = re.compile(
    r"[?？]\W*$|^(?:(?:please|now|and|ok|so),? )*(?:wh(?:at|ich|o|en|ere|y)|how|tell|explain|describe|show|give"
    r"|list|find"
    r"|search|suggest|recommend|compare|thanks?)\b|^请?(?:介绍|解释|推荐|讲讲|说说|查|搜|谢谢)|什么|[吗呢]\W*$",
    re.I,
)
_MAX_INSTRUCTION_CHARS = 300
_MAX_OWN_BYTES = 2500  # a longer message holds a document, and only its opening and its end are the user's words


@lru_cache(8192)
def _kind(sentence: str) -> Kind:
    is_plain = not sentence.endswith(("?", "？")) or "you always" in sentence
    if is_plain and len(sentence) <= _MAX_INSTRUCTION_CHARS and _STANDING.search(sentence):
        return "instruction"
    return "question" if _ASKS.search(sentence) and not _PERSONAL.search(sentence) else "statement"


def sentences_of(document: Document) -> list[str]:
    return [document.text[block.start : block.end] for block in analyse(document).blocks]


def own_words(document: Document) -> Iterator[tuple[Kind, int, str]]:
    sentences, in_rules = sentences_of(document), False
    is_short = width(document.text) <= _MAX_OWN_BYTES
    for position, sentence in enumerate(sentences):
        in_rules = in_rules and bool(LIST_ITEM.match(sentence))
        kind: Kind = "instruction" if in_rules else _kind(sentence[:1000])
        in_rules = in_rules or (kind == "instruction" and sentence.endswith((":", "：")))
        if is_short or kind == "instruction" or not 2 <= position < len(sentences) - 2:
            yield kind, position, sentence
