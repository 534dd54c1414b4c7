"""One self-contained HTML page for cost and audit. Trace text reaches it as JSON, and is only ever set as text."""

import json
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from ..cases import Request, as_read
from .traces import PROMPT_KEYS

_MAX_CHARS = 5_000_000
_TEXT_KEYS = ("content", "parts", "text", "output", "tool_calls", "function", "name", "arguments")
_DATA_KEYS = ("input", "functionCall", "functionResponse")


class Page:
    def __init__(self) -> None:
        self._texts: dict[str, int] = {}  # each once, as a conversation's calls repeat its messages
        self._requests: list[dict[str, Any]] = []
        self._chars = 0
        self.left_out = 0

    def add(self, line: int, call: int, original: Request, fitted: Sequence[Request]) -> None:
        if self._chars > _MAX_CHARS:
            self.left_out += 1
        else:
            before, after = self._messages(original), [self._messages(request) for request in fitted]
            self._requests.append({"line": line, "call": call, "before": before, "after": after})

    def _messages(self, request: Request) -> list[tuple[str, int]]:
        items = request.get("messages") or request.get("input") or request.get("contents") or []
        items = items if isinstance(items, list) else [{"role": "user", "content": items}]
        prompts = [{"role": "system", "content": request[key]} for key in PROMPT_KEYS if request.get(key)]
        messages = []
        for item in [*prompts, *items]:
            text = _text(item)
            self._chars += 40 + len(text) * (text not in self._texts)
            role = item.get("role") or item.get("type") or "user"
            messages.append((str(role), self._texts.setdefault(text, len(self._texts))))
        return messages

    def html(self, outcome: dict[str, Any]) -> str:
        data = outcome | {"texts": list(self._texts), "requests": self._requests, "leftOut": self.left_out}
        template = (files(__package__) / "cost.html").read_text(encoding="utf-8")
        return template.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        parts = [
            json.dumps(value[key], ensure_ascii=False) if key in _DATA_KEYS else _text(value[key])
            for key in (*_TEXT_KEYS, *_DATA_KEYS)
            if value.get(key)
        ]
        return " ".join(parts) or f"({value.get('type', 'empty')})"
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return as_read({"content": str(value)}) if str(value).startswith(("{", "[")) else str(value)
