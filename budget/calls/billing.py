"""What one request may cost, and what it did."""

import math
from dataclasses import replace
from typing import NamedTuple

from ..counting.prices import Tariff, Usage
from ..settings import Budget
from ..spend import Amounts
from ..wire import Wire
from ..wire.reply import Reply, tier_of
from .outgoing import Outgoing


class Bill(NamedTuple):
    amounts: Amounts
    reported: Usage | None  # None if the provider did not say, and the amounts are an estimate
    hop: int  # how many expansions came before it


def most(sent: Outgoing) -> Amounts:
    """What is reserved for it."""
    worst = _worst(sent)
    return {"tokens": worst.tokens, "usd": _tariff(sent, {}).usd_with_fees(worst)}


def estimate(sent: Outgoing) -> Amounts:
    """What it is charged if nothing more is ever heard of it."""
    usual = sent.budget.spend.default_output_tokens
    usage = Usage(sent.input_tokens, min(usual, sent.output_limit or usual))
    return {"calls": 1, "tokens": usage.tokens, "usd": _tariff(sent, {}).usd_with_fees(usage)}


def bill(sent: Outgoing, reply: Reply, earlier: list[Bill]) -> Bill:
    wire, hop = sent.route.wire, len(sent.undoing.expansions)
    usage, sides = wire.billed(reply), wire.side_usage(reply)
    usage = replace(usage, web_searches=usage.web_searches or int("web_search_options" in sent.request))
    is_reported = reply.is_final and bool(usage.input_tokens or sides)
    sent.learn(reply, usage if is_reported else None)
    if not is_reported:
        output = max(usage.output_tokens, reply.output_estimate)
        seen = replace(usage, input_tokens=usage.input_tokens or sent.input_tokens, output_tokens=output)
        usage = _worst(sent) if sent.request.get("background") else seen
    tariff = _tariff(sent, reply.tier)
    usd, total = tariff.usd_with_fees(usage), sum((side for _, side in sides), usage)
    for model, side in sides if usd is not None else ():
        usd = (usd or 0) + tariff.usd_of_other(model, sent.server, side)
    amounts: Amounts = {"calls": int(not earlier), "tokens": total.tokens, "usd": usd}
    if (report := sent.report) and not report.shadow:
        saved = (0 if hop else report.tokens_before) - report.tokens_after  # an expansion only costs
        # At the mean price of this call's input, since the original would have been cached as well.
        price = (tariff.usd(replace(usage, output_tokens=0)) or 0) / max(1, usage.input_tokens)
        amounts |= {"tokens_saved": saved - report.helper_tokens, "usd_saved": saved * price - report.helper_usd}
        amounts["degraded"] = int(report.degraded_to is not None and not earlier)
    return Bill(amounts, total if is_reported else None, hop)


def of_stored(wire: Wire, reply: Reply, budget: Budget, server: str) -> Amounts:
    """The bill of a reply that an earlier request began."""
    usage = wire.billed(reply)
    tariff = Tariff(reply.model, budget.for_model(reply.model).prices, server, reply.tier)
    return {"tokens": usage.tokens, "usd": tariff.usd_with_fees(usage)}


def _worst(sent: Outgoing) -> Usage:
    tokens = math.ceil(sent.input_tokens * (1 if sent.family.exact else 1 + sent.family.margin))
    output = sent.output_limit or sent.budget.spend.default_output_tokens
    return Usage(tokens, output * sent.route.wire.choices(sent.request), cache_write_tokens=tokens)


def _tariff(sent: Outgoing, tier: dict[str, str]) -> Tariff:
    budget = sent.budget.for_larger_models() if sent.has_moved else sent.budget
    return Tariff(sent.known_as, budget.for_model(sent.model).prices, sent.server, tier_of(sent.request) | tier)
