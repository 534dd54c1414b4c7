"""Agents without tool calls act in text and get the result as a user's message. That is a step, not a question."""

import json
import re

from ..documents import URL
from ..reading import OBSERVATION
from ..reading.calls import ToolCall

_RETRIEVES = r"(?:search|query|fetch|brows|visit|crawl|scrape|lookup|retriev|open_?(?:url|page)|搜索|查询)"
_ACTION = re.compile(
    r"^[\W_]{0,4}(?:thought|action|tool(?: call)?|思考|行动|动作|调用工具)(?: \d+)?\W{0,3}?[:：]"
    r"|<(?:tool|function|invoke|execute|search|action)\w{0,20}[ =>]|</[a-z]{1,20}_[a-z_]{1,30}>\Z"
    r"|\A[^{]{0,20}\{.{0,2000}?\"(?:tool|tool_name|action|function|command|arguments)\": ?[\"{](?s:.*)\}[\s`]{0,8}\Z"
    rf"|^\W{{0,4}}[\w.]{{0,20}}{_RETRIEVES}\w{{0,20}}(?:[(\[]|[:：]).{{1,300}}\Z",
    re.I | re.M,
)
_FINAL = re.compile(r"final[ _]answer|<answer>|attempt_completion|follow_?up_question|\bfinish[\[(]|最终[答回]", re.I)
_LABEL = re.compile(
    r"[\W_]{0,4}(?:\w{1,20} ?){0,2}?"
    r"(?:observation|results?|output|exit ?code|returncode|stdout|结果|输出|观察|返回)"
    r"(?: \d+| (?:of|for|from) [^\n:]{1,80}?)?[*)]{0,2}[:：\]】>]",
    re.I,
)
_LABELS = re.compile(r"(?:[^\n]{0,60}?[:：]\s{1,4}){1,3}")
_WRAPPED = re.compile(r"<tool_response>.*</tool_response>", re.S)
_ONLY_A_FRAME = re.compile(r"(?:\W|</?search_results>|\[搜索结果(?:开始|结束)\]|<cut/>|(?:search )?results?)*+", re.I)
_GO_ON = re.compile(
    r"(?:\W|ok(?:ay)?|yes|good|great|please|now|好的?|嗯|请|你)*+"
    r"(?:continue|go (?:on|ahead)|proceed|keep going|carry on|resume|继续|接着)"
    r"(?:\W|please|with|working|on|from|where|you|left|off|your|the|task|plan|research|next|step|if|needed"
    r"|吧|说|写|做|执行|研究|任务|下去)*+",
    re.I,
)
_TOOL = re.compile(rf"[\w.]{{0,20}}{_RETRIEVES}\w{{0,20}}", re.I)
_QUOTED = re.compile(r"""(["'])([^\n]{1,300}?)\1(\s?:)?""")
_ARGUMENT = re.compile(r"\W*(?:(?:action input|query|input|输入)\W+)?([^\n<\]]{0,300})", re.I)
_QUESTION_CHARS = 400


def goes_on(words: str) -> bool:
    return len(words) < 80 and bool(_GO_ON.fullmatch(words))


def action_in(said: str) -> ToolCall | None:
    """The call that an assistant's text makes, with its name and query if it searches or fetches."""
    marks = list(_ACTION.finditer(said := said[-4000:]))
    if not marks or _FINAL.search(said):
        return None
    start = max((mark.start() for mark in marks if not mark[0].startswith("</")), default=0)
    names = list(_TOOL.finditer(said, start))
    if not names:
        return ToolCall("", "", "")
    # A thought may speak of searching before the code that does it.
    name = next((tool for tool in names if said.startswith(("(", "[", ">"), tool.end())), names[0])
    rest = said[name.end() :].lstrip("\"'")  # the name may have stood in quotes
    quoted = [text for _, text, is_key in _QUOTED.findall(rest) if not is_key]
    values = URL.findall(rest)[:1] if not quoted else quoted[:4]
    return ToolCall("", name[0], json.dumps(values or _ARGUMENT.findall(rest)[:1]))


def is_observation(words: str, has_material: bool, follows_action: bool) -> bool:
    """Whether a user's message is really a tool's result. `words` is its text without any retrieved material."""
    if OBSERVATION.match(words) or words.startswith("<cut") or _WRAPPED.fullmatch(words):
        return True
    if words.endswith(("?", "？")) and (len(words) < _QUESTION_CHARS or not follows_action):
        return False
    label = _LABEL.match(words)
    if follows_action or (label and not has_material and "<cut/>" not in words):
        return True
    # Words beside labelled results may be the next question.
    return (has_material or "<cut/>" in words) and bool(_ONLY_A_FRAME.fullmatch(words, label.end() if label else 0))


def body(observation: str) -> tuple[int, int]:
    """Where it stands without the labels before it, and without a last line that may be the app's."""
    labels, last = _LABELS.match(observation), observation.rfind("\n\n", max(0, len(observation) - _QUESTION_CHARS))
    return labels.end() if labels else 0, last if last > 0 else len(observation)
