"""The bill for two kinds of search traffic built from cases: a chat of searches, and a loop for one question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from rich.progress import track

import ctxbudget
from ctxbudget.samples import sample

from ..audit.cost import Scenario
from ..audit.traces import Traced
from ..cases import Case, Request, survives

_CHAT, _LOOP, _SYSTEM_TOKENS, _CEILING = 12, 8, 1300, 8000
_MODEL = "gpt-5"  # its cached reads cost a tenth


@dataclass(frozen=True)
class Savings:
    saving: float
    kept: float
    appended: list[int]  # for each loop

    def __str__(self) -> str:
        return (
            f"{len(self.appended)} chats cost {self.saving:.1%} less than the original with a warm cache, and keep "
            f"{self.kept:.1%} of the evidence. In a loop, {min(self.appended)} to {max(self.appended)} of {_LOOP - 1} "
            "calls begin with all of the one before."
        )


def _system() -> Request:
    words = " ".join(m["content"] for m in sample("en")["messages"][2:13:2]).split() * 10
    while True:
        message = {"role": "system", "content": " ".join(words)}
        if ctxbudget.count({"model": _MODEL, "messages": [message]}) <= _SYSTEM_TOKENS:
            return message
        del words[-10:]


def _calls(cases: Sequence[Case], one_question: bool) -> Iterator[tuple[Request, Case | None]]:
    """Each call, with the case that it should answer if it follows a search."""
    messages = [_system()]
    for number, case in enumerate(cases):
        asked, call, result = case.request["messages"][-3:]
        call = {**call, "tool_calls": [{**call["tool_calls"][0], "id": f"call_{number}"}]}
        if not (one_question and number):
            messages = [*messages, asked]
            yield {"model": _MODEL, "messages": messages}, None
        messages = [*messages, call, {**result, "tool_call_id": f"call_{number}"}]
        yield {"model": _MODEL, "messages": messages}, case
        if not one_question:
            messages = [*messages, {"role": "assistant", "content": "That is answered in the first of these results."}]


def measure(cases: Sequence[Case], cache_aware: bool) -> Savings:
    budget = ctxbudget.Budget(max_input_tokens=_CEILING, cache_aware=cache_aware)
    chat, kept, appended = Scenario("chat", budget), [], []
    for start in track(range(0, len(cases) - _CHAT + 1, _CHAT), "chats", transient=True):
        for request, case in _calls(cases[start : start + _CHAT], one_question=False):
            sent = chat.add(Traced(0, request)).request
            kept += [survives(case, {"messages": sent["messages"][-1:]})] if case else []
        calls = _calls(cases[start : start + _LOOP], one_question=True)
        loop = [ctxbudget.fit(request, budget).request["messages"] for request, case in calls if case]
        appended.append(sum(later[: len(earlier)] == earlier for earlier, later in pairwise(loop)))
    return Savings(chat.result()["saving_against_cached"], sum(kept) / len(kept), appended)
