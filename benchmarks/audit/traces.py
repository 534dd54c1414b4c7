"""Read traces a line at a time: our own recordings, OpenAI batch files, requests, and plain message lists."""

import json
import lzma
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files as package_files
from itertools import groupby
from pathlib import Path
from typing import Any

import rich.progress
from rich.console import Console

from ctxbudget import BudgetError
from ctxbudget.benchmarks.audit import json_files
from ctxbudget.calls.recording import VERSION
from ctxbudget.wire import Json, route_of, wire_for, wire_named
from ctxbudget.wire.reply import Reply

from ..cases import Request, searching

PROMPT_KEYS = ("system", "instructions", "systemInstruction", "system_instruction")

_MODEL = "gpt-5"  # where a trace names none


@dataclass(frozen=True)
class Traced:
    line: int
    request: Request
    api: str | None = None
    time: float | None = None
    reply: Json | None = None  # its text, and its calls of tools
    was_cut: bool = False  # the model saw less than `request`
    is_uncut_by_chance: bool = False  # it would have been cut, had there been anything to cut
    deployment: str = ""  # that made it, if the recording says


def read(path: Path, skip: json_files.Skip) -> Iterator[Traced]:
    """`skip` is told of each line that cannot be used."""
    console = Console(stderr=True)
    try:
        with (
            rich.progress.open(path, "rb", description="replaying", transient=True, console=console) as packed,
            lzma.open(packed) if path.suffix == ".xz" else packed as raw,
        ):
            for number, row in json_files.values(json_files.as_text(raw, str(path)), skip):
                try:
                    yield from _calls(row, number)
                except (ValueError, BudgetError) as error:
                    skip(number, str(error))
    except (OSError, EOFError, lzma.LZMAError) as error:
        raise BudgetError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def deployments_in(path: Path | None) -> set[str]:
    """Those that a recording names."""
    return {traced.deployment for traced in read(path, lambda *_: None)} - {""} if path else set()


def _calls(row: Any, line: int) -> Iterator[Traced]:
    if isinstance(row, list):
        row = {"messages": row}
    if not isinstance(row, dict):
        raise ValueError("not a request or a list of messages")
    if isinstance(row.get("request"), dict):
        if isinstance(version := row.get("version"), int) and version > VERSION:
            raise ValueError(f"a version {version} recording, from a newer ctxbudget")
        if not isinstance(row.get("api"), str | None):
            raise ValueError('"api" must be the name of a format')
        began = row["time"] if isinstance(row.get("time"), int | float) and 0 <= row["time"] < 1e10 else None
        was_cut, is_by_chance = row.get("uncut") is False, row.get("shadow") is False
        deployment = str(row.get("deployment") or "")
        yield Traced(line, row["request"], row.get("api"), began, _reply(row), was_cut, is_by_chance, deployment)
    elif isinstance(row.get("body"), dict):
        route = route_of("post", str(row.get("url")))
        yield Traced(line, row["body"], route.wire.name if route else None)
    elif "model" in row or not isinstance(messages := row.get("messages"), list):
        yield Traced(line, row)
    else:  # a whole conversation: there was a call before each of the assistant's messages
        roles = [message.get("role") if isinstance(message, dict) else None for message in messages]
        ends = [i for i, role in enumerate(roles) if role == "assistant" and i and roles[i - 1] != "assistant"]
        for end in ends if roles[-1:] == ["assistant"] and ends else [*ends, len(messages)]:
            request = {"model": _MODEL, "tools": row.get("tools") or [], "messages": messages[:end]}
            said = len(list(next(groupby(roles[end:]), (0, ()))[1]))
            prompt = {"system": row["system"]} if row.get("system") else {}
            yield Traced(line, request | prompt, reply=_said(messages[end : end + said]) if said else None)


def _reply(row: Json) -> Json | None:
    """As we record it, or from a provider's own "response" in someone else's log."""
    if isinstance(row.get("response"), dict):
        wire_for(row["request"], row.get("api")).hear(reply := Reply(), row["response"])
        return reply.said()
    if (said := row.get("reply")) is not None and not (isinstance(said, dict) and isinstance(said.get("calls"), list)):
        raise ValueError('"reply" must be an object with "text" and a list of "calls"')
    return said


def _said(messages: list[Json]) -> Json:
    reply = Reply()
    for place, message in enumerate(messages):
        wire_named("chat").hear(reply, {"choices": [{"index": place, "message": message}]})
        wire_named("anthropic").hear(reply, {"content": message.get("content")})
        reply.say("\n")
    return reply.said()


def sample() -> Iterator[Traced]:
    """Chats of one to three searches over the bundled samples, with answers that were written for them."""
    written = json.loads((package_files(__package__) / "answers.json").read_text(encoding="utf-8"))
    chats = [(language, rows, start) for language, rows in written.items() for start in range(len(rows))]
    for line, (language, rows, start) in enumerate(chats, 1):
        messages: list[Json] = []
        for turn in range(3 if start % 8 == 0 else 1):
            question, answer = rows[(start + 7 * turn) % len(rows)]
            system, asked, call, result = searching(language, question)["messages"]
            call["tool_calls"][0]["id"] = result["tool_call_id"] = f"call_{turn}"
            messages = [*(messages or [system]), asked, call, result, {"role": "assistant", "content": answer}]
        yield from _calls(messages, line)
