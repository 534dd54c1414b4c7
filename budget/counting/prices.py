"""What tokens cost, and what a provider's prompt cache makes of that."""

import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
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
_MEDIA = {
    "audio_input_tokens": "input_audio_mtok",
    "audio_output_tokens": "output_audio_mtok",
    "image_output_tokens": "output_image_mtok",
    "video_output_tokens": "output_video_mtok",
}
_UNPRICED_READ = 0.25
_USUAL_FEES = {"web_searches_kcount": 10.0, "storage_searches_kcount": 2.5, "requests_kcount": 0.0}  # for a thousand
_GEMINI_TIERS = {"priority": 1.8, "flex": 0.5}  # of the standard price, where none is listed
_ANY_DAY = datetime(2100, 1, 1, 12, tzinfo=UTC)  # what is sent must not depend on the clock


@dataclass(frozen=True)
class Usage:
    """`input_tokens` includes those read from the cache and those written to it."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0  # of those written, the ones that are kept for an hour or more
    # Of the input and the output, the media that have prices of their own.
    audio_input_tokens: int = 0
    audio_output_tokens: int = 0
    image_output_tokens: int = 0
    video_output_tokens: int = 0
    # The searches that the provider ran itself, each of which has a fee.
    web_searches: int = 0
    file_searches: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Rates:
    """Dollars for a million tokens."""

    input: float
    output: float | None
    cache_read: float
    cache_write: float
    long_cache_write: float
    media: dict[str, float]  # by the field of `Usage`, for those that are listed


@dataclass(frozen=True)
class Caching:
    """Prices as shares of the input price."""

    read: float
    write: float
    min_tokens: int


def _tiered(price: Any, input_tokens: int) -> float | None:
    if not hasattr(price, "tiers"):
        return None if price is None else float(price)
    return float([price.base, *(tier.price for tier in price.tiers if input_tokens > tier.start)][-1])


@dataclass(frozen=True)
class Tariff:
    """All that a price depends on, apart from the tokens."""

    model: str
    prices: PriceSettings = field(default_factory=PriceSettings)  # the deployment's, which go before the listed ones
    server: str = ""
    tier: Mapping[str, str] = field(default_factory=dict)  # such as {"service_tier": "priority"}

    def usd(self, usage: Usage) -> float | None:
        price = self._rates(usage.input_tokens, datetime.now(UTC))
        if price is None or (usage.output_tokens and price.output is None):
            return None
        written = max(usage.cache_write_tokens, usage.long_cache_write_tokens)
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - written)
        surcharge = sum(
            min(getattr(usage, name), fresh) * (rate - price.input)
            if "input" in name
            else min(getattr(usage, name), usage.output_tokens) * (rate - (price.output or 0))
            for name, rate in price.media.items()
        )
        return (
            fresh * price.input
            + usage.cache_read_tokens * price.cache_read
            + (written - usage.long_cache_write_tokens) * price.cache_write
            + usage.long_cache_write_tokens * price.long_cache_write
            + usage.output_tokens * (price.output or 0)
            + surcharge
        ) / 1e6

    def usd_with_fees(self, usage: Usage) -> float | None:
        """Of one whole request."""
        info = next((listing.info for listing in listings(self.model, self.server)), None)
        listed = info.get_prices(datetime.now(UTC), {}) if info else None
        # Before version 3, Gemini has one fee for a request however many queries it runs.
        web = min(1, usage.web_searches) if re.search(r"gemini-[12]", self.model.lower()) else usage.web_searches
        counts = zip(_USUAL_FEES.items(), (web, usage.file_searches, 1), strict=True)
        fees = sum(count * (_tiered(getattr(listed, name, None), 0) or usual) for (name, usual), count in counts)
        return None if (usd := self.usd(usage)) is None else usd + fees / 1000

    def usd_of_other(self, model: str, server: str, usage: Usage) -> float:
        """For a helper or an advisor. One that is not listed is priced like this model, rather than as free."""
        listed = Tariff(model, server=server).usd(usage)
        return (self.usd(usage) or 0.0) if listed is None else listed

    def caching(self, marked: bool) -> Caching:
        """`marked` is whether the request asks for caching, without which Claude has none."""
        name = self.model.lower()
        least = self.prices.min_cached_tokens or next(n for pattern, n in _MIN_PREFIXES if re.search(pattern, name))
        if "claude" in name and not marked:
            return Caching(1.0, 1.0, least)
        price = self._rates(0, _ANY_DAY)
        if not price or not price.input:
            return Caching(_UNPRICED_READ, 1.0, least)
        return Caching(price.cache_read / price.input, max(1.0, price.cache_write / price.input), least)

    def _rates(self, input_tokens: int, when: datetime) -> Rates | None:
        info = next((listing.info for listing in listings(self.model, self.server)), None)
        standard, in_tier = (info.get_prices(when, dict(tier)) if info else None for tier in ({}, self.tier))

        is_unlisted = "gemini" in self.model.lower() and in_tier == standard
        factor = _GEMINI_TIERS.get(self.tier.get("service_tier", ""), 1) if is_unlisted else 1

        def listed(name: str, is_standard: bool = False) -> float | None:
            price = _tiered(getattr(standard if is_standard else in_tier, name, None), input_tokens)
            return price if price is None or is_standard else price * factor

        def rate(given: float | None, name: str) -> float | None:
            """A given price is the standard one, and a tier multiplies it as it does the listed one."""
            usual = listed(name, is_standard=True)
            return listed(name) if given is None else given * ((listed(name) or 0) / usual if usual else 1)

        if (fresh := rate(self.prices.input_usd_per_million_tokens, "input_mtok")) is None:
            return None

        def cache_rate(given: float | None, name: str, default: float) -> float:
            if given is None and (base := listed("input_mtok")) and (price := listed(name)) is not None:
                return fresh * price / base
            return default if given is None else rate(given, name) or 0.0

        write = cache_rate(self.prices.cache_write_usd_per_million_tokens, "cache_write_mtok", fresh)
        read = cache_rate(self.prices.cache_read_usd_per_million_tokens, "cache_read_mtok", fresh)
        # Claude's hour costs twice the input, and OpenAI's twelve hours twice the short write.
        long = max(write, 2 * fresh) if "claude" in self.model.lower() else 2 * write
        output = rate(self.prices.output_usd_per_million_tokens, "output_mtok")
        media = {name: price for name, key in _MEDIA.items() if (price := listed(key)) is not None}
        return Rates(fresh, output, read, write, cache_rate(None, "cache_write_1h_mtok", long), media)
