"""Show a fit of each bundled sample."""

from typing import Any

from rich.console import Console

from ctxbudget.calls import Answer, Call, Gate, Hear, Steps, life
from ctxbudget.clients.driving import result_of
from ctxbudget.fitting import fit
from ctxbudget.report import Report
from ctxbudget.samples import sample
from ctxbudget.settings import Budget
from ctxbudget.wire import Json, Route, wire_named

_CEILING = 800
_PREVIEW_CHARS = 110
_CEILING_WITH_TOOL = 1000
_QUESTION = "When does the last ferry back leave, and what if I miss it?"
_ASKED, _FACT = '{"about": "a bed for the night"}', "Anchor Inn"
_ANSWER = "It leaves at 18:45. If you miss it, try the Anchor Inn, which has nine rooms."


def show(budget: Budget) -> None:
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for language, name in (("English", "en"), ("中文", "zh")):
        fitted = fit(request := sample(name), budget.replace(max_input_tokens=_CEILING))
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
    _show_undoing(console, Budget(max_input_tokens=_CEILING_WITH_TOOL, ranker=budget.ranker))


def _show_undoing(console: Console, budget: Budget) -> None:
    """A real call's life, with a script in the place of the model."""
    request, reports = sample("en"), list[Report]()
    request["messages"][-3]["content"] = _QUESTION
    console.rule("Undoing a cut")
    console.print(f"A script stands in for the model. The user asks: {_QUESTION}\n")

    def send(sent: Json, hear: Hear) -> Steps[Answer]:
        yield from ()
        last = sent["messages"][-1]["content"]
        console.print("The request ends with", style="bold")
        console.print("    " + last[max(0, last.rfind("<recalled")) :].replace("\n", "\n    "))
        message: Json = {"role": "assistant", "content": _ANSWER if _FACT in last else "I cannot tell."}
        if _FACT not in last and sent.get("tools"):
            message = {
                "content": None,
                "tool_calls": [{"id": "1", "function": {"name": "expand", "arguments": _ASKED}}],
            }
        console.print(f"The model replies: {_text(message)}\n", style="bold")
        reply = {"choices": [{"message": message}]}
        return Answer(hear(reply) or reply)

    call = Call(Gate(reports.append), request, Route(wire_named("chat")), budget, "")
    console.print(
        f"The app gets one reply: {_text(result_of(life(call, send))['choices'][0]['message'])}", style="bold"
    )
    console.print(
        "\n".join(str(reports[0]).splitlines()[-len(reports[0].expansions) :]) if reports[0].expansions else ""
    )


def _text(message: dict[str, Any]) -> str:
    calls = [f"{call['function']['name']}({call['function']['arguments']})" for call in message.get("tool_calls", [])]
    return message["content"] or " ".join(calls)
