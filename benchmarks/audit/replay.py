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
    path: Path | None, scenarios: Sequence[Scenario], lines: Sequence[int], target: float | None, config: Path | None
) -> tuple[dict[str, Any], Page]:
    page, skipped, recorded = Page(len(scenarios)), list[dict[str, Any]](), traces.deployments_in(path)
    groups: dict[str, list[int]] = {}  # the places of the budgets that replay the same calls
    for place, scenario in enumerate(scenarios):
        scenario.is_own_only = scenario.budget.deployment in recorded and len(recorded) > 1
        groups.setdefault(scenario.budget.deployment * scenario.is_own_only, []).append(place)
    audits = {name: Audit(len(places)) for name, places in groups.items()}

    def skip(number: int, reason: str) -> None:
        skipped.extend([{"line": number, "reason": reason}][: _MOST_SKIPPED - len(skipped)])
        print(f"{path}, line {number}: skipped: {reason}", file=sys.stderr)

    for number, traced in enumerate(traces.read(path, skip) if path else traces.sample(), 1):
        try:
            replays = {place: one.add(traced) for place, one in enumerate(scenarios) if one.takes(traced)}
        except BudgetError as error:
            skip(traced.line, str(error))
            continue
        for name, places in groups.items():
            if places[0] in replays:
                audits[name].add(traced, [replays[place] for place in places], number)
        if replays and (not lines or traced.line in lines):
            page.add(traced.line, number, replays)
    if not all(scenario.totals for scenario in scenarios):
        raise BudgetError(f"{path}: no request could be replayed")
    tried = {
        place: Tried(scenarios[place], scenarios[place].result() | audits[name].result(i), audits[name].shares(i))
        for name, places in groups.items()
        for i, place in enumerate(places)
    }
    families: dict[str, list[Tried]] = {}
    for _, one in sorted(tried.items()):
        families.setdefault(one.scenario.family, []).append(one)
    about = {
        "budgets": [one.result for _, one in sorted(tried.items())],
        "audited": _added([audit.coverage() for audit in audits.values()]),
        "advice": [advice(family, target, config, is_sample=not path) for family in families.values() if target],
        "is_sample": not path,
        "not_replayed": sorted(recorded - groups.keys()) * ("" not in groups),
    }
    return about | {"skipped": skipped}, page


def _added(figures: list[Any]) -> Any:
    is_table = isinstance(figures[0], dict)
    return {key: _added([one[key] for one in figures]) for key in figures[0]} if is_table else sum(figures)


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
    lines = ["These figures are for the bundled sample, and not for your traffic. Name a recording."] * outcome[
        "is_sample"
    ]
    lines += ["Money is for input only. The saving is against the original requests with a warm prompt cache."]
    if days := max(result["days"] or 0 for result in results):
        lines.append(f"The saving of a month is that of these {days:.2g} days, scaled to 30.")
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
    if others := outcome["not_replayed"]:
        lines.append(f"The calls of these deployments were not replayed, as no budget is theirs: {', '.join(others)}.")
    lines += sorted({f"{m} has no price, so its cost is left out." for r in results for m in r["unpriced_models"]})
    refused = "{name}: {cannot_fit} calls cannot fit. They count at full price, with nothing kept."
    return lines + [refused.format_map(result) for result in results if result["cannot_fit"]]


def show(outcome: dict[str, Any], console: Console) -> None:
    money = (
        "$ uncached",
        "$ cached",
        "$ fitted",
        "saved",
        "kept",
        "interval",
        "findable",
        "vs uncached",
        "$ a month",
        "added ms",
    )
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
            "" if result["usd_saved_a_month"] is None else f"{result['usd_saved_a_month']:,.2f}",
            f"{result['added_ms']['median']:.1f}",
        )
    console.print(table, *notes(outcome), sep="\n", highlight=False)
    advised = [tip["budget"] for tip in outcome["advice"]]
    for result in outcome["budgets"]:
        if len(result["by_day"]) > 1 and (result["name"] in advised or not advised):
            console.print(_by_day(result))
    for tip in outcome["advice"]:
        console.print(f"\n{tip['for']}: {tip['message']}\n\n{tip['toml'] or ''}".rstrip() + "\n", highlight=False)


def _by_day(result: dict[str, Any]) -> Table:
    table = Table("deployment", "date", "calls", "$ cached", "$ fitted", "kept", title=result["name"])
    for day in result["by_day"]:
        money = (f"{day[key]:.4f}" for key in ("usd_before", "usd_after"))
        table.add_row(day["deployment"], day["date"], f"{day['calls']:,}", *money, _percent(day["kept"]))
    return table


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"
