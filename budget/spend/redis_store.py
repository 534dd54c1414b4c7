"""A store for several hosts, on Redis or Valkey. Reservations expire by the server's clock."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import BudgetError, StoreUnavailable
from .store import VERSION, Claim, Counter, Refusal, refusal

_PREFIX = f"{{ctxbudget}}:v{VERSION}:"  # a hash for each period, and one of holds
_WAIT_S = 2

# A hold is [expiry, {counter: amount}].
_RESERVE = """
local now, claims = tonumber(redis.call('TIME')[1]) + redis.call('TIME')[2] / 1e6, cjson.decode(ARGV[3])
redis.call('HDEL', KEYS[1], ARGV[1])
local holds, held = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #holds, 2 do
  local hold = cjson.decode(holds[i + 1])
  if hold[1] < now then
    redis.call('HDEL', KEYS[1], holds[i])
  else
    for counter, amount in pairs(hold[2]) do held[counter] = (held[counter] or 0) + amount end
  end
end
local levels, own, fits = {}, {}, true
for i, claim in ipairs(claims) do
  local counter, spent = KEYS[i + 1] .. claim[1], tonumber(redis.call('HGET', KEYS[i + 1], claim[1]) or 0)
  levels[i], own[counter] = {spent, held[counter] or 0}, claim[2]
  fits = fits and spent + levels[i][2] + claim[2] <= claim[3]
end
if fits then redis.call('HSET', KEYS[1], ARGV[1], cjson.encode({now + ARGV[2], own})) end
return levels
"""


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            import redis
        except ImportError:
            raise BudgetError("a Redis store needs an extra: pip install 'ctxbudget[redis]'") from None
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._error = redis.RedisError
        options: dict[str, Any] = {
            "socket_timeout": _WAIT_S,
            "socket_connect_timeout": _WAIT_S,
            "retry": Retry(NoBackoff(), 0),
        }
        try:
            self._redis: Any = redis.Redis.from_url(
                url.replace("valkey", "redis", url.startswith("valkey")), decode_responses=True, **options
            )
        except ValueError:
            raise BudgetError("spend.store is not a valid Redis URL") from None

    def reserve(self, hold: str, claims: Sequence[Claim], lifetime_s: float) -> Refusal | None:
        keys = [f"{_PREFIX}holds", *(_PREFIX + claim.counter.period for claim in claims)]
        wanted = json.dumps([[claim.counter.name, claim.amount, claim.limit] for claim in claims])
        (levels,) = self._run([("EVAL", _RESERVE, len(keys), *keys, hold, lifetime_s, wanted)])
        return refusal(claims, [spent for spent, _ in levels], [held for _, held in levels])

    def settle(self, hold: str, amounts: Mapping[Counter, int]) -> list[int]:
        additions = [("HINCRBY", _PREFIX + counter.period, counter.name, amount) for counter, amount in amounts.items()]
        return self._run([("HDEL", f"{_PREFIX}holds", hold), *additions])[1:]

    def spent(self, counters: Sequence[Counter]) -> list[int]:
        return [int(total or 0) for total in self._run([("HGET", _PREFIX + c.period, c.name) for c in counters])]

    def period(self, period: str) -> dict[str, int]:
        return {name: int(total) for name, total in self._run([("HGETALL", _PREFIX + period)])[0].items()}

    def reset(self, counters: Sequence[Counter]) -> None:
        self._run([("HDEL", _PREFIX + counter.period, counter.name) for counter in counters])

    def _run(self, commands: Sequence[tuple[Any, ...]]) -> list[Any]:
        transaction = self._redis.pipeline()
        for command in commands:
            transaction.execute_command(*command)
        try:
            return list(transaction.execute())
        except self._error as error:
            raise StoreUnavailable(f"cannot use the Redis spend store: {error}") from None
