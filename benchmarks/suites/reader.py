"""Surviving evidence is a proxy. Here a model reads the request and answers."""

from collections.abc import Callable, Sequence
from typing import Any

from rich.progress import track

from ctxbudget import Budget, fit
from ctxbudget.benchmarks.suites import recipes

from ..answering import Server, Spend, answer
from ..cases import Case, content, find, normal

Reader = Callable[[Case, Budget | None], str]  # with no budget, it reads the full request

EXTRACTIVE = "distilbert/distilbert-base-cased-distilled-squad"
_MAX_ANSWER_CHARS = 40
_MAX_SPAN = 15


def answerable(case: Case, english_only: bool) -> bool:
    """Whether the evidence is itself the answer, and not a sentence that leads to it."""
    short = len(case.evidence) == 1 and all(len(option) <= _MAX_ANSWER_CHARS for option in case.evidence[0])
    return short and (not english_only or (case.question + case.evidence[0][0]).isascii())


def extractive() -> Reader:
    import torch
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(EXTRACTIVE)
    model = AutoModelForQuestionAnswering.from_pretrained(EXTRACTIVE)

    def read(case: Case, budget: Budget | None) -> str:
        request = fit(case.request, budget).request if budget else case.request
        messages = [message for message in request["messages"][1:] if content(message) != case.question]
        text = "\n".join(
            f"{document.title}\n{document.text}" for message in messages for document in recipes.documents(message)
        )
        asked = tokenizer(case.question)["input_ids"][:80]
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
        best = (-1e9, "")
        for start in range(0, len(encoded["input_ids"]), 260):
            window, offsets = encoded["input_ids"][start : start + 300], encoded["offset_mapping"][start : start + 300]
            with torch.inference_mode():
                output = model(torch.tensor([[*asked, *window, tokenizer.sep_token_id]]))
            spans = output.start_logits[0, len(asked) : -1, None] + output.end_logits[0, None, len(asked) : -1]
            spans = spans.masked_fill(~torch.ones_like(spans, dtype=torch.bool).triu().tril(_MAX_SPAN), -1e9)
            first, last = divmod(int(spans.argmax()), len(window))
            best = max(best, (float(spans.max()), text[offsets[first][0] : offsets[last][1]]))
        return best[1]

    return read


def endpoint(url: str, model: str) -> Reader:
    """Any OpenAI-compatible server. The key, if one is needed, comes from OPENAI_API_KEY."""
    server, spend = Server(url, "OPENAI_API_KEY"), Spend()
    return lambda case, budget: (
        answer(server, case.request | {"model": model}, "chat", budget or Budget(), spend, is_cut=bool(budget)).text
    )


def accuracy(read: Reader, cases: Sequence[Case]) -> dict[str, float]:
    """The share of answers that hold the labelled one."""
    right = {"full": 0, "fitted": 0}
    for case in track(cases, "reading", transient=True):
        for name, budget in (("full", None), ("fitted", Budget(max_input_tokens=case.budget))):
            said = normal(read(case, budget))
            right[name] += any(find(normal(option), said) for option in case.evidence[0])
    return {name: count / len(cases) for name, count in right.items()}
