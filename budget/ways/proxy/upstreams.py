"""Where a request goes, and with which credential."""

import ipaddress
import os
import re
import urllib.request
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from ctxbudget.errors import BudgetError

AZURE_PATH = re.compile(r"/openai(?:/v1|/deployments/(?P<model>[^/]+))?(?=/)", re.I)
_VERSION = re.compile(r"/v1(?P<other>(?:beta|alpha)\d*)?(?=/)", re.I)
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


@dataclass(frozen=True)
class Upstream:
    url: str  # what stands for /v1
    key: str | None
    proxy: str | None  # from HTTPS_PROXY and its kin
    azure_root: str | None  # set if Azure's paths may be served there as they are

    def address(self, path: str, query: list[str]) -> str:
        base = self.url
        if azure := AZURE_PATH.match(path):
            base, path = (self.azure_root, path) if self.azure_root else (base, path[azure.end() :])
            query = [pair for pair in query if self.azure_root or not pair.startswith("api-version=")]
        elif (version := _VERSION.match(path)) and version["other"]:  # the caller's version replaces the upstream's
            base = re.sub(r"/v1(?:(?:beta|alpha)\d*)?$", "", base)
        elif version:
            path = path[version.end() :]
        return f"{base}{quote(path, '/:@')}?{'&'.join(query)}"

    def credential(self, api: str, path: str) -> list[tuple[str, str]]:
        name = "api-key" if self.azure_root and AZURE_PATH.match(path) else _KEY_HEADERS.get(api)
        return [(name, self.key) if name else ("authorization", f"Bearer {self.key}")] if self.key else []


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def upstream_at(url: str, key_variable: str | None) -> Upstream:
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
    direct, path = is_loopback(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc), parts.path.strip("/")
    is_azure = path in ("", "openai") or (path == "openai/v1" and ".azure." in parts.netloc)
    return Upstream(
        url.rstrip("/") + ("" if path else "/v1"),
        os.environ[key_variable].strip() if key_variable else None,
        None if direct else urllib.request.getproxies().get(parts.scheme),
        f"{parts.scheme}://{parts.netloc}" if is_azure else None,
    )
