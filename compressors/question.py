"""What a question asks for, in Chinese and English."""

import re
from dataclasses import dataclass

from .cache import cached_property
from .wording.kinds import kinds_of

_MAX_CHARS = 1500
_LINK = re.compile(r"https?://\S+")
_BETWEEN_SENTENCES = re.compile(r"(?<=[.?!]) |[。？！\n]")


def _rule(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I)


_THAT = (
    r"(?:that|this|it|these|those|them|the (?:above|text|list|answer|results?)|what you (?:just )?\w+"
    r"|(?:your|the) (?:last |previous )?(?:answer|reply|response|message)|our (?:chat|conversation))"
)
_MANNER = (
    r"(?:(?:in|into|as|for|like) [\w ']{1,25}|to \w+"
    r"|again(?: \w+ \w+)?|(?:a bit |much )?(?:\w+er|(?:more|less) \w+|\w+ly))"
)
_REWORKS = _rule(
    r"(?:(?:actually|now|just|please|and|ok|(?:can|could|would) you),? )*(?:"
    r"(?:summari[sz]e|translate|rewrite|rephrase|reword|shorten|simplify|expand(?: on)?|proofread|(?:re)?format|repeat"
    r"|condense|paraphrase|polish|turn|put|make|say|convert|explain|elaborate on|give me)"
    rf" (?:{_THAT}(?: {_MANNER})?|(?:in)?to \w+)"
    r"|(?:a bit |much )?(?:shorter|longer|simpler)|again|continue|go on|tl;?dr|(?:as|in) (?:a table|a list"
    r"|bullet points)"
    r"|in (?:english|chinese|french|german|spanish|\w+ (?:words|sentences?))|what did (?:i|you) (?:just )?(?:say|ask)"
    r")(?:,? please)?\W*"
    r"|(?:please )?(?:summari[sz]e|translate|rewrite|rephrase|shorten|proofread|polish)\b[\w ]{0,40}[:\n](?s:.+)"
    r"|(?:请|帮我|麻烦|能|可以)*(?:把|将)?(?:(?:上面|以上|上述|刚才|前面|你)的?(?:内容|回答|答案|话|文字|结果"
    r"|对话)?|这[段句]话?|结果|它)"
    r"(?:再|帮我)?(?:总结|概括|翻译|改写|重写|润色|缩短|精简|整理|改成|换成|写成|列成|做成|重复|再说).{0,10}"
    r"|(?:请|帮我|麻烦|能|可以)*(?:(?:总结|概括|翻译|改写|重写|润色|精简|整理|解释)(?:一下|下)?"
    r"(?:(?:上面|以上|上述|刚才|前面|下面|以下|这段|这句|我们的对话).{0,5}?|[成为]\w{2,4})?(?:[：:\n](?s:.+))?"
    r"|继续|接着说|再说一[遍次]|换[个一]种?说法|再?[说写]?得?(?:简单|简短|简洁|短|长|详细|正式|通俗)一?[点些]"
    r"|用\w{2,4}(?:再说一遍|说|回答|表示|列出))[吗吧]?\W*"
)
_TALK = (
    r"(?:(?:our|this|the|above|entire|whole|previous|preceding|following|current) (?:\w+ ){0,2}"
    r"(?:conversation|chat|discussion|dialog(?:ue)?|session|thread|exchange|transcript|context|history(?! of)"
    r"|messages)\b"
    r"(?! (?:between|of|with|app|tool|window))|(?:everything|all|what) (?:that )?(?:we|you and i)\b"
    r"|(?:everything|all|progress|work)(?: \w+){0,3} (?:so far|above|(?:until|up to) (?:now|this point))"
    r"|(?:我们|咱们?|咱俩)[^。？，]{0,12}(?:聊|讨论|谈|说|对话|交流|沟通)|(?:对话|聊天|会话)(?:记录|历史|内容)|上下文"
    r"|(?:以上|上面|上述|之前|前面|刚才|本次|这次|这段|整个|全部|所有|今天|当前)[^。？，]{0,6}(?:对话|聊|讨论|会话))"
)
_SUM_UP = (
    r"(?:\b(?:summar\w+|recap\w*|compact\w*|condens\w+|compress\w*|sum(?:ming)? up|minutes|hand-?(?:off|over)|digest"
    r"|rundown|overview|takeaways|write-?up|distill?|checkpoint|review|go over|catch \w+ up|tl;?dr)\b"
    r"|总结|摘要|概括|归纳|回顾|梳理|复盘|压缩|纪要|汇总|整理|小结|交接)"
)
_RECAPS = _rule(
    rf"{_SUM_UP}(?s:.{{0,120}}?){_TALK}|{_TALK}(?s:.{{0,80}}?){_SUM_UP}|\bwhat (?:have"
    rf"|did) we (?:\w+ )?(?:discuss|talk|cover"
    r"|decide|agree)|^\W*(?:(?:please|can you|give me a|quick) )*(?:recap|compact)(?: please)?\W*$|(?:我们"
    r"|咱们).{0,8}聊[了过]"
)
_COMPOSES = _rule(
    r"\b(?:(?:re)?write|(?:re)?draft|compose|compile|produce|prepare|generate|synthesi[sz]e|revise|finali[sz]e|deliver"
    r"|(?:put|pull|bring) (?:\w+ ){0,3}together|(?:wrap|type) (?:\w+ )?up|turn (?:\w+ ){1,4}into)\b"
    r"|写|起草|草拟|拟[一个份]|汇总|整理|成文|生成|输出|出一?[份版]|整合"
)
_RESEARCH = _rule(
    r"\b(?:report|brief\w*|memo|findings|research|write-?up|everything|above|so far|what you(?:'ve| have)? \w+"
    r"|all (?:of )?th\w+"
    r"|(?:these|those|the|your) (?:results|sources|notes))\b|报告|简报|综述|调研|[以之]上|上[面述]|这些|资料|[搜查找]到"
)
_A_TEXT = _rule(
    r"\b(?:the|this|that|my|our|your) (?:\w+ )?(?:draft|version|article|essay|post|letter|e-?mail|report|speech|story"
    r"|poem|document|contract|lease|agreement|text|paragraph|clause|code|script|function)\b"
    r"|稿|那[篇封份段]|这[篇封份段]|[刚之][才前]的|全文|原文|合同|文档|代码"
)
_PRESENT = _rule(
    r"\b(?:today|tonight|tomorrow|yesterday|now|current(?:ly)?|latest|newest|recent(?:ly)?|nowadays|upcoming|breaking"
    r"|so far|these days|(?:this|last|next|past) (?:week|weekend|month|year|quarter|season|morning|night)"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b"
    r"|今[天日年晚]|明天|昨[天日]|现在|目前|当前|最新|最近|近[期日]|现任|如今|[本这上下]个?(?:周|星期|月|季度)|实时"
)


@dataclass(frozen=True)
class Question:
    text: str
    queries: tuple[str, ...] = ()  # what the agent searched for
    context: str = ""  # the previous question, which a follow-up may need to make sense

    @cached_property
    def gist(self) -> str:
        """The text, or just its start and end if it is long, since people put the question before or after a paste."""
        text = self.text.strip()
        return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS // 3]}\n{text[-_MAX_CHARS * 2 // 3 :]}"

    @cached_property
    def about_present(self) -> bool:
        return bool(_PRESENT.search(self.gist))

    @cached_property
    def reworks(self) -> bool:
        """Whether all it asks is to change the form of text that is already here."""
        return bool(_REWORKS.fullmatch(self.gist))

    @cached_property
    def recaps(self) -> bool:
        """Whether it asks for a summary of the conversation itself."""
        return bool(_RECAPS.search(self.gist))

    @property
    def composes(self) -> bool:
        return bool(_COMPOSES.search(self.gist))

    @property
    def writes_up(self) -> bool:
        """Whether it asks for a text that is made from what has been found."""
        return (self.composes or self.kind in ("report", "whole text")) and bool(_RESEARCH.search(self.gist))

    @property
    def names_a_text(self) -> bool:
        return bool(_A_TEXT.search(self.gist))

    @cached_property
    def kinds(self) -> dict[str, float]:
        return kinds_of(self.gist)

    @cached_property
    def kind(self) -> str:
        """The likeliest kind. "whole text" turns ranking off, so it wins only if it is more likely than not."""
        return max(self.kinds, key=lambda kind: self.kinds[kind] * (kind != "whole text" or self.kinds[kind] > 0.5))

    @cached_property
    def on_whole_text(self) -> float:
        """The probability that the task is on all of a text. Each sentence is tried, as some are background."""
        if self.text == " ".join(self.queries):
            return self.kinds["whole text"]
        sentences = _BETWEEN_SENTENCES.split(_LINK.sub("", self.gist))
        parts = [part for part in sentences if len(part.encode(errors="ignore")) > 20]
        return max(kinds["whole text"] for kinds in (self.kinds, *map(kinds_of, parts[-6:] if parts[1:] else ())))

    @property
    def needs_many(self) -> float:
        """The probability that it takes more to answer than a few facts."""
        return 1 - self.kinds["fact"] - self.kinds["several facts"]

    @property
    def whole_text(self) -> bool:
        # A text that is just the agent's search query never asks for the whole text.
        return self.kind == "whole text" and self.text != " ".join(self.queries)
