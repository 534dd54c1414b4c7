"""One self-contained HTML page for a cost run. Trace text reaches it as JSON, and is only ever set as text."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from .cases import Request, as_read

_MAX_CHARS = 20_000_000


class Page:
    def __init__(self) -> None:
        self._texts: dict[str, int] = {}  # each once, as a conversation's calls repeat its messages
        self._requests: list[dict[str, Any]] = []
        self._chars = 0
        self.left_out = 0

    def add(self, line: int, original: Request, fitted: Sequence[Request]) -> None:
        if self._chars > _MAX_CHARS:
            self.left_out += 1
        else:
            self._requests.append(
                {"line": line, "before": self._messages(original), "after": list(map(self._messages, fitted))}
            )

    def _messages(self, request: Request) -> list[tuple[str, int]]:
        items = request.get("messages") or request.get("input") or []
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        prompts = [
            {"role": "system", "content": request[key]} for key in ("system", "instructions") if request.get(key)
        ]
        messages = []
        for item in [*prompts, *items]:
            text = _text(item)
            self._chars += 20 + len(text) * (text not in self._texts)
            messages.append((str(item.get("role") or item.get("type")), self._texts.setdefault(text, len(self._texts))))
        return messages

    def write(self, path: Path, results: list[dict[str, Any]]) -> None:
        data = {"scenarios": results, "texts": list(self._texts), "requests": self._requests, "leftOut": self.left_out}
        template = (files("ctxbudget.benchmarks") / "cost.html").read_text(encoding="utf-8")
        path.touch(0o600)
        path.write_text(template.replace("__DATA__", json.dumps(data).replace("<", "\\u003c")), encoding="utf-8")


def _text(value: Any) -> str:
    if isinstance(value, dict):
        keys = ("content", "text", "output", "tool_calls", "function", "name", "arguments", "input")
        parts = [
            json.dumps(value[key], ensure_ascii=False) if key == "input" else _text(value[key])
            for key in keys
            if value.get(key)
        ]
        return " ".join(parts) or f"({value.get('type', 'empty')})"
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return as_read({"content": str(value)}) if str(value).startswith(("{", "[")) else str(value)
