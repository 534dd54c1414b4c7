"""Benchmark cases, and the judgement of one fitted request."""

import contextlib
import json
import lzma
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import ctxbudget
from ctxbudget.samples import sample

Request = dict[str, Any]

_ADDRESS = re.compile(r"https?://[\w\-./?=&%#:+~,;@!$*]+", re.A)


@dataclass(frozen=True)
class Case:
    """The evidence survives if one string of every group does."""

    id: str
    suite: str
    budget: int
    request: Request
    evidence: list[list[str]]

    @property
    def question(self) -> str:
        return next(content(m) for m in reversed(self.request["messages"]) if m["role"] == "user")

    @property
    def roles(self) -> list[str]:
        return [message["role"] for message in self.request["messages"]]


def searching(language: str, question: str) -> Request:
    """The question, and a search for it that returned the pages of a sample."""
    system, *_, call, result = (request := sample(language))["messages"]
    call["tool_calls"][0]["function"]["arguments"] = json.dumps({"query": question}, ensure_ascii=False)
    return request | {"messages": [system, {"role": "user", "content": question}, call, result]}


def regression_set() -> list[Case]:
    """Questions on the bundled samples: about the results at hand, or about what is long past."""
    cases = []
    rows = json.loads((files("ctxbudget.benchmarks") / "regression.json").read_text(encoding="utf-8"))
    for number, row in enumerate(rows):
        request, asked = sample(row["sample"]), {"role": "user", "content": row["question"]}
        if row["kind"] == "search":
            request = searching(row["sample"], row["question"])
        else:
            other = sample("zh" if row["sample"] == "en" else "en")["messages"][3:13]
            request["messages"] += [{"role": "assistant", "content": "OK."}, *other, *other, asked]
        suite = f"{row['kind']}-{row['sample']}"
        cases.append(Case(f"{suite}/{number}", suite, 350, request, row["evidence"]))
    return cases


def load(path: Path, limit: int | None = None) -> list[Case]:
    """The cases in a .jsonl or .jsonl.xz file, or in a folder of them. Each file is a suite."""
    if path.is_dir():
        found = sorted(file for file in path.iterdir() if file.name.endswith((".jsonl", ".jsonl.xz")))
        if not found:
            raise ctxbudget.BudgetError(f"{path}: no .jsonl or .jsonl.xz files")
        return [case for file in found for case in load(file, limit)]
    return [_case(line, path, number) for number, line in islice(lines_of(path), limit)]


def lines_of(path: Path) -> Iterator[tuple[int, str]]:
    """The lines of a .jsonl or .jsonl.xz file that are not blank, each with its number."""
    try:
        with (lzma.open if path.suffix == ".xz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, 1) if line.strip())
    except (OSError, UnicodeError, lzma.LZMAError) as error:
        raise ctxbudget.BudgetError(f"{path}: {error}") from None


def _case(line: str, path: Path, number: int) -> Case:
    try:
        row = json.loads(line)
        if not all(isinstance(group, list) for group in row["evidence"]):
            raise ValueError("evidence must be a list of lists of strings")
        return Case(str(row["id"]), path.name.split(".")[0], int(row["budget"]), dict(row["request"]), row["evidence"])
    except (ValueError, TypeError, KeyError) as error:
        raise ctxbudget.BudgetError(
            f"{path}, line {number}: not a case with id, budget, request, evidence: {error}"
        ) from None


def content(message: dict[str, Any]) -> str:
    body = message.get("content") or ""
    return body if isinstance(body, str) else "\n".join(block.get("text", "") for block in body)


def as_read(message: dict[str, Any]) -> str:
    """A message's text with JSON's escapes undone, as a model understands it."""
    text = content(message)
    with contextlib.suppress(ValueError):
        text = json.dumps(json.loads(text), ensure_ascii=False)
    return re.sub(r"\\[nrt]", " ", text).replace('\\"', '"')


def normal(text: str) -> str:
    return " ".join(text.casefold().split())


def find(needle: str, haystack: str) -> re.Match[str] | None:
    """Both are `normal` text. Only whole words and numbers count."""
    return re.search(rf"(?<![a-z0-9]){re.escape(needle)}(?![a-z0-9])", haystack) if needle in haystack else None


def survives(case: Case, request: Request) -> bool:
    return all(_facts_in(case, request))


def share_kept(case: Case, request: Request) -> float:
    """Of the case's facts. A request that is not valid keeps none."""
    return fmean(_facts_in(case, request) or [True]) * is_valid(case, request)


def _facts_in(case: Case, request: Request) -> list[bool]:
    text = normal(_ADDRESS.sub(" ", "\n".join(map(as_read, request["messages"]))))
    return [any(find(normal(option), text) for option in group) for group in case.evidence]


def is_valid(case: Case, request: Request) -> bool:
    """Calls and results pair up, and the system prompt and the question are still there."""
    messages, unanswered = request["messages"], set[str]()
    for message in messages:
        if message["role"] == "tool" and message.get("tool_call_id") in unanswered:
            unanswered.remove(message["tool_call_id"])
        elif message["role"] == "tool" or unanswered:
            return False
        unanswered |= {call["id"] for call in message.get("tool_calls") or []}
    prompts = [message for message in case.request["messages"] if message["role"] == "system"]
    asked = any(case.question in content(message) for message in messages if message["role"] == "user")
    return not unanswered and asked and all(prompt in messages for prompt in prompts)
