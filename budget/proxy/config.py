"""The proxy's settings: where it forwards to, and who may call it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, PositiveFloat

from ..calls.recording import recorder_at
from ..errors import BudgetError
from ..files import parse_config, read_text
from ..kit import scorer_for
from ..settings import Budget, Limits, Settings, explain
from ..spend.account import store_of
from .upstreams import Upstream, is_loopback, upstream_at

_END_MARK = "# end"


class ProxySettings(Settings):
    upstream: str | None = None
    upstream_key_env: str | None = None
    anthropic_upstream: str | None = None
    anthropic_upstream_key_env: str | None = None
    gemini_upstream: str | None = None
    gemini_upstream_key_env: str | None = None
    keys: dict[str, str] = Field(default_factory=dict)  # a client key, or "sha256:" and its digest, to its deployment
    pass_through: bool = True
    max_body_mb: PositiveFloat = 32
    timeout_s: PositiveFloat = 600
    shutdown_s: PositiveFloat = 30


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

    def budget_for(self, keys: Sequence[str]) -> Budget | None:
        names = (self.deployments.get(_digest(key)) for key in keys) if self.deployments else ["default"]
        return next((self.budgets[name] for name in names if name), None)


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


def check_change(old: Config, new: Config) -> None:
    """A file that was emptied, or written only in part, is valid TOML too. It shows by having lost its last setting."""
    before, after = ([line.strip() for line in config.text.splitlines() if line.strip()] for config in (old, new))
    last = next((line for line in reversed(before) if not line.startswith("#")), "")
    is_whole = after[-1:] == [_END_MARK] or after.count(last) >= before.count(last)
    if not is_whole and (lost := next(_losses(old, new), None)):
        raise BudgetError(
            f"the file has lost its last setting and {lost}, as if it were cut short; "
            f"if that is meant, restart, or end the file with the line '{_END_MARK}'"
        )


def _losses(old: Config, new: Config) -> Iterator[str]:
    """A single key is not among them, since revoking one must never wait."""
    if old.deployments and not new.deployments:
        yield "all of proxy.keys"
    if new.settings.pass_through and not old.settings.pass_through:
        yield "proxy.pass_through"
    for name, before in old.budgets.items():
        if after := new.budgets.get(name):
            inherited = _limits(new.budgets["default"]) if name != "default" else {}
            for key, value in _limits(before).items():
                now = _limits(after)[key]
                if value is not None and now != value and now in (None, inherited.get(key)):
                    yield f"deployments.{name}.{key}"
        else:
            yield f"deployments.{name}"


def _limits(budget: Budget) -> dict[str, object]:
    own = {name: getattr(budget, name) for name in (*Limits.model_fields, "max_input_tokens")}
    return own | {f"per_user.{name}": value for name, value in budget.per_user} | {"spend.store": budget.spend.store}


def _digest(key: str) -> str:
    return "sha256:" + hashlib.sha256(key.encode(errors="replace")).hexdigest()
