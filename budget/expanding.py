"""A tool with which the model can get back what was cut. It is answered from the agent's own uncut messages."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ctxbudget.compressors import marks
from ctxbudget.compressors.compressing import Compressor
from ctxbudget.compressors.documents import Document, Material, normal_url
from ctxbudget.compressors.question import Question
from ctxbudget.history import recall
from ctxbudget.history.notes import Passage
from ctxbudget.history.turns import group

from .fitting import Job
from .kit import EXPAND
from .plan.labels import label
from .settings import Budget
from .wire import wire_named

_TOKENS = 2000
_DESCRIPTION = "Show more of a search result or an earlier turn that was shortened. Give one of url, result and turn."
_PARAMETERS = {
    "url": ("string", "The URL of the result."),
    "result": ("integer", "Its number, if it has no URL."),
    "turn": ("integer", "The number of the earlier turn."),
    "about": ("string", "What to look for, if the text is long."),
}


def expand_tool(api: str = "chat") -> dict[str, Any]:
    """The tool's schema, for the request's `tools`."""
    properties = {name: {"type": kind, "description": about} for name, (kind, about) in _PARAMETERS.items()}
    schema, named = {"type": "object", "properties": properties}, {"name": EXPAND, "description": _DESCRIPTION}
    return wire_named(api).tool(named, schema)


def expand(
    request: Mapping[str, Any] | Sequence[Any], arguments: str | Mapping[str, Any], budget: Budget | None = None
) -> str:
    """The result of a call to the tool. `request` is the uncut request, or just its messages.

    The model wrote `arguments`, so a mistake in them is answered with text that it can act on.
    """
    if not isinstance(request, Mapping):
        items = [item if isinstance(item, Mapping) else getattr(item, "__dict__", {}) for item in request]
        has = {key for item in items for key in ("parts", "type") if item.get(key)}
        request = {"contents" if "parts" in has else "input" if has else "messages": request}
    job = Job(request, budget or Budget(), None)
    try:
        wanted = json.loads(arguments) if isinstance(arguments, str) else arguments
        url, result, turn, about = (str(wanted.get(name) or "") for name in _PARAMETERS)
    except (ValueError, AttributeError, RecursionError):
        return "The arguments must be a JSON object with url, result or turn."
    turns = group(label(job.conversation.messages, job.kit))
    if url or result:
        found = recall.found(turns)
        found = [
            p for p in found if (normal_url(p.document.url) == normal_url(url) if url else p.document.number == result)
        ]
        found = [p for p in found if str(p.turn) == turn] or found
        passages = found if url or not found else _of_one_search(job, found, about)
    else:
        passages = [passage for passage in recall.said(turns, None) if str(passage.turn) == turn]
    if not passages:
        return f"Nothing has that url, result or turn. The turns run from 1 to {len(turns)}."
    texts = _excerpts(job, [passage.document for passage in passages], about or turns[-1].task.text)
    lines = [passages[i].label() + marks.escape(text) for i, text in texts.items()]
    return marks.block("recalled", f'note="{marks.REFERENCE}"', lines)


def _of_one_search(job: Job, found: list[Passage], about: str) -> list[Passage]:
    """Each search has a result with this number. It is the one that is most about the subject, or else the newest."""
    meant = found[-1]
    if about and found[0].message != meant.message:
        ranking = job.kit.scorer.rank(Question(about), [passage.document for passage in found])
        meant = max(zip(ranking.match.tolist(), range(len(found)), found, strict=True))[2]
    return [passage for passage in found if passage.message == meant.message]  # a page may have come in chunks


def _excerpts(job: Job, documents: list[Document], about: str) -> dict[int, str]:
    bare = tuple(Document(document.text, document.title, document.url) for document in documents)
    compressor = Compressor(job.kit.scorer, job.meter.text)
    (compressed,) = compressor.compress(Question(about), [Material(0, 0, bare, len(bare))], _TOKENS)
    return {i: outcome.text for i, outcome in enumerate(compressed.outcomes) if outcome.text}
