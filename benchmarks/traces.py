"""Read traces a line at a time: our own recordings, OpenAI batch files, requests, and plain message lists."""

import codecs
import io
import json
import lzma
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, Any

import rich.progress

from ctxbudget import BudgetError, files
from ctxbudget.calls import api_of
from ctxbudget.calls.recording import VERSION
from ctxbudget.compressors.decoding import encoding_of

from .cases import Request, regression_set

_MODEL = "gpt-5"  # where a trace names none


@dataclass(frozen=True)
class Traced:
    line: int
    request: Request
    api: str | None = None
    time: float | None = None


def read(path: Path, skip: Callable[[int, str], None]) -> Iterator[Traced]:
    """`skip` is told of each line that cannot be used."""
    try:
        with (
            rich.progress.open(path, "rb", description="replaying", transient=True) as raw,
            lzma.open(raw) if path.suffix == ".xz" else nullcontext(raw) as file,
        ):
            for number, text in _documents(file):
                try:
                    yield from _calls(json.loads(files.decode(text, "the line")), number)
                except (ValueError, RecursionError, BudgetError) as error:
                    skip(number, str(error))
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise BudgetError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _documents(raw: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """The lines, or the whole file if it is one indented JSON document."""
    encoding = encoding_of(raw.read(4096), strict=True)
    raw.seek(0)
    lines: Iterator[bytes] = iter(raw.readline, b"")
    if encoding.startswith(("utf-16", "utf-32")):  # their lines cannot be split as bytes
        lines = (line.encode() for line in io.TextIOWrapper(io.BufferedReader(raw), encoding, "replace"))  # type: ignore[type-var]
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line.removeprefix(codecs.BOM_UTF8).strip())
    for number, line in numbered:
        if number < 10 and line.removeprefix(codecs.BOM_UTF8).strip() in (b"[", b"{"):
            line = b"".join(text for _, text in chain([(number, line)], numbered))
        yield number, line


def _calls(row: Any, line: int) -> Iterator[Traced]:
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, dict):
        raise ValueError("not a request or a list of messages")
    if isinstance(row.get("request"), dict):
        if isinstance(version := row.get("version"), int) and version > VERSION:
            raise ValueError(f"a version {version} recording, from a newer ctxbudget")
        yield Traced(
            line, row["request"], row.get("api"), row["time"] if isinstance(row.get("time"), int | float) else None
        )
    elif isinstance(row.get("body"), dict):
        yield Traced(line, row["body"], api_of("post", str(row.get("url"))))
    elif "model" in row or not isinstance(messages := row.get("messages"), list):
        yield Traced(line, row)
    else:  # a whole conversation: there was a call before each of the assistant's messages
        roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
        ends = [i for i, role in enumerate(roles) if role == "assistant" and i and roles[i - 1] != "assistant"]
        for end in ends if roles[-1:] == ["assistant"] and ends else [*ends, len(messages)]:
            yield Traced(line, {"model": _MODEL, "tools": row.get("tools") or [], "messages": messages[:end]})


def sample() -> Iterator[Traced]:
    """An English and a Chinese chat of searches, made from the bundled questions."""
    for line, language in enumerate(("en", "zh"), 1):
        cases = [case for case in regression_set() if case.suite == f"search-{language}"]
        messages = cases[0].request["messages"][:1]
        for number, case in enumerate(cases):
            _, asked, call, result = case.request["messages"]
            call["tool_calls"][0]["id"] = result["tool_call_id"] = f"call_{number}"
            messages += [asked, call, result, {"role": "assistant", "content": "; ".join(g[0] for g in case.evidence)}]
        yield from _calls(messages, line)
