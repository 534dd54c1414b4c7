"""The log in Redis. Every key expires by itself, so that nothing outlives its time if all processes have stopped."""

import base64
import heapq
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from ..spend.redis_store import RedisStore
from .store import USER_DAYS, Row, Shelf, Totals, Whose

# A shelf is a sorted set of "id words" in the order of that text, one of ids by their expiry, and a key for each row's
# data. Each total of a deployment's day is a sorted set of users.
_PREFIX = "{ctxbudget}:v2:log:"
_SCANNED, _PRUNED, _WRITTEN = 4000, 1000, 500  # rows at a time, since a script holds up all other commands
_FEW_USERS = 25
_PUT = """
local function outlive(key, seconds) if redis.call('TTL', key) < seconds then redis.call('EXPIRE', key, seconds) end end
if not redis.call('SET', KEYS[1], 1, 'NX', 'EX', 600) then return {} end
for _, row in ipairs(cjson.decode(ARGV[1])) do
  local shelf, id, words, expires, seconds, data = unpack(row)
  redis.call('ZREMRANGEBYLEX', shelf, '[' .. id .. '\\0', '(' .. id .. '\\1')
  redis.call('ZADD', shelf, 0, id .. '\\0' .. words)
  redis.call('ZADD', shelf .. ':expiry', expires, id)
  redis.call('SET', shelf .. ':' .. id, data, 'EX', seconds)
  outlive(shelf, seconds) outlive(shelf .. ':expiry', seconds)
end
for _, total in ipairs(cjson.decode(ARGV[2])) do
  redis.call('ZINCRBY', total[1], total[3], total[2]) outlive(total[1], tonumber(ARGV[3]))
end
return {}
"""
_GET = "local all = {} for i, key in ipairs(KEYS) do all[i] = redis.call('GET', key) or '' end return all"
_SCAN = """
local rows = redis.call('ZREVRANGEBYLEX', KEYS[1], '(' .. ARGV[1], '[' .. ARGV[2], 'LIMIT', 0, ARGV[3])
local found, needles = {''}, cjson.decode(ARGV[5])
for place, row in ipairs(rows) do
  local matches = true
  for _, needle in ipairs(needles) do matches = matches and string.find(row, needle, 1, true) end
  if matches or place == tonumber(ARGV[3]) then
    local id = string.sub(row, 1, string.find(row, '\\0', 1, true) - 1)
    if matches and redis.call('EXISTS', KEYS[1] .. ':' .. id) == 1 then found[#found + 1] = id end
    if #found > tonumber(ARGV[4]) or place == tonumber(ARGV[3]) then found[1] = id return found end
  end
end
return found
"""
_PRUNE = """
local ids = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1], 'LIMIT', 0, ARGV[3])
local surplus = math.min(tonumber(ARGV[3]), redis.call('ZCARD', KEYS[1]) - ARGV[2])
if #ids == 0 and surplus > 0 then
  for i, row in ipairs(redis.call('ZRANGE', KEYS[1], 0, surplus - 1)) do
    ids[i] = string.sub(row, 1, string.find(row, '\\0', 1, true) - 1)
  end
end
for _, id in ipairs(ids) do
  redis.call('ZREMRANGEBYLEX', KEYS[1], '[' .. id .. '\\0', '(' .. id .. '\\1')
  redis.call('ZREM', KEYS[2], id) redis.call('DEL', KEYS[1] .. ':' .. id)
end
return {#ids}
"""
# Goes on through the keys from a cursor in the first. Gives the next cursor, and the pairs of each key that it came to.
_READ = """
local cursor, left, all = ARGV[1], tonumber(ARGV[2]), {}
for place, key in ipairs(KEYS) do
  cursor, all[place] = unpack(redis.call('ZSCAN', key, cursor, 'COUNT', left))
  left = left - #all[place] / 2
  if cursor ~= '0' or left < 1 then break end
end
return {cursor, cjson.encode(all)}
"""
_SUMS = """
local sums = {}
for place, user in ipairs(ARGV) do
  sums[place] = 0
  for _, key in ipairs(KEYS) do sums[place] = sums[place] + (redis.call('ZSCORE', key, user) or 0) end
end
return sums
"""


class RedisLog:
    usual_calls = 100_000  # all of it is in memory

    def __init__(self, store: RedisStore) -> None:
        self._run = store.run

    def put(self, batch: str, rows: Mapping[Shelf, Sequence[Row]], totals: Mapping[Whose, Totals]) -> None:
        now = time.time()
        listed = [
            (_PREFIX + shelf, *row[:3], max(1, int(row.expires - now)), base64.b64encode(row.data).decode())
            for shelf, of_shelf in rows.items()
            for row in of_shelf
        ]
        added = [
            (_of_day(whose.day, whose.deployment) + name, whose.user, str(amount))
            for whose, amounts in totals.items()
            for name, amount in amounts._asdict().items()
            if amount
        ]
        for start in range(0, max(len(listed), len(added)), _WRITTEN):
            parts = (json.dumps(part[start : start + _WRITTEN]) for part in (listed, added))
            self._run(_PUT, [f"{_PREFIX}written:{batch}:{start}"], *parts, USER_DAYS * 86_400)

    def get(self, shelf: Shelf, ids: Sequence[str]) -> list[bytes | None]:
        found = self._run(_GET, [f"{_PREFIX}{shelf}:{one}" for one in ids]) if ids else []
        return [base64.b64decode(data) if data else None for data in found]

    def scan(self, shelf: Shelf, below: str, lowest: str, needles: Sequence[str], most: int) -> tuple[list[str], str]:
        end, *found = self._run(_SCAN, [_PREFIX + shelf], below, lowest, _SCANNED, most, json.dumps(needles))
        return found, end

    def prune(self, shelf: Shelf, most: int) -> bool:
        return bool(self._run(_PRUNE, [_PREFIX + shelf, f"{_PREFIX}{shelf}:expiry"], time.time(), most, _PRUNED)[0])

    def users(self, days: Sequence[str], deployment: str, most: int) -> list[tuple[str, Totals]]:
        keys = {name: [_of_day(day, deployment) + name for day in days[-USER_DAYS:]] for name in Totals._fields}
        usd = self._sums(keys["usd"])
        if most <= min(len(usd), _FEW_USERS):  # then only their other totals need be read
            few = heapq.nlargest(most, usd, key=usd.__getitem__)
            sums = [dict(zip(few, self._run(_SUMS, of_name, *few), strict=True)) for of_name in keys.values()]
        else:
            sums = [usd if name == "usd" else self._sums(of_name) for name, of_name in keys.items()]
        totals = [(user, Totals(*(of_name.get(user, 0) for of_name in sums))) for user in sums[0]]
        return heapq.nlargest(most, totals, key=lambda one: (one[1].usd, one[1].tokens))

    def _sums(self, keys: list[str]) -> dict[str, int]:
        """They are added up here, since Redis would hold up every reservation while it did so."""
        sums = defaultdict[str, int](int)
        for scores in self._read(keys):
            for user, score in scores.items():
                sums[user] += int(float(score))
        return sums

    def _read(self, keys: list[str]) -> Iterator[dict[str, str]]:
        """Each sorted set whole, with the scores of its members."""
        done, cursor, scores = 0, "0", dict[str, str]()
        while done < len(keys):
            cursor, read = self._run(_READ, keys[done:], cursor, _SCANNED)
            for part in (parts := json.loads(read)):
                flat = iter(part)
                scores.update(zip(flat, flat, strict=True))  # a scan may give a member twice
                if cursor == "0" or part is not parts[-1]:
                    yield scores
                    done, scores = done + 1, {}


def _of_day(day: str, deployment: str) -> str:
    return f"{_PREFIX}users:{day}:{json.dumps(deployment)}:"
