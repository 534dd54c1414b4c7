"""The proxy's settings: where it forwards to, and who may call it."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveFloat, field_validator

from ctxbudget.calls.recording import recorder_at
from ctxbudget.console.keys import VARIABLE, admin_key
from ctxbudget.errors import BudgetError
from ctxbudget.files import parse_config, read_text
from ctxbudget.kit import scorer_for
from ctxbudget.settings import Budget, Settings, explain
from ctxbudget.spend.account import store_of

from .access import Access
from .upstreams import Upstream, is_loopback, upstream_at

_ROUTE = re.compile(r"(?:(?:GET|HEAD|POST|PUT|PATCH|DELETE) )?/\S+")


class ProxySettings(Settings):
    upstream: str | None = None
    upstream_key_env: str | None = None
    anthropic_upstream: str | None = None
    anthropic_upstream_key_env: str | None = None
    gemini_upstream: str | None = None
    gemini_upstream_key_env: str | None = None
    keys: dict[str, str] = Field(default_factory=dict)  # a client key, or "sha256:" and its digest, to its deployment
    pass_through: bool | tuple[str, ...] | None = None
    max_body_mb: PositiveFloat = 32
    timeout_s: PositiveFloat = 600
    shutdown_s: PositiveFloat = 30

    @field_validator("pass_through", mode="before")
    @classmethod
    def _names_routes(cls, routes: object) -> object:
        is_list = isinstance(routes, list) and all(
            isinstance(route, str) and _ROUTE.fullmatch(route) for route in routes
        )
        if not (is_list or isinstance(routes, bool)):
            raise ValueError('give true, false, or a list of routes such as ["POST /embeddings", "/files"]')
        return routes


@dataclass(frozen=True)
class Config:
    settings: ProxySettings
    budgets: dict[str, Budget]
    upstreams: dict[str, Upstream]  # by format; the first serves the formats that have none
    deployments: dict[str, str]  # by the digest of a client key
    text: str

    @property
    def holds_key(self) -> bool:
        return any(upstream.key for upstream in self.upstreams.values())

    def upstream_for(self, api: str) -> Upstream:
        return self.upstreams.get(api) or next(iter(self.upstreams.values()))

    def access_for(self, keys: Sequence[str]) -> Access | None:
        """None if the proxy has client keys, and none of these is among them."""
        if not self.deployments:
            return Access(self.settings.pass_through, None, self.budgets["default"])
        known = next((digest for digest in map(_digest, keys) if digest in self.deployments), None)
        return Access(self.settings.pass_through, known, self.budgets[self.deployments[known]]) if known else None


def load(path: Path | None, upstream: str | None, host: str, download: bool = True) -> Config:
    """Check everything and load the models, so that a config that is returned can be served."""
    text = read_text(path) if path else ""
    budgets, table = Budget.all_from_file(path), parse_config(text, path).get("proxy", {})
    if path and read_text(path) != text:
        raise BudgetError(f"{path}: it changed while it was being read")
    keys = table.get("keys", {}) if isinstance(table, dict) else {}
    # Checked here, as an error from pydantic would quote the key.
    if not isinstance(keys, dict) or not all(
        key and isinstance(name, str) and name in budgets for key, name in keys.items()
    ):
        raise BudgetError(f"{path}: proxy.keys must map each quoted key to one of the deployments {', '.join(budgets)}")
    try:
        settings = ProxySettings.model_validate(table)
    except ValueError as error:
        raise BudgetError(f"{path}: proxy: {explain(error, ProxySettings)}") from None
    anthropic = settings.anthropic_upstream and settings.anthropic_upstream.rstrip("/").removesuffix("/v1") + "/v1"
    places = {
        "chat": (upstream or settings.upstream, settings.upstream_key_env),
        "anthropic": (anthropic, settings.anthropic_upstream_key_env),
        "gemini": (settings.gemini_upstream, settings.gemini_upstream_key_env),
    }
    if not (upstreams := {api: upstream_at(url, variable) for api, (url, variable) in places.items() if url}):
        raise BudgetError("no upstream: give --upstream URL, or set proxy.upstream in the file")
    digests = {key.lower() if key.startswith("sha256:") else _digest(key): name for key, name in keys.items()}
    if (admin := admin_key()) and _digest(admin) in digests:
        raise BudgetError(f"{VARIABLE} must not be one of proxy.keys")
    config = Config(settings, budgets, upstreams, digests, text)
    if config.holds_key and not digests and not is_loopback(host):
        raise BudgetError(
            f"anyone who reaches {host} could spend the upstream key; set proxy.keys, or listen on loopback"
        )
    for budget in budgets.values():
        store_of(budget)
        recorder_at(budget.record)
        for variant in budget.variants():
            scorer_for(variant, download).load()
    return config


def _digest(key: str) -> str:
    return "sha256:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()
