"""Should we search? By rule, in Chinese and English. When in doubt, yes."""

import re
from typing import NamedTuple

from ctxbudget.compressors.question import Question


def _rule(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I)


_CLAUSE_END = _rule(r"[,.!?;:~\n，。！？；：～、]+")
_SMALL_TALK = _rule(
    r"(?:(?:hi|hello|hey|yo|there|again|everyone|good (?:morning|afternoon|evening|night|job|to know)|morning"
    r"|(?:many )?thanks?(?: you)?(?: (?:so|very) much| a lot| a million)?(?: for (?:the|your|that|this|all"
    r"|\w+ing)\b[\w ']{0,30})?"
    r"|thx|cheers|(?:i )?(?:really |much )?appreciated?(?: it| that)?|(?:good)?bye|see you(?: \w+)?|take care"
    r"|talk (?:to you )?\w+"
    r"|ok(?:ay)?|yes|yeah|yep|no|nope|sure|fine|alright|right|great|good|nice|cool|perfect|awesome|excellent|wow"
    r"|oh|ah|hm+|lol"
    r"|(?:ha)++|got it|i see|understood|sorry(?: about that)?|never ?mind|no (?:problem|worries)|sounds good"
    r"|well done|please"
    r"|(?:that|this|it)(?:'s| is| was)? (?:very |really |so )?(?:all|it|great|helpful|perfect|good|funny|enough"
    r"|clear|helps|helped|makes sense)"
    r"|makes sense|how(?: are you|'s it going|'s your day| have you been)(?: doing)?|what's up|nice to meet you"
    r"|have a \w+ \w+"
    r"|who (?:are|made) you|what(?:'s| is) your name|what can you do|are you (?:there|a \w+|an ai|real|human)"
    r"|today|for now|and you"
    r"|you(?:'re| are) (?:so |very |the |really )?\w+|i(?:'m| am| feel) (?:so |very |really |a bit )?(?:fine|good"
    r"|bored|tired|sad|happy|back)"
    r"|[你您]们?好|大家好|嗨|哈[喽啰]|早上好|早安?|[上中下]午好|晚上好|晚安|在[吗么不]|(?:非常|太|十分)?(?:谢谢"
    r"|多谢|感谢|谢)[你您]?(?:的\w{1,4})?|辛苦你?"
    r"|再见|拜拜|回头[见聊]|明天见|好的?|行|可以|嗯|哦|噢|哈++|嘿|收到|我?(?:明白|知道|懂|了解)|原来如此|没[事错]"
    r"|没问题|没关系|对不起|抱歉|不好意思"
    r"|不用|不客气|算|不错|[太真很](?:好|棒|厉害|有帮助|有用|有意思)|有道理|是的|对的?|就这样|先这样|帮大忙"
    r"|你是谁|你叫什么(?:名字)?|你[能会](?:做|干)什么"
    r"|你是(?:机器人|真人|ai)|你(?:最近|今天)?(?:怎么样|好吗|还好|过得怎么样)|最近怎么样|你在[干做](?:嘛|什么)"
    r"|吃饭?了|很高兴认识你|你[真太好]\w{1,3}"
    r"|我(?:今天)?(?:有点|好|很)(?:累|无聊|开心|难过|困)|[了啦啊呀吧呢吗哟嘛])\s*){1,7}"
)
_SELF_CONTAINED = _rule(
    r"^(?:please |can you |could you )*(?:write|compose|tell|draft)(?: me)? (?:a|an|another) (?:\w+ )?(?:poem"
    r"|haiku|joke|story|limerick|song)"
    r"|^(?:请|帮我|给我)*(?:写|讲|编|作)一?[首个篇段].{0,12}(?:诗|笑话|故事|歌词)"
    r"|^(?:what(?:'s| is) |calculate |计算)?[\d\s().]+(?:(?:[+*×÷^]| - )[\d\s().]+)+(?:=|等于|是)?(?:多少|几)?\W*$"
)
_REMARK = _rule(
    r"(?:(?:that|this|it) (?:was|is|makes|worked|works|helped) [\w' ]{0,30}|(?:非常|很|太)(?:清楚|详细|有用).?)\W*"
)
_AGREES = _rule(r"(?:(?:yes|yeah|sure|ok(?:ay)?|please(?: do)?|go ahead|好的?|可以|行|是的|要|查吧)\W*){1,3}")
_OFFERS_SEARCH = _rule(r"(?:look|search|check|find|查|搜)[^.。?？]{0,60}[?？]\s*$")
_ASKS = _rule(
    r"[?？]|\b(?:what|which|who|when|where|why|how|find|search|look up)\b|什么|哪|谁|多少|几|如何|怎[么样]|吗|查|搜"
)
_SMALL_TALK_CHARS = 200


class Verdict(NamedTuple):
    search: bool
    reason: str
    sure: bool = True


def without_small_talk(question: str) -> str:
    """The question from its first clause that says something."""
    text = question.replace("’", "'").strip()
    start = 0
    for end in [*_CLAUSE_END.finditer(text, 0, _SMALL_TALK_CHARS), None]:
        clause = re.sub(r"[^\w\s']", "", text[start : end.start() if end else None]).strip()
        if clause and (len(clause) > _SMALL_TALK_CHARS or not _SMALL_TALK.fullmatch(clause)):
            return text[start:].strip()
        start = end.end() if end else len(text)
    return ""


def accepts_offer(question: str, answer: str) -> bool:
    """Whether this is a yes to "shall I look it up?"."""
    return bool(_AGREES.fullmatch(question[:60].strip()) and _OFFERS_SEARCH.search(answer[-200:]))


def decide(question: str) -> Verdict:
    text = without_small_talk(question)
    if not text or (_REMARK.fullmatch(text) and text != question.strip()):
        return Verdict(False, "small talk or thanks")
    if Question(text).reworks and "://" not in text:
        return Verdict(False, "it asks to rework text that is already here")
    if Question(text).about_present:
        return Verdict(True, "it is about recent events")
    if _SELF_CONTAINED.search(text[:300]):
        return Verdict(False, "it needs no outside facts")
    if _ASKS.search(text):
        return Verdict(True, "it asks for outside facts")
    return Verdict(True, "it may need outside facts", sure=False)
