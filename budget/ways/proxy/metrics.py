"""Prometheus metrics, summed over the workers."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    REGISTRY,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ctxbudget.console.deployments import gauges
from ctxbudget.errors import StoreUnavailable
from ctxbudget.report import Report
from ctxbudget.settings import Budget
from ctxbudget.spend import Alert

REQUESTS = Counter(
    "ctxbudget_requests", "Requests; status 499 means that the caller hung up", ["deployment", "api", "status"]
)
FIT_SECONDS = Histogram(
    "ctxbudget_fit_seconds", "Time to fit and reserve", buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)
)
RELOADS = Counter("ctxbudget_config_reloads", "Changes of the configuration file", ["outcome"])
_TOKENS = Counter("ctxbudget_tokens", "Tokens before and after fitting, and as billed", ["deployment", "kind"])
_USD = Counter("ctxbudget_usd", "Billed dollars", ["deployment"])
_USD_SAVED = Gauge("ctxbudget_usd_saved", "Net dollars saved, which can fall", ["deployment"], multiprocess_mode="sum")
_EXPANSIONS = Counter("ctxbudget_expansions", "Requests sent again with more text", ["deployment", "outcome"])
_EXPANSION_USD = Counter("ctxbudget_expansion_usd", "The part of the billed dollars that those took", ["deployment"])
_DEGRADED = Counter("ctxbudget_degraded", "Calls that were cut harder, as a spend limit is near", ["deployment"])
_ALERTS = Counter("ctxbudget_alerts", "Limits of which 80% was passed", ["deployment", "limit"])


def count_report(deployment: str, report: Report) -> None:
    billed = (
        {"billed_input": report.billed.input_tokens, "billed_output": report.billed.output_tokens}
        if report.billed
        else {}
    )
    sent = report.tokens_before if report.shadow else report.tokens_after
    _USD_SAVED.labels(deployment).inc(report.net_usd_saved or 0)
    for kind, tokens in {"before": report.tokens_before, "after": sent, **billed}.items():
        _TOKENS.labels(deployment, kind).inc(tokens)
    _USD.labels(deployment).inc((report.billed_usd or 0) + report.helper_usd)
    _DEGRADED.labels(deployment).inc(report.degraded_to is not None)
    for expansion in report.expansions:
        outcome = "last_resort" if expansion.is_last_resort else "found" if expansion.tokens_found else "nothing"
        _EXPANSIONS.labels(deployment, outcome).inc()
        _TOKENS.labels(deployment, "expansion").inc(expansion.tokens)
        _EXPANSION_USD.labels(deployment).inc(expansion.usd or 0)


def count_alert(alert: Alert) -> None:
    _ALERTS.labels(alert.deployment, alert.limit).inc()


class _Limits(Collector):
    """These come from the store, and so are the same from every worker and replica."""

    def __init__(self, budgets: Iterable[Budget]) -> None:
        self._budgets = budgets

    def collect(self) -> Iterator[GaugeMetricFamily]:
        about = "The share of a limit that is spent; for a limit on each user, the highest"
        shares = GaugeMetricFamily("ctxbudget_limit_used", about, labels=["deployment", "limit"])
        with suppress(StoreUnavailable):
            for gauge in (gauge for budget in self._budgets for gauge in gauges(budget)):
                shares.add_metric([gauge.deployment, "per_user." * (gauge.user is not None) + gauge.limit], gauge.share)
        yield shares


def exposition(budgets: Iterable[Budget]) -> tuple[bytes, bytes]:
    """The page, and its content type."""
    registry = REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    (of_store := CollectorRegistry()).register(_Limits(budgets))
    return generate_latest(registry) + generate_latest(of_store), CONTENT_TYPE_LATEST.encode()
