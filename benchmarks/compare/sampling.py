"""Choose the calls to ask again: one from each of some conversations, the same in every run."""

import hashlib
import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from ctxbudget import Budget, BudgetError
from ctxbudget.calls.recording import conversation_of
from ctxbudget.calls.undoing import offering
from ctxbudget.fitting import fit_reading, uncut
from ctxbudget.reading import Reading, read
from ctxbudget.wire import CONTROL_KEY, Json
from ctxbudget.wire.base import CACHE_MARKS

from ..audit import traces

_NOT_REPLAYED = ("stream", "stream_options", "n", "background", "metadata", CONTROL_KEY)
_PREAMBLES = {"responses": "instructions", "anthropic": "system", "interactions": "system_instruction"}


class Case(NamedTuple):
    name: str  # a digest of its request
    line: int
    reading: Reading
    tokens_cut: int


def sampled(path: Path, budget: Budget, model: str, most: int) -> tuple[list[Case], Counter[str]]:
    """With the number of calls that were passed over, by the reason."""
    chosen: dict[str, Case] = {}  # by conversation
    passed: Counter[str] = Counter()
    is_own_only = budget.deployment in traces.deployments_in(path)

    def skip(line: int, reason: str) -> None:
        print(f"{path}, line {line}: skipped: {reason}", file=sys.stderr)

    for traced in traces.read(path, skip):
        if is_own_only and traced.deployment != budget.deployment:
            continue
        request = {key: value for key, value in _unmarked(traced.request).items() if key not in _NOT_REPLAYED}
        try:
            reading = read(request | ({"model": model} if model else {}), budget, traced.api)
            if reason := _reason_to_pass(reading):
                passed[reason] += 1
                continue
            # The lowest digests win, so that the choice does not depend on the order of the file.
            conversation, name = conversation_of(reading, None), _digest(reading.request.get(reading.wire.key))
            last = max(chosen, default="")
            if (len(chosen) == most and conversation > last) or (
                conversation in chosen and chosen[conversation].name <= name
            ):
                continue
            fitted, record = fit_reading(offering(reading))
            if not record.edits.changes(record.sources.messages):
                passed["go uncut under this budget, and so cannot differ"] += 1
                continue
        except BudgetError as error:
            skip(traced.line, str(error))
            continue
        chosen[conversation] = Case(name, traced.line, reading, fitted.report.tokens_after)
        if len(chosen) > most:
            del chosen[last]
    return [case for _, case in sorted(chosen.items())], passed


def for_arm(case: Case, arm: str) -> Json:
    """The request with a mark of its own where a cached prefix would begin, so that no arm gains from another."""
    wire, mark = case.reading.wire, f"(Run {_digest([case.name, arm])[:8]})"
    request = json.loads(json.dumps(case.reading.request))
    request = wire.without_thinking(request) if case.reading.conversation.binds_thinking else request
    for tool in request["tools"][:1] if isinstance(request.get("tools"), list) else ():
        first = tool.get("function") or next(iter(tool.get("functionDeclarations") or ()), tool)
        first["description"] = f"{mark} {first.get('description') or ''}".strip()
    if wire.name == "chat":
        messages = request["messages"]
        messages[:0] = [{"role": "system", "content": ""}] * (messages[0]["role"] not in ("system", "developer"))
        messages[0]["content"] = _after(mark, messages[0]["content"])
    elif wire.name == "gemini":
        given = request.pop("system_instruction", None) or request.get("systemInstruction") or {}
        parts = given.get("parts") or []
        request["systemInstruction"] = {"parts": [{"text": mark}, *(parts if isinstance(parts, list) else [parts])]}
    else:
        request[_PREAMBLES[wire.name]] = _after(mark, request.get(_PREAMBLES[wire.name]))
    return dict(request | ({"store": False} if wire.name in ("responses", "interactions") else {}))


def whole_text(case: Case) -> Json:
    return uncut(case.reading).request


def _after(mark: str, content: Any) -> Any:
    return (
        [{"type": "text", "text": mark}, *content] if isinstance(content, list) else f"{mark} {content or ''}".strip()
    )


def _reason_to_pass(reading: Reading) -> str:
    estimated, request = reading.target.meter.estimated, reading.request
    if "what the server holds" in estimated:
        return "go on from what the server holds"
    # The provider would run these, and a remote MCP server is one of the app's own tools.
    if any(name.endswith(" tool") for name in estimated) or request.keys() & {"mcp_servers", "web_search_options"}:
        return "have tools that the provider would run"
    return "are too long to go uncut" if reading.conversation.tokens > _window(reading) else ""


def _window(reading: Reading) -> int:
    return reading.with_settings(max_input_tokens=None).target.ceiling.firm


def _unmarked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unmarked(inner) for key, inner in value.items() if key not in CACHE_MARKS}
    return [*map(_unmarked, value)] if isinstance(value, list) else value


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:24]
