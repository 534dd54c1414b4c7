"""Read the agent's history, and write its tool message."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ctxbudget.compressing import within_window
from ctxbudget.compressors import marks
from ctxbudget.compressors.documents import Document, Material
from ctxbudget.compressors.question import Question
from ctxbudget.compressors.reading import Origin, read
from ctxbudget.compressors.reading.owners import divide
from ctxbudget.compressors.sentences import CJK
from ctxbudget.counting.meter import Meter
from ctxbudget.history import notes
from ctxbudget.kit import Kit, scorer_for
from ctxbudget.settings import Budget

_NOTICES = {
    "skipped": ("No search was needed. Answer from the conversation.", "无需搜索，请根据对话内容回答。"),
    "empty": (
        "The search found nothing. Say so, and do not invent sources.",
        "没有搜到结果。请如实告知，不要编造来源。",
    ),
    "limit": (
        "Today's search limit has been reached. Tell the user so, and answer from what you already know.",
        "今日搜索次数已达上限。请告知用户，并根据已有知识回答。",
    ),
    "failed": (
        "Search is unavailable just now. Say so, and answer from what you know.",
        "搜索暂时不可用。请告知用户，并根据已有知识回答。",
    ),
}


def notice(status: str, question: str) -> str:
    return _NOTICES.get(status, _NOTICES["failed"])[bool(re.search(f"[{CJK}]", question))]


def unanswered(queries: Sequence[str], question: str) -> str:
    listed = marks.escape("; ".join(" ".join(query.split())[:80] for query in queries))
    return f"\n没有搜到：{listed}" if re.search(f"[{CJK}]", question) else f"\nNothing was found for: {listed}"


def tokens(text: str, budget: Budget) -> int:
    return Meter("", vocabulary=budget.model.tokenizer).text(text)


def exchanges(history: Sequence[Any], question: str) -> list[tuple[str, str]]:
    """Questions and their answers, from messages in any of the formats or from a plain list of earlier questions."""
    pairs: list[tuple[str, str]] = []
    for message in list(history or ())[-40:]:
        fields = (
            {"role": "user", "content": message}
            if isinstance(message, str)
            else message
            if isinstance(message, Mapping)
            else vars(message)
        )
        content = fields.get("content") or ""
        text = (
            content
            if isinstance(content, str)
            else " ".join(b.get("text", "") for b in content if isinstance(b, Mapping)).strip()
        )
        if text and fields.get("role") == "user":
            words = divide(text, read(text, Origin("user", asks=True)), asks=True)[0]
            pairs.append((words[notes.length(words) :].strip(), ""))
        elif text and pairs and fields.get("role") == "assistant":
            pairs[-1] = pairs[-1][0], text
    return pairs[:-1] if pairs and pairs[-1] == (question, "") else pairs


def results(documents: list[Document], total: int, question: Question, budget: Budget) -> str:
    """The excerpts that `fit` would choose, in the form that `fit` then leaves alone."""
    kit = Kit(budget, scorer_for(budget, download=False), Meter("", vocabulary=budget.model.tokenizer).text)
    volume = sum(kit.count(document.text) for document in documents)
    return within_window(question, Material(0, 0, tuple(documents), total), volume, kit)[0].text
