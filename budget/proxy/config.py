"""The proxy's settings: where it forwards to, and who may call it."""

import hashlib
import ipaddress
import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat

from ..errors import BudgetError
from ..files import read_config
from ..kit import scorer_for
from ..settings import Budget, Settings, explain
from ..spend.account import store_of


class ProxySettings(Settings):
    upstream: str | None = None
    upstream_key_env: str | None = None
    anthropic_upstream: str | None = None
    anthropic_upstream_key_env: str | None = None
    keys: dict[str, str] = Field(default_factory=dict)  # a client key, or "sha256:" and its digest, to its deployment
    pass_through: bool = True
    max_body_mb: PositiveFloat = 32
    timeout_s: PositiveFloat = 600


@dataclass(frozen=True)
class Upstream:
    url: str  # what stands for /v1
    key: str | None
    proxy: str | None  # from HTTPS_PROXY and its kin


@dataclass(frozen=True)
class Config:
    settings: ProxySettings
    budgets: dict[str, Budget]
    openai: Upstream
    anthropic: Upstream
    deployments: dict[str, str]  # by the digest of a client key

    @property
    def holds_key(self) -> bool:
        return bool(self.openai.key or self.anthropic.key)

    def budget_for(self, key: str) -> Budget | None:
        return self.budgets.get(self.deployments.get(_digest(key), "") if self.deployments else "default")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def load(path: Path | None, upstream: str | None, host: str) -> Config:
    """Check everything and load the models, so that a config that is returned can be served."""
    budgets, table = Budget.all_from_file(path), read_config(path).get("proxy", {}) if path else {}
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
    first, second = upstream or settings.upstream, settings.anthropic_upstream
    openai = _upstream(first, settings.upstream_key_env) if first else None
    anthropic = (
        _upstream(second.rstrip("/").removesuffix("/v1") + "/v1", settings.anthropic_upstream_key_env)
        if second
        else openai
    )
    if anthropic is None:
        raise BudgetError("no upstream: give --upstream URL, or set proxy.upstream in the file")
    digests = {key.lower() if key.startswith("sha256:") else _digest(key): name for key, name in keys.items()}
    config = Config(settings, budgets, openai or anthropic, anthropic, digests)
    if config.holds_key and not digests and not is_loopback(host):
        raise BudgetError(
            f"anyone who reaches {host} could spend the upstream key; set proxy.keys, or listen on loopback"
        )
    for budget in budgets.values():
        store_of(budget)
        for variant in budget.variants():
            scorer_for(variant).load()
    return config


def _digest(key: str) -> str:
    return "sha256:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()


def _upstream(url: str, key_variable: str | None) -> Upstream:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.query or parts.username:
        raise BudgetError(
            "an upstream must be an http(s) URL without a query or credentials, such as https://api.openai.com/v1"
        )
    if key_variable and not os.environ.get(key_variable, "").strip():
        raise BudgetError("the environment variable that proxy.*upstream_key_env names is not set")
    direct = is_loopback(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc)
    return Upstream(
        url.rstrip("/") + ("" if parts.path.strip("/") else "/v1"),
        os.environ[key_variable].strip() if key_variable else None,
        None if direct else urllib.request.getproxies().get(parts.scheme),
    )
