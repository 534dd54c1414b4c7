"""The app's and the user's own words around retrieved material: what they say of it, and where they begin."""

import re
from collections.abc import Callable, Sequence

_MAX_WORDS_CHARS = 6000  # of an app's words after its last record
_SHORT_LINE = 40

# What apps call the things that they retrieve.
NAMES_MATERIAL = re.compile(
    r"(?<![a-z])(?:sources?|doc(?:ument)?s?|results?|passages?|context|snippets?|chunks?|excerpts?|extracts?|citations?"
    r"|ref(?:erence)?s?|(?:web ?)?pages?|articles?|material|knowledge|evidence|search|retrieved|cite[sd]?|findings)"
    r"(?![a-z])|来源|资料|文档|网页|搜索|检索|知识|参考|引用|片段|材料|上下文|已知信息|文献|结果",
    re.I,
)
NAMES_A_SEARCH = re.compile(r"search|quer|results|sources|搜索|检索|查询", re.I)
# Numbered like records, but parts of one text or of the app's instructions.
PARTS_OF_A_TEXT = re.compile(
    r"step|rule|example|section|chapter|clause|part|task|question|answer|day|turn|tool|skill|步骤|规则|示例|例|第|问题",
    re.I,
)
_PRESENTS = re.compile(
    r"\b(?:based on|according to|answer (?:\w+ ){0,4}(?:from|using|with)|information|observation)\b|根据|基于|结合",
    re.I,
)
_LABEL = re.compile(
    r"[\W_]{0,8}(?:(?:the|my|user'?s?|current|original|new) ){0,2}(?:(?P<asks>question|query|message|task|request|input"
    r"|user|human|q)|answer|assistant|thought|instructions?|guidelines?|rules?|requirements?)"
    r"(?: is)?\W{0,3}?(?:[:：>]|$)"
    r"|\W{0,8}(?:用户|我的?)?的?(?:(?P<asks_zh>问题|提问|消息|任务)|回答|答案|要求|注意事项)[是为]?\W{0,3}?(?:[:：】]|$)",
    re.I,
)
_DIRECTIVE = re.compile(
    r"[\W\d]{0,8}(?:please|always|never|only|do not|don't|now|answer|reply|respond|cite|use|using|write|back|keep|give"
    r"|provide|include|based on|given|from the|if|when|should|your?|make sure|ensure|remember|refer|mention|say|quote"
    r"|support|state|add|avoid|each|every|read|stick|rely|put|mark|end)\b|.{0,30}(?:请|根据|基于|结合|不要|务必|必须|如果|你)",
    re.I,
)
_OF_THE_TASK = re.compile(
    r"\b(?:answer\w*|repl(?:y|ies)|respon(?:d|ses?)|cit(?:e|ed|ing|ations?)|markers?|claims?|questions?|query|task"
    r"|context|material|sources?|results|documents?|references?|language|user|words|concise|brief|markdown|bullet)\b"
    r"|简洁|字以内|回答|回复|作答|引用|标注|问题|资料|搜索结果|用户",
    re.I,
)
_POINTS_AT_MATERIAL = re.compile(
    r"\b(?:material|context|information|sources|results|documents|references|passages) (?:above|below)\b"
    r"|\b(?:above|following|provided) (?:\w+ )?(?:material|context|information|sources|results|documents|references)\b"
    r"|(?:以上|上述|以下)的?(?:内容|信息|资料|材料|文档|搜索结果)",
    re.I,
)
PAGING = re.compile(
    r"\b(?:next[ _]?(?:cursor|page[ _]?token|offset)|start_index|has_more|(?:\d+ more|total) results|cursor ?[:=]"
    r"|page \d+ of \d+|showing .{0,20} of \d+|last output from)|共 ?\d+ ?[条个]结果",
    re.I,
)
_SCAFFOLD = re.compile(r"[^\w\s][\W_]*$|</?[\w:-]+(?: [^<>]*)?>$")  # a rule, a quote mark or a tag, alone on its line
_OPENS_REQUEST = re.compile(
    r"(?:what|which|who|when|where|why|how|is|are|do|does|can|could|should|please|tell|explain|describe|write|give|list"
    r"|find|show|compare|summari[sz]e|translate|review|check|help|plan|suggest|recommend|extract|i)\b"
    r"|请|帮|给我|介绍|总结|翻译|写|解释|列出|推荐|把|将|.{0,60}(?:什么|怎么|如何|哪|谁|多少|吗)",
    re.I,
)
_LINE = re.compile(r"\S[^\n]*")

Span = tuple[int, int]


def lines_of(text: str, start: int, end: int) -> list[Span]:
    """The lines that are not blank, without their outer white space."""
    return [(line.start(), line.start() + len(line[0].rstrip())) for line in _LINE.finditer(text, start, end)]


def width(line: str) -> int:
    """A length by which Chinese and English compare: a character of the one says as much as three of the other."""
    return len(line.encode(errors="replace"))


def presents(words: str) -> bool:
    """Whether the words offer something as material to answer from."""
    return bool(NAMES_MATERIAL.search(words) or _PRESENTS.search(words))


def is_instruction(line: str) -> bool:
    if len(line) > 1000:
        return False
    return bool((_DIRECTIVE.match(line) and _OF_THE_TASK.search(line)) or _POINTS_AT_MATERIAL.search(line))


def leads_in(line: str) -> bool:
    """Whether an app could have written this line just above its material."""
    announces = len(line) < 200 and (line.endswith((":", "：")) or line[0] == "#" or len(line) < _SHORT_LINE)
    return is_scaffold(line) or is_instruction(line) or line.endswith(("?", "？")) or (announces and presents(line))


def is_request(line: str) -> bool:
    """Whether a person could have typed this line to ask for something."""
    return len(line) <= 1000 and (line.endswith(("?", "？")) or bool(_OPENS_REQUEST.match(line)))


def labels_question(line: str) -> bool:
    label = _LABEL.match(line)
    return bool(label and (label["asks"] or label["asks_zh"]))


def is_scaffold(line: str) -> bool:
    return bool(_SCAFFOLD.match(line[:300]))


def _writers_lines(lines: Sequence[str], asks: Callable[[str], bool]) -> int:
    """How many of the lines are the app's or the user's own words. `lines` run inwards from an edge of the message.

    Nothing marks where those words end. So instructions score points and plain prose loses them, and the count ends
    where the running total is highest.
    """
    best, total, count = 0.0, 0.0, 0
    for place, line in enumerate(lines):
        if is_instruction(line) or _LABEL.match(line) or PAGING.search(line[:300]) or (place == 0 and asks(line)):
            total += 2
        elif is_scaffold(line) or (line.endswith((":", "：")) and presents(line[:100])):
            total += 0.5
        elif width(line) > _SHORT_LINE and not line.startswith(("- ", "* ")):
            total -= 1 + width(line) / 150
        else:
            total -= 0.3
        if total > best:
            best, count = total, place + 1
    return count


def words_after(text: str, start: int, end: int, said: str | None) -> int:
    """The offset at which the retrieved text that begins at `start` ends, and the app's or the user's words begin.

    `said` is what they wrote before the material. It is None if the user's question is not expected in this message.
    """

    def asks(line: str) -> bool:
        question = question_in(said or "")
        if said is None or any(map(is_request, question.splitlines())):
            return False
        return is_request(line) or (not question and len(line) < 200 and line[-1].isalnum())

    lines = lines_of(text, max(start, end - _MAX_WORDS_CHARS), end)[1:]
    count = _writers_lines([text[first:last] for first, last in reversed(lines)], asks)
    return lines[-count][0] if count else end


def words_before(text: str, start: int, end: int, asks: bool) -> int:
    """The offset at which the app's or the user's words end, when they come before the retrieved text."""
    lines = lines_of(text, start, min(end, start + _MAX_WORDS_CHARS))
    count = _writers_lines([text[first:last] for first, last in lines], lambda line: asks and is_request(line))
    return lines[count - 1][1] if count else start


def question_in(words: str) -> str:
    """What was asked, without the template that an app put around it. Empty if all of it is template."""
    labelled: list[str] = []
    others: list[str] = []
    follows_label = False
    for line in words.splitlines():
        line = line.strip()
        label = _LABEL.match(line)
        asks = labels_question(line)
        rest = line[label.end() :].strip() if label else line
        if rest and not is_scaffold(rest):
            if asks or (follows_label and not label and not is_instruction(rest)):
                labelled.append(rest)
            elif quoted := re.search(r'[:：] ?["“](.{4,})["”]', rest[:1000]):
                others.append(quoted[1])
            elif rest.endswith(("?", "？")) or not (
                is_instruction(rest) or rest.endswith((":", "：")) or rest[0] in "#|"
            ):
                others.append(rest)
        follows_label = asks if label else follows_label and (bool(line) or not labelled)
    return "\n".join(labelled or others)
