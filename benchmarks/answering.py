"""Have a real model answer one request, as a wrapped client would send it. `answers` and `compare` both use this."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

from ctxbudget import Budget, BudgetError
from ctxbudget.calls import Answer, Call, Gate, Hear, Steps, billing, life
from ctxbudget.calls.failures import may_be_billed
from ctxbudget.clients.driving import result_of
from ctxbudget.counting.prices import Tariff, Usage
from ctxbudget.settings import Limits, without_helpers
from ctxbudget.wire import CONTROL_KEY, Json, Route, wire_named
from ctxbudget.wire.reply import Reply

_PATHS = {
    "chat": "/chat/completions",
    "responses": "/responses",
    "anthropic": "/messages",
    "gemini": "/models/m:generateContent",
    "interactions": "/interactions",
}
_KEY_HEADERS = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}


class CapReached(Exception):
    pass


@dataclass
class Spend:
    max_usd: float | None = None
    max_tokens: int | None = None
    usd: float = 0.0
    tokens: int = 0
    on_charge: Callable[[int, float], object] = lambda tokens, usd: None

    def admit(self, tokens: float | None, usd: float | None) -> None:
        if self.max_usd is not None and usd is None and self.max_tokens is None:
            raise BudgetError("a model has no known price, so give the cap as --max-tokens")
        is_over = self.max_usd is not None and self.usd + (usd or 0) > self.max_usd
        if is_over or (self.max_tokens is not None and self.tokens + (tokens or 0) > self.max_tokens):
            raise CapReached

    def charge(self, tokens: float | None, usd: float | None) -> None:
        self.tokens, self.usd = self.tokens + int(tokens or 0), self.usd + (usd or 0)
        self.on_charge(int(tokens or 0), usd or 0)


@dataclass
class Server:
    url: str
    key_env: str
    gate: Gate = field(default_factory=Gate)

    @cached_property
    def _client(self) -> Any:
        from openai import OpenAI

        return OpenAI(base_url=self.url, api_key=os.environ.get(self.key_env) or "none", max_retries=0)

    def post(self, api: str, request: Json) -> Any:
        from openai import Omit

        wire, headers = wire_named(api), dict[str, Any]()
        if name := _KEY_HEADERS.get(wire.provider):
            headers = {name: self._client.api_key, "Authorization": Omit(), "anthropic-version": "2023-06-01"}
        path, body = wire.addressed(_PATHS[api], request)
        return self._client.post(path, body=body, cast_to=object, options={"headers": headers})


class Said(NamedTuple):
    text: str  # with its calls of tools written out; none is ever run
    tokens: int
    usd: float | None  # as if nothing had been cached
    expansions: int


def answer(server: Server, request: Json, api: str, budget: Budget, spend: Spend, is_cut: bool) -> Said:
    """An uncut request is still masked and blocked. Each request must fit under the cap before it is sent."""
    wire, used = wire_named(api), list[Usage]()
    call = Call(
        server.gate, request | ({} if is_cut else {CONTROL_KEY: False}), Route(wire), off_the_books(budget), server.url
    )

    def send(fitted: Json, hear: Hear) -> Steps[Answer]:
        spend.admit(**billing.most(call.outgoing))
        try:
            body = yield partial(server.post, api, fitted)
        except BaseException as error:
            if may_be_billed(error):
                spend.charge(**billing.most(call.outgoing))
            raise
        wire.hear(reply := Reply(), body if isinstance(body, dict) else {})
        billed = wire.billed(reply) if reply.is_final else Usage(call.outgoing.input_tokens, reply.output_estimate)
        used.append(Usage(billed.input_tokens, billed.output_tokens))
        spend.charge(billed.tokens, tariff().usd_with_fees(billed))
        return Answer(hear(body) or body)

    def tariff() -> Tariff:
        return Tariff(call.outgoing.known_as, budget.for_model(call.outgoing.model).prices, server.url)

    body = result_of(life(call, send))
    wire.hear(reply := Reply(), body if isinstance(body, dict) else {})
    said, total = reply.said(), sum(used, Usage())
    text = "\n".join([said["text"], *(f"[calls {one['name']}({one['arguments']})]" for one in said["calls"])])
    return Said(text.strip(), total.tokens, tariff().usd(total), len(call.outgoing.undoing.expansions))


def off_the_books(budget: Budget) -> Budget:
    """A replay is none of the deployment's calls, so it uses up no limit and is not logged."""
    no_limits = dict.fromkeys(Limits.model_fields)
    quiet = {"record": None, "shadow": False, "uncut_share": 0, "log": {"days": 0}, "spend": {"store": None}}
    entries = {pattern: {**entry, "shadow": False} for pattern, entry in budget.models.items()}
    return without_helpers(budget.replace(**no_limits, **quiet, per_user=no_limits, models=entries))
