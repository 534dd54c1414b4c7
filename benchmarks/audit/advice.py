"""Choose the cheapest `keep` that an audit can vouch for."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from . import confidence, merging
from .cost import Scenario

KEEPS = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.97, 0.99, 1.0)


class Tried(NamedTuple):
    scenario: Scenario
    result: dict[str, Any]
    shares: list[float]  # kept, of each conversation


def certified(shares: Sequence[Sequence[float]], target: float) -> range:
    """The places that meet the target, of shares in order of rising `keep`.

    They are tested from the top down, and the first failure ends it. So trying many adds no chance of a lucky pass.
    """
    place = len(shares)
    while place and confidence.vouched(shares[place - 1]) >= target:
        place -= 1
    return range(place, len(shares))


def advice(family: Sequence[Tried], target: float, config: Path | None, is_sample: bool) -> dict[str, Any]:
    """For one deployment, ceiling and model, which was tried at each `keep`."""
    family = sorted(family, key=lambda tried: tried.scenario.budget.keep)
    top, _, best = family[-1]
    about = {"for": top.family, "target": target, "budget": None, "keep": None, "toml": None}
    if passed := [family[place] for place in certified([tried.shares for tried in family], target)]:
        scenario, result, _ = min(reversed(passed), key=lambda t: (t.result["usd_after"], t.result["tokens_after"]))
        saving = result["saving_against_cached"]
        saved = 1 - result["tokens_after"] / result["tokens_before"] if saving is None else saving
        message = (
            f"keep = {scenario.budget.keep:g} keeps at least {result['kept_low']:.1%}, with {confidence.LEVEL:.0%} "
            f"confidence. Expect to save {saved:.1%} of the input {'tokens' if saving is None else 'bill'}."
        )
        if result["usd_saved_a_month"] is not None:
            message += f" That is about ${result['usd_saved_a_month']:,.2f} a month."
        if is_sample:
            message = f"On the sample, {message} Audit a recording of your own before you use this."
        elif config:
            message += f" This table takes the place of the one in {config}, and --apply puts it there."
        changes = _changes(scenario)
        chosen = {"budget": scenario.name, "keep": scenario.budget.keep, "saving": saved, "changes": changes}
        chosen |= {"deployment": (name := scenario.budget.deployment), "toml": merging.table(config, name, changes)}
        return about | chosen | {"message": message}
    needed, least = confidence.needed(best, target) if best else None, confidence.needed([1.0], target)
    too_few = f"Too few conversations to vouch for {target:g}: there are {len(best)}"
    if needed:
        message = f"{too_few}, and about {needed} are needed."
    elif least and len(best) < least:
        needed = least
        message = f"{too_few}, and {least} are needed even if none of them loses anything."
    else:
        message = (
            f"No keep meets {target:g}: at {top.budget.keep:g}, {fmean(best):.1%} is kept. The worst calls show why; "
            "a higher max_input_tokens, max_results or max_turns may help."
        )
    return about | {"conversations_needed": needed, "message": message}


def _changes(scenario: Scenario) -> dict[str, Any]:
    """An entry of `models` would override its deployment, so each gets the same."""
    budget = scenario.budget
    changes: dict[str, Any] = {"keep": budget.keep}
    changes |= {"max_input_tokens": budget.max_input_tokens} if budget.max_input_tokens else {}
    overriding = {
        pattern: same
        for pattern, entry in budget.models.items()
        if (same := {k: v for k, v in changes.items() if entry.get(k) == v})
    }
    return changes | {"shadow": False} | ({"models": overriding} if overriding else {})
