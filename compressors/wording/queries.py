"""The question that a search is judged by, from the task and the agent's own query."""

import re
from dataclasses import replace

from ..question import Question
from ..ranking.terms import content_words
from ..reading.prompts import question_in

_BROAD_WORDS = 30  # a task with more has parts, and a search serves one of them
_AFTERTHOUGHT_CHARS = 24  # "thanks in advance", sent after the question in a message of its own
_ANY_TOPIC = re.compile(
    r"\b(?:any(?:thing)?|else|more|other|another|again|further|deeper|really|sure|right|ok(?:ay)?|yes|no|good|great|hello|hi"
    r"|thanks?|helps?|helpful|please|give|tell|show|say|go|get|got|explain|elaborate|expand|mean|details?|examples?|bit"
    r"|little|one|point|part|first|second|third|last|next|see|makes?|sense|just|now|all|very|much)\b"
    r"|第.[个点条]|最后|还有|别的|其他|详细|具体|展开|解释|举个?例子?|意思|谢谢|明白|知道|可以|一[点下些]|真的|你好|然后|[再能说讲好对嗯]",
    re.I,
)


def names_nothing(question: str) -> bool:
    """Whether it could follow any answer, as "why is that?" could. It then needs that answer and no older one."""
    return not content_words(_ANY_TOPIC.sub(" ", question))


def task_in(words: str, has_material: bool, before: str, is_answered: bool) -> Question:
    """The question of a turn. `words` are the user's words in this turn, and `before` those in the previous one."""
    text = re.sub(r"</?search_results>|\[搜索结果(?:开始|结束)\]", "", words).strip()
    text = (has_material and question_in(text)) or text
    if before and not is_answered and len(text) <= _AFTERTHOUGHT_CHARS and not re.search("[?？]", text):
        text = f"{before}\n{text}"
    return Question(text, (), before)


def question_for(task: Question, queries: tuple[str, ...], is_first: bool) -> Question:
    """The question that a search's results are ranked against.

    For the first search, or a narrow task, it is the user's task. In longer research each search serves one part of the
    task, so it is that part, or else the search's own query.
    """
    words = content_words(" ".join(queries))
    if not words or is_first or (task.kind != "report" and len(content_words(task.gist)) <= _BROAD_WORDS):
        return replace(task, queries=queries)
    part = max(re.split(r"\n|(?<=[.?!;]) |[。？；]", task.text), key=lambda part: len(words & content_words(part)))
    is_its_part = len(words & content_words(part)) >= 0.5 * len(content_words(part))
    return Question(part if is_its_part else " ".join(queries), queries, task.gist)
