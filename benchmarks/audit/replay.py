"""`cost` and `audit`: one replay of traces, which gives the money and the loss together."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from ctxbudget import BudgetError

from . import confidence, traces
from .advice import Tried, advice
from .cost import Scenario
from .cost_page import Page
from .losses import Audit

_LEFT_OUT = {
    "no_reply": "whose reply is not known",
    "already_cut": "whose request was already cut",
    "needed_no_cut": "that went whole only because they needed no cut",
    "took_nothing": "whose reply took nothing that could be cut",
}
_MOST_SKIPPED = 1000  # that are listed in the file; all are named on standard error


def replay(
    path: Path | None, scenarios: Sequence[Scenario], lines: Sequence[int], target: float | None
) -> tuple[dict[str, Any], Page]:
    audit, page, skipped = Audit(len(scenarios)), Page(), list[dict[str, Any]]()

    def skip(number: int, reason: str) -> None:
        skipped.extend([{"line": number, "reason": reason}][: _MOST_SKIPPED - len(skipped)])
        print(f"{path}, line {number}: skipped: {reason}", file=sys.stderr)

    for traced in traces.read(path, skip) if path else traces.sample():
        try:
            replays = [scenario.add(traced) for scenario in scenarios]
        except BudgetError as error:
            skip(traced.line, str(error))
            continue
        audit.add(traced, replays)
        if not lines or traced.line in lines:
            page.add(traced.line, audit.calls, traced.request, [replayed.request for replayed in replays])
    if not scenarios[-1].totals:
        raise BudgetError(f"{path}: no request could be replayed")
    results = [scenario.result() | audit.result(place) for place, scenario in enumerate(scenarios)]
    families: dict[str, list[Tried]] = {}
    for place, scenario in enumerate(scenarios):
        families.setdefault(scenario.family, []).append(Tried(scenario, results[place], audit.shares(place)))
    chosen = [advice(family, target) for family in families.values() if target]
    return {"budgets": results, "audited": audit.coverage(), "advice": chosen, "skipped": skipped}, page


def write(outcome: dict[str, Any], page: Page, out: Path, name: str) -> str:
    """Both files hold text from the traces, so only their owner may read them."""
    out.mkdir(parents=True, exist_ok=True)
    data = {"scenarios" if key == "budgets" and name == "cost" else key: value for key, value in outcome.items()}
    texts = {"json": json.dumps(data, indent=1), "html": page.html(outcome | {"notes": notes(outcome)})}
    for suffix, text in texts.items():
        (path := out / f"{name}.{suffix}").touch(0o600)
        path.chmod(0o600)
        path.write_text(text, encoding="utf-8")
    return f"Wrote {out / name}.json and {out / name}.html"


def notes(outcome: dict[str, Any]) -> list[str]:
    audited, results = outcome["audited"], outcome["budgets"]
    lines = ["Money is for input only. The saving is against the original requests with a warm prompt cache."]
    if audited["calls"]:
        lines.append(
            f"Kept is the share of what replies took from their requests that would still be sent, over "
            f"{audited['calls']:,} calls in {audited['conversations']:,} conversations, with its "
            f"{confidence.LEVEL:.0%} interval. Findable is the share of the rest that expand gives back to a model "
            "that asks for it. The tool and those further requests are not in the bill."
        )
    else:
        lines.append("The loss is not known. To see it, record in shadow mode or with uncut_share.")
    if left_out := [f"{n:,} {_LEFT_OUT[reason]}" for reason, n in audited["left_out"].items() if n]:
        lines.append(f"Calls left out of the audit: {'; '.join(left_out)}.")
    lines += sorted({f"{m} has no price, so its cost is left out." for r in results for m in r["unpriced_models"]})
    refused = "{name}: {cannot_fit} calls cannot fit. They count at full price, with nothing kept."
    return lines + [refused.format_map(result) for result in results if result["cannot_fit"]]


def show(outcome: dict[str, Any], console: Console) -> None:
    money = ("$ uncached", "$ cached", "$ fitted", "saved", "kept", "interval", "findable", "vs uncached", "added ms")
    table = Table("budget", "calls", "tokens", "sent", *money)
    for result in outcome["budgets"]:
        table.add_row(
            result["name"],
            *(f"{result[key]:,}" for key in ("calls", "tokens_before", "tokens_after")),
            *(f"{result[key]:.4f}" for key in ("uncached_usd_before", "usd_before", "usd_after")),
            *(_percent(result[key]) for key in ("saving_against_cached", "kept")),
            "" if result["kept"] is None else f"{result['kept_low']:.1%} to {result['kept_high']:.1%}",
            "" if result["findable"] is None else _percent(result["findable"]),
            _percent(result["saving_against_uncached"]),
            f"{result['added_ms']['median']:.1f}",
        )
    console.print(table, *notes(outcome), sep="\n", highlight=False)
    for tip in outcome["advice"]:
        console.print(f"\n{tip['for']}: {tip['message']}\n\n{tip['toml'] or ''}".rstrip() + "\n", highlight=False)


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"
