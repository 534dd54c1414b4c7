"""Should we search? By rule, in Chinese and English. When in doubt, yes."""

import re
from typing import NamedTuple

from ctxbudget.compressors.question import Question

from .wording import has_name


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
_REWORK = _rule(
    r"(?:^|[,.] |\b(?:you|please|now|just) )"
    r"(?:summari[sz]e|translate|rewrite|rephrase|reword|shorten|simplify|expand|proofread|format|reformat"
    r"|repeat|condense"
    r"|paraphrase|polish|turn|put|make|say|convert|explain|elaborate on) (?:that|this|it|these|those|them"
    r"|the (?:above|following|last|previous|answer|text|list)"
    r"|your (?:last |previous )?\w+|what you|our (?:chat|conversation))\b(?! (?:week|year|month|morning|weekend)"
    r"|(?:'s| is| was| are)\b)"
    r"|^(?:a bit |much )?(?:shorter|longer|simpler|again|continue|go on|tl;?dr|in (?:english|chinese|french"
    r"|german|spanish|\w+ (?:words|sentences?))"
    r"|(?:as|in) (?:a table|a list|bullet points)|more (?:briefly|formal|concise))\W*(?:please)?\W*$"
    r"|\bwhat did (?:i|you) (?:just )?(?:say|ask)"
    r"|(?:上面|以上|上述|刚才|刚刚|前面|这段|那段|这句|这些|你的回答|下面|以下|它).{0,14}(?:总结|概括|翻译|改写"
    r"|重写|润色|缩短|精简|整理|改成|换成|写成|列成|做成|重复|再说)"
    r"|(?:总结|概括|翻译|改写|重写|润色|缩短|精简|整理|重复|解释)(?:一下|下)?(?:上面|以上|上述|刚才|前面|这段"
    r"|那段|这句|你的|下面|以下|我们)"
    r"|^(?:请|帮我|能|可以)*(?:(?:总结|概括|翻译|改写|重写|润色|精简)(?:一下|下|[成为]\w{2,4})?|继续|接着说"
    r"|再说一[遍次]|换[个一]种?说法"
    r"|再?[说写]?得?(?:简单|简短|简洁|短|长|详细|正式|通俗)一?[点些]|用\w{2,4}(?:再说一遍|说|回答|表示"
    r"|列出))[吗吧]?\W*$"
)
_SELF_CONTAINED = _rule(
    r"^(?:please |can you |could you )*(?:write|compose|tell|draft)(?: me)? (?:a|an|another) (?:\w+ )?(?:poem"
    r"|haiku|joke|story|limerick|song)"
    r"|^(?:请|帮我|给我)*(?:写|讲|编|作)一?[首个篇段].{0,12}(?:诗|笑话|故事|歌词)"
    r"|^(?:what(?:'s| is) |calculate |计算)?[\d\s().]+(?:[-+*×÷^][\d\s().]+)+(?:=|等于|是)?(?:多少|几)?\W*$"
)
# A remark about oneself or the conversation, unless it goes on to want something.
_REMARK = _rule(r"(?:(?:that|this|it|i|you|my|let me)\b[\w']*+(?: [\w']++){1,4}|[我你那这].{1,8})\W*")
_WANTS = _rule(
    r"\b(?:want|need|like|wonder\w*|looking|curious|mean\w*|heard|week|year|month)\b|\d|[想要找问呢]|听说|这[周个]|最"
)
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


def decide(question: str) -> Verdict:
    text = without_small_talk(question)
    if not text:
        return Verdict(False, "small talk or thanks")
    if _REWORK.search(text[:300]) and "://" not in text:
        return Verdict(False, "it asks to rework text that is already here")
    if _REMARK.fullmatch(text) and not (_ASKS.search(text) or _WANTS.search(text) or has_name(text)):
        return Verdict(False, "a remark, not a question")
    if Question(text).about_present:
        return Verdict(True, "it is about recent events")
    if _SELF_CONTAINED.search(text[:300]):
        return Verdict(False, "it needs no outside facts")
    return (
        Verdict(True, "it asks for outside facts")
        if _ASKS.search(text)
        else Verdict(True, "it may need outside facts", sure=False)
    )
