"""What a client key may reach. Every key uses the one upstream account, which cannot tell their things apart."""

import hashlib
import logging
import re
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from ctxbudget.errors import StoreUnavailable
from ctxbudget.settings import Budget
from ctxbudget.spend.account import store_of
from ctxbudget.wire import Json, foreign, stored

from .exchange import Exchange, Refused

log = logging.getLogger("ctxbudget")

_PREFIX = re.compile(r"/v1(?:(?:beta|alpha)\d*)?(?:/openai)?(?=/)|/openai(?:/v1|/deployments/[^/]+)?(?=/)", re.I)
# These cost nothing, and show nothing that a caller has stored.
_MODELS = re.compile(r"(?:get|head) /models(?:/[^/]+(?:/(?!operations$)[^/]+)?)?")
_COUNTING = re.compile(r"post /(?:messages/count_tokens|responses/input_tokens|models/[^/:]+:counttokens)")
# These read or end one stored thing, whose path is the group.
_OF_ONE_THING = re.compile(
    r"GET (/(?:responses|interactions|files|containers)/[\w-]+)(?:/[\w-]+)*"
    r"|DELETE (/(?:responses|interactions)/[\w-]+)|POST (/(?:responses|interactions)/[\w-]+)/cancel"
)
_OWNED_S = 31 * 86_400  # OpenAI keeps a response for 30 days


@dataclass(frozen=True)
class Access:
    """`routes` is the setting `pass_through`, and `key` the digest of the caller's key, if there are client keys."""

    routes: bool | tuple[str, ...] | None
    key: str | None
    budget: Budget

    @property
    def is_shared(self) -> bool:
        """Whether callers need not be kept apart."""
        return self.key is None or self.routes is True

    def check_route(self, exchange: Exchange) -> None:
        """For a route that is not metered. It may block."""
        method, path = exchange.method, exchange.path
        if self._is_named(method, path):
            return
        if self.routes is False or not _PREFIX.match(path):
            raise Refused(404, "not_found", foreign.of_path(path) or "no such route")
        route = f"{method.lower()} {_bare(path)}"
        is_open = self.is_shared and not isinstance(self.routes, tuple)
        if is_open or _MODELS.fullmatch(route) or _COUNTING.fullmatch(route):
            return
        thing = _OF_ONE_THING.fullmatch(f"{method} {_bare(exchange.scope['given_path'])}")
        if not (thing and self.key) or self._not_owned([thing[thing.lastindex or 0]]):
            raise Refused(
                403,
                "route_not_allowed",
                "this route is not metered, or reaches what other keys have stored; "
                "the operator can allow it by naming it in proxy.pass_through",
            )

    def reads_body(self, exchange: Exchange) -> bool:
        """Whether the body of a request that is passed on must be given to `check_request`."""
        return not self.is_shared and bool(_COUNTING.fullmatch(f"{exchange.method.lower()} {_bare(exchange.path)}"))

    def check_request(self, request: Json) -> None:
        """To name a stored thing is to read it, since the model can be asked what it says. It may block."""
        named = () if self.is_shared else stored.named_in(request)
        if others := self._not_owned([path for path in named if not self._is_named("GET", path)]):
            folder = others[0].split("/")[1]
            raise Refused(
                403,
                "not_owned",
                f"the request names {others[0][:200]}, which this key did not get through the proxy; "
                f'the operator can share these by adding "GET /{folder}" to proxy.pass_through',
            )

    def grant(self, paths: Collection[str]) -> None:
        """Note that these were made for this key. It may block."""
        try:
            store_of(self.budget).note(list(map(self._mark, paths)), _OWNED_S)
        except StoreUnavailable as error:
            log.error("%s. Its caller will not be able to name this reply again", error)

    def _not_owned(self, paths: list[str]) -> list[str]:
        owned = store_of(self.budget).noted(list(map(self._mark, paths))) if paths else []
        return sorted(path for path, is_owned in zip(paths, owned, strict=True) if not is_owned)

    def _mark(self, path: str) -> str:
        return hashlib.sha256(f"{self.key} {path}".encode(errors="replace")).hexdigest()[:32]

    def _is_named(self, method: str, path: str) -> bool:
        """A name stands for its path and all below it."""
        path = _bare(path).lower()
        if ".." in path.split("/"):
            return False
        for route in self.routes if isinstance(self.routes, tuple) else ():
            verb, _, pattern = route.rpartition(" ")
            pattern = _bare(pattern).lower().rstrip("/")
            if verb in ("", method) and (fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")):
                return True
        return False


def _bare(path: str) -> str:
    """Without the version, or Azure's deployment."""
    prefix = _PREFIX.match(path)
    return path[prefix.end() :] if prefix else path
