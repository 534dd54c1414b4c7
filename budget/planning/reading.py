"""Mark what each text in a conversation is: results, a note of ours, exact output, or someone's own words."""

import json
import re
from functools import lru_cache
from typing import Any

from ctxbudget.compressors.documents import URL
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading import OBSERVATION, Origin, read, read_pasted
from ctxbudget.compressors.reading.prompts import question_in
from ctxbudget.history import notes
from ctxbudget.history.turns import Call, Message, Text, Turn

from .kit import EXPAND, Kit

_SEARCH_TOOL = re.compile(
    r"search|fetch|brows|visit|crawl|scrape|retriev|web|page|url|wiki|news|google|bing|serp|tavily|knowledge"
    r"|lookup|article|搜索"
)
_FILE_TOOL = re.compile(
    r"(?:^|_)(?:files?|shell|bash|terminal|exec\w*|python|code|grep|cat|git|diff|sql|edit\w*|logs?)(?:_|$)"
)
_OWN_TEXT_TOOL = re.compile(r"draft|document|note|mail|message|transcript")
_QUERY_KEY = re.compile(r"q$|.*(?:quer|keyword|search|question|goal|topic|input|prompt|text|term)", re.I)
_NOT_A_QUESTION = re.compile(
    r"(?:\W|</?search_results>|\[搜索结果(?:开始|结束)\]|<cut/>|observation"
    r"|(?:search |tool )?results?|搜索结果|工具结果|观察)*+",
    re.I,
)
_ENCRYPTED = re.compile(r"""encrypted_\w{1,20}\\?["']: ?\\?["']\S{40}""")
_MIN_CHARS = 60
_AFTERTHOUGHT_CHARS = 24  # "thanks in advance", sent after the question in a message of its own


def annotate(messages: list[Message], kit: Kit) -> None:
    previous = None
    for place, message in enumerate(messages):
        if message.role == "user" and message.texts and (end := notes.length(message.texts[0].text)):
            first = message.texts[0]
            message.note, first.text = first.text[:end], first.text[end:]
            message.note_tokens = first.tokens - kit.count(first.text)
            first.tokens -= message.note_tokens
        beside = (other.role for other in messages[max(0, place - 1) : place + 2] if other is not message)
        asks = message.role == "user" and "user" not in beside and len(message.texts) == 1
        for text in message.texts:
            _annotate_text(text, message, kit, asks and not OBSERVATION.match(text.text))
        if message.role == "user" and previous in ("assistant", "tool") and _is_observation(message):
            message.role = "tool"
        previous = message.role


def _annotate_text(text: Text, message: Message, kit: Kit, asks: bool) -> None:
    name = text.call.name if text.call else ""
    rule = kit.budget.for_tool(name).compress if text.call and kit.budget.tools else "auto"
    if message.pinned or text.locked:
        text.locked = text.locked or "pinned"
    elif rule == "never":
        text.locked = f"the settings of {name} forbid compressing it"
    elif text.call and "encrypted_" in text.text and _ENCRYPTED.search(text.text):
        text.locked = "holds encrypted content"
    if (
        text.locked
        or (len(text.text) < _MIN_CHARS and not kit.budget.results.mask_numbers)
        or (name == EXPAND and kit.expandable)
    ):
        return
    if message.role == "tool":
        origin = _origin(text.call, rule == "always") if text.call else Origin("tool")
    else:
        origin = Origin(message.role, tags=kit.budget.results.context_tags, asks=asks)
    text.materials = read(text.text, origin, kit.screen) if origin else ()


def mark_pasted(messages: list[Message]) -> bool:
    """Mark the long text in these prompts that could be excerpted, and say whether there is any."""
    for message in messages:
        for text in message.texts:
            if not text.locked and not text.materials:
                text.pasted = read_pasted(
                    text.text, Origin(message.role, asks=message.role == "user"), stands_alone=len(message.texts) > 1
                )
    return any(text.pasted for message in messages for text in message.texts)


@lru_cache(4096)
def _origin(call: Call, declared: bool) -> Origin | None:
    """None for a tool that reads files or runs code: its output must stay exact, however much like a page it is."""
    addresses = [value for _, value in _arguments(call) if URL.fullmatch(value)]
    url = addresses[0] if len(addresses) == 1 else ""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", call.name).lower()
    if declared:
        return Origin("search", url, declared=True)
    if _FILE_TOOL.search(name) and name not in ("file_search", "search_files"):
        return None
    if addresses or _SEARCH_TOOL.search(name):
        return Origin("search", url)
    return None if _OWN_TEXT_TOOL.search(name) else Origin("tool")


def _is_observation(message: Message) -> bool:
    """Agents without tool calls send results as the user, but that is no new question."""
    words = message.words
    if OBSERVATION.match(words) or (words.startswith("<tool_response>") and words.endswith("</tool_response>")):
        return True
    return (message.has_material or "<cut/>" in words) and bool(_NOT_A_QUESTION.fullmatch(words))


def _arguments(call: Call) -> list[tuple[str, str]]:
    def strings(key: str, value: Any, depth: int) -> list[tuple[str, str]]:
        if isinstance(value, dict | list) and depth < 4:
            items = value.items() if isinstance(value, dict) else ((key, item) for item in value)
            return [pair for inner, item in items for pair in strings(inner, item, depth + 1)]
        return [(key, value)] if isinstance(value, str) else []

    try:
        return strings("query", json.loads(call.arguments), 0)
    except (ValueError, RecursionError):
        return [("query", call.arguments)]


def question_of(turn: Turn, before: Turn | None) -> Question:
    searches = [text.call for message in turn for text in message.texts if text.call and text.materials]
    queries = [
        value
        for call in searches
        for key, value in _arguments(call)
        if _QUERY_KEY.match(key) and value.strip() and not URL.fullmatch(value)
    ]
    text = re.sub(r"</?search_results>|\[搜索结果(?:开始|结束)\]", "", turn.question).strip()
    if any(message.has_material for message in turn.opening):
        text = question_in(text) or text
    if before and not before.rounds and len(text) <= _AFTERTHOUGHT_CHARS and not re.search("[?？]", text):
        text = f"{before.question}\n{text}"
    return Question(text, tuple(dict.fromkeys(queries)), before.question if before else "")
