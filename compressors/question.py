"""What a question asks for, read by rule in Chinese and English."""

import re
from dataclasses import dataclass

from .cache import cached_property

_MAX_CHARS = 1500


def _rule(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.I)


_WHOLE_TEXT = _rule(
    r"(?:^|[.!?:,\n] ?|\b(?:please|you|and|then|now|to) )"
    r"(?:summari[sz]e|translate|proofread|rewrite|paraphrase|transcribe|reformat|convert (?:this|these|it|the))\b"
    r"|\b(?:summary|translation|overview|outline|gist|(?:key|main) (?:points|takeaways))"
    r" (?:of|from|in) (?:th(?:is|at|ese|ose)|it\b|the (?:\w+ )?(?:page|article|doc|text|post|paper|report|above)|http)"
    r"|\btl;?dr\b|\b(?:list|enumerate|extract|name|show me|give me) (?:\w+ )?(?:all|every|each)\b"
    r"|\b(?:full|whole|entire|complete) (?:text|page|article|document|list|transcript)\b"
    r"|全文|整篇|通篇|逐[句段条字]|(?:列出|列举|罗列|提取).{0,12}(?:所有|全部|每一?[个条项])|(?:所有"
    r"|全部).{0,16}(?:列出|列举)"
    r"|(?:^|[请我并再，。：\s])(?:总结|概括|归纳|翻译|校对|改写|润色)(?![家员官器])|(?:总结|概括|归纳"
    r"|翻译)(?:一下|下|这|成|为)|译成"
)
_COMPARISON = _rule(
    r"\b(?:compar\w+|versus|vs|differ\w*|contrast|pros and cons|both|in common|the same)\b"
    r"|\b(?:\w+er|more \w+|less \w+) than\b|\b(?:which|who)\b.{0,80}\b(?:\w+er|first|more|less)\b.{0,80}\bor\b"
    r"|比较|对比|相比|区别|差别|差异|异同|优缺点|优劣|[和与跟同].{1,30}(?:哪[个一家种款位]|谁更|谁先)|还是"
    r"|哪[个一家种款位座].{0,8}[更较]|谁更"
)
_ASKS = _rule(
    r"\b(?:what|which|who|whom|when|where|why|how)\b|什么|哪|谁|多少|几[个岁点月号年]|为何|如何|怎[么样]|何时"
)
_JOINED_ASKS = _rule(
    r"(?:\band|[,;]) (?:(?:in|on|at|by|for) )?(?:what|when|why|how|who (?:is|was|are|were|did)|where (?:is|was|did))\b"
    r"|\b(?:respectively|each of)\b|\b(?:and|as well as) (?:its|their|his|her|the)\b"
    r"|分别|各自|各是|各有|以及|、|[^共饱温缓柔总昭]和[^平谐]|与|及"
)
_CLAUSE = _rule(r"(?<=\w )(?:that|which|who|whose|whom|where|when)\b|\bof the\b|'s\b|\b\w+ed (?:by|in|for|after)\b|的")
_PRESENT = _rule(
    r"\b(?:today|tonight|tomorrow|yesterday|now|current(?:ly)?|latest|newest|recent(?:ly)?|nowadays|upcoming|breaking"
    r"|so far|these days|(?:this|last|next|past) (?:week|weekend|month|year|quarter|season|morning|night)"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day)\b"
    r"|今[天日年晚]|明天|昨[天日]|现在|目前|当前|最新|最近|近[期日]|现任|如今|[本这上下]个?(?:周|星期|月|季度)|实时"
)


@dataclass(frozen=True)
class Complexity:
    score: int  # 0 for a single fact, up to 4
    reasons: tuple[str, ...]
    whole_text: bool

    @property
    def level(self) -> str:
        return "whole text" if self.whole_text else ("simple", "moderate", "complex")[min(self.score, 2)]


@dataclass(frozen=True)
class Question:
    text: str
    queries: tuple[str, ...] = ()  # what the agent searched for
    context: str = ""  # the question before, which a follow-up leans on

    @cached_property
    def gist(self) -> str:
        """A long message puts its question first or last, around whatever was pasted."""
        text = self.text.strip()
        return text if len(text) <= _MAX_CHARS else f"{text[: _MAX_CHARS // 3]}\n{text[-_MAX_CHARS * 2 // 3 :]}"

    @cached_property
    def about_present(self) -> bool:
        return bool(_PRESENT.search(self.gist))

    @cached_property
    def complexity(self) -> Complexity:
        text = self.gist
        compares = bool(_COMPARISON.search(text))
        questions = sum(bool(_ASKS.search(part)) for part in re.split(r"[?？；]|，", text))
        clauses = len(_CLAUSE.findall(text))
        points = {
            "a comparison": 2 * compares,
            "several parts": 2 * (not compares and (questions > 1 or bool(_JOINED_ASKS.search(text)))),
            "chained clauses": (clauses >= 2) + (clauses >= 4),
        }
        whole = bool(_WHOLE_TEXT.search(text))
        reasons = [reason for reason, score in points.items() if score] + ["needs the whole text"] * whole
        return Complexity(min(4, sum(points.values())), tuple(reasons), whole)
