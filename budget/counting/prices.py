"""What tokens cost, and what a provider's prompt cache makes of that."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ..settings import PriceSettings
from .catalogue import listings

# The shortest prefix that is cached.
_MIN_PREFIXES = (
    (r"claude-(opus-5|\w+-5[-.]5|fable|mythos)", 512),
    (r"claude-opus-4[-.]7|gemini-2", 2048),
    (r"claude-(opus-4[-.][56]|haiku-4)|gemini", 4096),
    (r"deepseek", 64),
    (r"", 1024),
)
_UNPRICED_READ = 0.25
_ANY_DAY = datetime(2100, 1, 1, 12, tzinfo=UTC)  # what is sent must not depend on the clock


@dataclass(frozen=True)
class Usage:
    """`input_tokens` includes those read from the cache and those written to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0  # of those written, the ones that are kept for an hour

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True)
class Rates:
    """Dollars for a million tokens."""

    input: float
    output: float | None
    cache_read: float
    cache_write: float
    long_cache_write: float


@dataclass(frozen=True)
class Caching:
    """Prices as shares of the input price."""

    read: float
    write: float
    min_tokens: int

    def cost(self, tokens: int, repeated: int) -> float:
        """Of a request whose first `repeated` tokens were in the one before, in tokens at the input price."""
        cached = repeated if repeated >= self.min_tokens else 0
        return self.read * cached + (tokens - cached) * (self.write if tokens >= self.min_tokens else 1)


def _tiered(price: Any, input_tokens: int) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float([price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)][-1])


def rates(model: str, own: PriceSettings, input_tokens: int = 0, when: datetime | None = None) -> Rates | None:
    """The deployment's own prices, and the listed ones where it gives none."""
    listed = next((info.get_prices(when or datetime.now(UTC)) for info in listings(model)), None)

    def rate(given: float | None, name: str) -> float | None:
        return _tiered(getattr(listed, name, None), input_tokens) if given is None else given

    fresh, listed_fresh = rate(own.input_usd_per_million_tokens, "input_mtok"), rate(None, "input_mtok")
    if fresh is None:
        return None

    def cache_rate(given: float | None, name: str, default: float) -> float:
        if given is None and listed_fresh and (listed_rate := rate(None, name)) is not None:
            return fresh * listed_rate / listed_fresh
        return default if given is None else given

    output = rate(own.output_usd_per_million_tokens, "output_mtok")
    write = cache_rate(own.cache_write_usd_per_million_tokens, "cache_write_mtok", fresh)
    read = cache_rate(own.cache_read_usd_per_million_tokens, "cache_read_mtok", fresh)
    return Rates(fresh, output, read, write, cache_rate(None, "cache_write_1h_mtok", write))


def usd(model: str, usage: Usage, own: PriceSettings) -> float | None:
    price = rates(model, own, usage.input_tokens)
    if price is None or (usage.output_tokens and price.output is None):
        return None
    return (
        max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens) * price.input
        + usage.cache_read_tokens * price.cache_read
        + (usage.cache_write_tokens - usage.long_cache_write_tokens) * price.cache_write
        + usage.long_cache_write_tokens * price.long_cache_write
        + usage.output_tokens * (price.output or 0)
    ) / 1e6


def caching(model: str, own: PriceSettings, marked: bool) -> Caching:
    """`marked` is whether the request asks for caching, without which Claude has none."""
    least = own.min_cached_tokens or next(n for pattern, n in _MIN_PREFIXES if re.search(pattern, model.lower()))
    if "claude" in model.lower() and not marked:
        return Caching(1.0, 1.0, least)
    price = rates(model, own, when=_ANY_DAY)
    if not price or not price.input:
        return Caching(_UNPRICED_READ, 1.0, least)
    return Caching(price.cache_read / price.input, max(1.0, price.cache_write / price.input), least)
