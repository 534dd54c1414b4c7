"""What a tool call says about its reply: whether it is retrieved material, from where, and for which query."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..documents import URL
from .finder import Origin

_SEARCH_TOOL = re.compile(
    r"search|fetch|brows|visit|crawl|scrape|retriev|web|page|url|wiki|news|google|bing|serp|tavily|knowledge"
    r"|lookup|article|搜索"
)
_FILE_TOOL = re.compile(
    r"(?:^|_)(?:files?|shell|bash|terminal|exec\w*|python|code|grep|cat|git|diff|sql|edit\w*|logs?)(?:_|$)"
)
_OWN_TEXT_TOOL = re.compile(r"draft|document|note|mail|message|transcript")
_QUERY_KEY = re.compile(r"q$|.*(?:quer|keyword|search|question|goal|topic|input|prompt|text|term)", re.I)


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str


@lru_cache(4096)
def origin_of(call: ToolCall, declared: bool, screens: bool = False) -> Origin | None:
    """What kind of reply this call gets, judged by the tool's name and arguments.

    None for a tool that reads files, runs code or returns the user's own texts. Its output must stay exact, however
    much it looks like a page. `declared` means that a setting says to compress this tool's output anyway.
    With `screens`, it is only asked what to mask and block, and a name that may mean either is enough for that.
    """
    addresses = [value for _, value in _arguments(call) if URL.fullmatch(value)]
    url = addresses[0] if len(addresses) == 1 else ""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[-.]", "_", call.name).lower()
    if declared:
        return Origin("search", url, declared=True)
    if _FILE_TOOL.search(name) and name not in ("file_search", "search_files"):
        return Origin("tool") if screens and _SEARCH_TOOL.search(name) else None
    if addresses or _SEARCH_TOOL.search(name):
        return Origin("search", url)
    return None if _OWN_TEXT_TOOL.search(name) and not screens else Origin("tool")


def queries_of(call: ToolCall | None) -> tuple[str, ...]:
    found = (value for key, value in _arguments(call) if _QUERY_KEY.match(key)) if call else ()
    return tuple(dict.fromkeys(value for value in found if value.strip() and not URL.fullmatch(value)))


def _arguments(call: ToolCall) -> list[tuple[str, str]]:
    def strings(key: str, value: Any, depth: int) -> list[tuple[str, str]]:
        if isinstance(value, dict | list) and depth < 4:
            items = value.items() if isinstance(value, dict) else ((key, item) for item in value)
            return [pair for inner, item in items for pair in strings(inner, item, depth + 1)]
        return [(key, value)] if isinstance(value, str) else []

    try:
        return strings("query", json.loads(call.arguments), 0)
    except (ValueError, RecursionError):
        return [("query", call.arguments)]
