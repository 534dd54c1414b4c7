"""A store for several hosts, on Redis or Valkey, alone or in a cluster. Reservations expire by the server's clock."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ctxbudget.compressors.cache import Lock, cached_property

from ..errors import BudgetError, StoreUnavailable
from .store import (
    OF_NO_USER,
    REVISABLE_S,
    Counter,
    Earmark,
    Estimate,
    Refusal,
    as_rows,
    by_deployment,
    from_rows,
    home,
    refusal,
)

# There is a hash for each period, one of holds, and a mark for each hold that was settled while the store was in doubt.
# The braces keep all of them on one node of a cluster.
_PREFIX = "{ctxbudget}:v1:"
_HOLDS, _SETTLED, _NOTED = f"{_PREFIX}holds", f"{_PREFIX}settled:", f"{_PREFIX}noted:"
# Version 2 adds a hash of the open calls' estimates, and a key for each hold that is charged for now.
_ESTIMATES, _CHARGED = "{ctxbudget}:v2:estimates", "{ctxbudget}:v2:charged:"
_WAIT_S = 2

_START = f"""
local now = tonumber(redis.call('TIME')[1]) + redis.call('TIME')[2] / 1e6
local function release(hold) redis.call('HDEL', KEYS[1], hold) redis.call('HDEL', KEYS[2], hold) end
local function add(rows, is_back)
  for _, row in ipairs(cjson.decode(rows)) do
    local opposite = row[3]:sub(1, 1) == '-' and row[3]:sub(2) or '-' .. row[3]
    if row[3] ~= '0' then redis.call('HINCRBY', '{_PREFIX}' .. row[1], row[2], is_back and opposite or row[3]) end
  end
end
"""
# A hold is [expiry, {counter: amount}], and an estimate [expiry, owner, rows].
_RESERVE = """
local claims = cjson.decode(ARGV[3])
release(ARGV[1])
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
  local counter, spent = KEYS[i + 2] .. claim[1], tonumber(redis.call('HGET', KEYS[i + 2], claim[1]) or 0)
  levels[i], reserved[counter] = {spent, held[counter] or 0}, claim[2]
  fits = fits and spent + levels[i][2] + claim[2] <= claim[3]
end
if fits and #claims > 0 then redis.call('HSET', KEYS[1], ARGV[1], cjson.encode({now + ARGV[2], reserved})) end
if fits and ARGV[4] then redis.call('HSET', KEYS[2], ARGV[1], cjson.encode({now + ARGV[2], ARGV[4], ARGV[5]})) end
return levels
"""
# The further keys are this hold's mark, its charge for now, the name of a new such charge, and marks that may go.
_SETTLE = """
release(ARGV[1])
if redis.call('SET', KEYS[3], 1, 'NX', 'EX', ARGV[2]) then
  add(redis.call('GET', KEYS[4]) or '[]', true)
  redis.call('DEL', KEYS[4])
  add(ARGV[3])
  if ARGV[4] ~= '' then redis.call('SET', KEYS[5], ARGV[3], 'EX', ARGV[2]) end
end
for i = 6, #KEYS do redis.call('DEL', KEYS[i]) end
local totals = {}
for i, row in ipairs(cjson.decode(ARGV[3])) do totals[i] = redis.call('HGET', ARGV[5] .. row[1], row[2]) end
return totals
"""
_FORFEIT = """
local open, is_dead = redis.call('HGETALL', KEYS[2]), cjson.decode(ARGV[1])
for i = 1, #open, 2 do
  local estimate = cjson.decode(open[i + 1])
  if estimate[1] < now or is_dead[estimate[2]] then
    release(open[i])
    if redis.call('SET', ARGV[3] .. open[i], estimate[3], 'NX', 'EX', ARGV[2]) then add(estimate[3]) end
  end
end
return {}
"""
_NOTE = "for _, key in ipairs(KEYS) do redis.call('SET', key, 1, 'EX', ARGV[1]) end return {}"
_EXIST = "local all = {} for i, key in ipairs(KEYS) do all[i] = redis.call('EXISTS', key) end return all"
_MATCHING = "return redis.call('HSCAN', KEYS[1], 0, 'MATCH', ARGV[1], 'COUNT', 100000000)[2]"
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
        self.owners = home() / "owners" / hashlib.sha256(self.place.encode(errors="replace")).hexdigest()[:16]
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

    def reserve(
        self, hold: str, claims: Sequence[Earmark], lifetime_s: float, estimate: Estimate | None = None
    ) -> Refusal | None:
        keys = [_HOLDS, _ESTIMATES, *(_PREFIX + claim.counter.period for claim in claims), _SETTLED + hold]
        wanted = json.dumps([[claim.counter.name, claim.amount, claim.limit] for claim in claims])
        more = [estimate.owner, json.dumps(as_rows(estimate.amounts))] if estimate else []
        levels = self.run(_START + _RESERVE, keys, hold, lifetime_s, wanted, *more, hold=hold) or [(0, 0)] * len(claims)
        return refusal(claims, [spent for spent, _ in levels], [held for _, held in levels])

    def settle(
        self, hold: str, amounts: Mapping[Counter, int], once: bool = False, revisable_as: str = ""
    ) -> list[int]:
        with self._lock:
            spent_marks, self._spent_marks = self._spent_marks, []
        keys = [_HOLDS, _ESTIMATES, _SETTLED + hold, _CHARGED + hold, _CHARGED + revisable_as, *spent_marks]
        rows = json.dumps(as_rows(amounts))
        totals = self.run(_START + _SETTLE, keys, hold, REVISABLE_S, rows, revisable_as, _PREFIX, hold=hold)
        with self._lock:
            self._spent_marks += [_SETTLED + hold] * (not once and hold not in self._in_doubt)
            self._in_doubt.discard(hold)
        return [int(total or 0) for total in totals]

    def forfeit(self, owners: Sequence[str]) -> None:
        dead = json.dumps(dict.fromkeys(owners, True))
        self.run(_START + _FORFEIT, [_HOLDS, _ESTIMATES], dead, REVISABLE_S, _CHARGED)

    def charged_for_now(self, hold: str) -> dict[Counter, int]:
        return from_rows(json.loads(self.run("return {redis.call('GET', KEYS[1]) or '[]'}", [_CHARGED + hold])[0]))

    def spent(self, counters: Sequence[Counter]) -> list[int]:
        return [int(total or 0) for total in self._each("HGET", counters)]

    def period(self, period: str) -> dict[str, int]:
        fields = self.run("return redis.call('HGETALL', KEYS[1])", [_PREFIX + period])
        return dict(zip(fields[::2], map(int, fields[1::2]), strict=True))

    def totals(self, period: str) -> dict[tuple[str, str], int]:
        fields = self.run(_MATCHING, [_PREFIX + period], f"*{OF_NO_USER}*")
        return by_deployment(zip(fields[::2], fields[1::2], strict=True))

    def reset(self, counters: Sequence[Counter]) -> None:
        self._each("HDEL", counters)

    def note(self, marks: Sequence[str], lifetime_s: int) -> None:
        self.run(_NOTE, [_NOTED + mark for mark in marks], lifetime_s)

    def noted(self, marks: Sequence[str]) -> list[bool]:
        return list(map(bool, self.run(_EXIST, [_NOTED + mark for mark in marks])))

    def _each(self, command: str, counters: Sequence[Counter]) -> list[Any]:
        return self.run(_EACH, [_PREFIX + c.period for c in counters], command, *(c.name for c in counters))

    def run(self, script: str, keys: Sequence[str], *arguments: object, hold: str = "") -> list[Any]:
        try:
            try:
                return list(self._client.eval(script, len(keys), *keys, *arguments))
            except self._library.ReadOnlyError:  # after a failover, only a new connection reaches the new primary
                self._node.connection_pool.disconnect(inuse_connections=False)
                return list(self._client.eval(script, len(keys), *keys, *arguments))
        except (self._library.RedisError, self._library.exceptions.RedisClusterException) as error:
            self._in_doubt.update([hold] if hold else [])
            raise StoreUnavailable(f"cannot use the Redis spend store: {error}") from None
