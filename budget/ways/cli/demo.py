"""Show a fit of each bundled sample. The places and figures in the samples are invented."""

import json
from importlib.resources import files
from typing import Any

from rich.console import Console

from ctxbudget.fitting import fit
from ctxbudget.settings import Budget

_CEILING = 800
_PREVIEW_CHARS = 110


def show(budget: Budget) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for language, name in (("English", "en"), ("中文", "zh")):
        request = json.loads((files("ctxbudget") / "samples" / f"{name}.json").read_text(encoding="utf-8"))
        fitted = fit(request, budget.replace(max_input_tokens=_CEILING))
        console.rule(language)
        console.print(f"Before: {fitted.report.tokens_before:,} tokens", style="bold")
        for index, message in enumerate(request["messages"]):
            text = _text(message)
            preview = text if len(text) <= _PREVIEW_CHARS else f"{text[:_PREVIEW_CHARS]}…"
            console.print(f"{index:>3} {message['role']:<10}{preview}")
        console.print(f"\nAfter: {fitted.report.tokens_after:,} tokens", style="bold")
        for message in fitted.request["messages"]:
            console.print(f"    {message['role']:<10}" + _text(message).replace("\n", "\n" + " " * 14))
        console.print("\nWhy", style="bold")
        console.print(f"{fitted.report}\n")


def _text(message: dict[str, Any]) -> str:
    calls = [f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", [])]
    return message["content"] or " ".join(calls)
