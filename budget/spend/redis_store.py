"""A store for several hosts, on Redis or Valkey, alone or in a cluster. Reservations expire by the server's clock."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ctxbudget.compressors.cache import Lock, cached_property

from ..errors import BudgetError, StoreUnavailable
from .store import VERSION, Counter, Earmark, Refusal, refusal

# There is a hash for each period, one of holds, and a mark for each hold that was settled while the store was in doubt.
# The braces keep all of them on one node of a cluster.
_PREFIX = f"{{ctxbudget}}:v{VERSION}:"
_HOLDS, _SETTLED = f"{_PREFIX}holds", f"{_PREFIX}settled:"
_NOTED = f"{_PREFIX}noted:"
_WAIT_S = 2
_MARK_S = 62 * 86_400  # past this, a second write would go to a month that no limit reads

# A hold is [expiry, {counter: amount}].
_RESERVE = """
local now, claims = tonumber(redis.call('TIME')[1]) + redis.call('TIME')[2] / 1e6, cjson.decode(ARGV[3])
redis.call('HDEL', KEYS[1], ARGV[1])
if redis.call('EXISTS', KEYS[#KEYS]) == 1 then return {} end
local holds, held = redis.call('HGETALL', KEYS[1]), {}
for i = 1, #holds, 2 do
  local hold = cjson.decode(holds[i + 1])
  if hold[1] < now then
    redis.call('HDEL', KEYS[1], holds[i])
  else
    for counter, amount in pairs(hold[2]) do held[counter] = (held[counter] or 0) + amount end
  end
end
local levels, reserved, fits = {}, {}, true
for i, claim in ipairs(claims) do
  local counter, spent = KEYS[i + 1] .. claim[1], tonumber(redis.call('HGET', KEYS[i + 1], claim[1]) or 0)
  levels[i], reserved[counter] = {spent, held[counter] or 0}, claim[2]
  fits = fits and spent + levels[i][2] + claim[2] <= claim[3]
end
if fits then redis.call('HSET', KEYS[1], ARGV[1], cjson.encode({now + ARGV[2], reserved})) end
return levels
"""
# The keys are the holds, this hold's mark, a period for each amount, and the marks that are no longer needed.
_SETTLE = """
local amounts, totals = cjson.decode(ARGV[3]), {}
local is_new = redis.call('SET', KEYS[2], 1, 'NX', 'EX', ARGV[2])
redis.call('HDEL', KEYS[1], ARGV[1])
for i, addition in ipairs(amounts) do
  if is_new then redis.call('HINCRBY', KEYS[i + 2], addition[1], addition[2]) end
  totals[i] = redis.call('HGET', KEYS[i + 2], addition[1])
end
for i = #amounts + 3, #KEYS do redis.call('DEL', KEYS[i]) end
return totals
"""
_NOTE = "for _, key in ipairs(KEYS) do redis.call('SET', key, 1, 'EX', ARGV[1]) end return {}"
_EXIST = "local all = {} for i, key in ipairs(KEYS) do all[i] = redis.call('EXISTS', key) end return all"
_EACH = "local all = {} for i, key in ipairs(KEYS) do all[i] = redis.call(ARGV[1], key, ARGV[i + 1]) end return all"


class RedisStore:
    """A command that timed out may still be carried out, even after its repeat. The marks allow for that."""

    def __init__(self, url: str) -> None:
        try:
            import redis
        except ImportError:
            raise BudgetError("a Redis store needs an extra: pip install 'ctxbudget[redis]'") from None
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self.place, self._library = url.replace("valkey", "redis", url.startswith("valkey")), redis
        self._options: dict[str, Any] = {
            "socket_timeout": _WAIT_S,
            "socket_connect_timeout": _WAIT_S,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 1 << 16,  # one for each thread, as the library refuses the rest
            "decode_responses": True,
        }
        try:
            self._node: Any = redis.Redis.from_url(self.place, **self._options)
        except ValueError:
            raise BudgetError("spend.store is not a valid Redis URL") from None
        self._in_doubt: set[str] = set()  # the holds with a command that got no answer
        self._spent_marks: list[str] = []
        self._lock = Lock()

    @cached_property
    def _client(self) -> Any:
        with suppress(self._library.ResponseError):  # INFO may be forbidden
            if self._node.info("cluster").get("cluster_enabled"):
                return self._library.RedisCluster.from_url(self.place, **self._options)
        return self._node

    def reserve(self, hold: str, claims: Sequence[Earmark], lifetime_s: float) -> Refusal | None:
        keys = [_HOLDS, *(_PREFIX + claim.counter.period for claim in claims), _SETTLED + hold]
        wanted = json.dumps([[claim.counter.name, claim.amount, claim.limit] for claim in claims])
        levels = self._run(_RESERVE, keys, hold, lifetime_s, wanted, hold=hold) or [(0, 0)] * len(claims)
        return refusal(claims, [spent for spent, _ in levels], [held for _, held in levels])

    def settle(self, hold: str, amounts: Mapping[Counter, int]) -> list[int]:
        with self._lock:
            spent_marks, self._spent_marks = self._spent_marks, []
        keys = [_HOLDS, _SETTLED + hold, *(_PREFIX + counter.period for counter in amounts), *spent_marks]
        additions = json.dumps([[counter.name, str(amount)] for counter, amount in amounts.items()])
        totals = self._run(_SETTLE, keys, hold, _MARK_S, additions, hold=hold)
        with self._lock:
            self._spent_marks += [_SETTLED + hold] * (hold not in self._in_doubt)
            self._in_doubt.discard(hold)
        return [int(total or 0) for total in totals]

    def spent(self, counters: Sequence[Counter]) -> list[int]:
        return [int(total or 0) for total in self._each("HGET", counters)]

    def period(self, period: str) -> dict[str, int]:
        fields = self._run("return redis.call('HGETALL', KEYS[1])", [_PREFIX + period])
        return dict(zip(fields[::2], map(int, fields[1::2]), strict=True))

    def reset(self, counters: Sequence[Counter]) -> None:
        self._each("HDEL", counters)

    def note(self, marks: Sequence[str], lifetime_s: int) -> None:
        self._run(_NOTE, [_NOTED + mark for mark in marks], lifetime_s)

    def noted(self, marks: Sequence[str]) -> list[bool]:
        return list(map(bool, self._run(_EXIST, [_NOTED + mark for mark in marks])))

    def _each(self, command: str, counters: Sequence[Counter]) -> list[Any]:
        return self._run(_EACH, [_PREFIX + c.period for c in counters], command, *(c.name for c in counters))

    def _run(self, script: str, keys: Sequence[str], *arguments: object, hold: str = "") -> list[Any]:
        try:
            return list(self._client.eval(script, len(keys), *keys, *arguments))
        except (self._library.RedisError, self._library.exceptions.RedisClusterException) as error:
            self._in_doubt.update([hold] if hold else [])
            raise StoreUnavailable(f"cannot use the Redis spend store: {error}") from None
