"""What one request may cost, and what it did."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from ..counting.prices import Tariff, Usage
from ..report import Report
from ..settings import Budget
from ..spend import Amounts
from ..wire import Wire
from ..wire.reply import Reply, tier_of
from .outgoing import Outgoing


class Bill(NamedTuple):
    amounts: Amounts
    reported: Usage | None  # None if the provider did not say, and the amounts are an estimate
    hop: int  # how many expansions came before it
    output_usd: float = 0.0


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
    input_usd = tariff.usd(replace(usage, output_tokens=0)) or 0.0
    if report := sent.report:
        amounts["ranker_failed"] = int(sent.has_weaker_ranker and not earlier)
    if report and not report.shadow:
        if hop:  # an expansion only costs: its input, and the output that asked for it
            tokens, net = -report.tokens_after, -input_usd - earlier[-1].output_usd
        else:
            uncut = tariff.usd(_had_it_gone_uncut(sent, report, replace(usage, output_tokens=0), reply))
            tokens, net = report.tokens_before - report.tokens_after, (uncut or 0.0) - input_usd
        amounts |= {"tokens_saved": tokens - report.helper_tokens, "usd_saved": net - report.helper_usd}
        amounts["degraded"] = int(report.degraded_to is not None and not earlier)
        amounts["expanded"] = int(hop == 1 and not earlier[-1].hop)
    output_usd = (tariff.usd(usage) or input_usd) - input_usd
    return Bill(amounts, total if is_reported else None, hop, output_usd)


def _had_it_gone_uncut(sent: Outgoing, report: Report, billed: Usage, reply: Reply) -> Usage:
    """The input of the original request. If we changed what earlier calls held, its cache is taken to be warm."""
    if sent.is_uncut or not sent.reading:
        return billed
    reading = sent.reading.bare or sent.reading
    messages, tokens = reading.conversation.messages, billed.input_tokens + report.tokens_before - report.tokens_after
    newest = max((message.index for message in messages if message.role == "assistant"), default=0)
    prefix = report.tokens_before - sum(message.tokens for message in messages if message.index >= newest)
    caching = reading.target.tariff.caching(reading.wire.asks_for_caching(reading.request))
    tells = "claude" in sent.known_as.lower() or any(re.search("cache|details", key, re.I) for key in reply.usage)
    has_changed = any(d.first < newest and d.tokens_after != d.tokens_before for d in report.decisions)
    is_warm = has_changed and tells and caching.read < 1 and prefix >= caching.min_tokens
    read = min(max(0, tokens), max(billed.cache_read_tokens, prefix * is_warm))
    written = max(0, tokens - read) * bool(billed.cache_write_tokens)
    long = written * bool(billed.long_cache_write_tokens)
    return replace(
        billed,
        input_tokens=max(0, tokens),
        cache_read_tokens=read,
        cache_write_tokens=written,
        long_cache_write_tokens=long,
    )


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
