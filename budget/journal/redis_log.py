"""The log in Redis. Every key expires by itself, so that nothing outlives its time if all processes have stopped."""

import base64
import json
import time
from collections.abc import Mapping, Sequence

from ..spend.redis_store import RedisStore
from .store import USER_DAYS, Row, Shelf, Totals, Whose

# A shelf is a sorted set of "id words" in the order of that text, one of ids by their expiry, and a key for each row's
# data. Each total of a deployment's day is a sorted set of users.
_PREFIX = "{ctxbudget}:v2:log:"
_SCANNED, _PRUNED, _WRITTEN = 4000, 1000, 500  # rows at a time, since a script holds up all other commands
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
# The keys are a spare one, and then the days' keys less the name of the total. Tokens rank users who have no price.
_USERS = """
local union = {}
for i = 2, #KEYS do union[#union + 1] = KEYS[i] .. 'usd' union[#union + 1] = KEYS[i] .. 'tokens' end
union[#union + 1] = 'WEIGHTS'
for i = 2, #KEYS do union[#union + 1] = '1' union[#union + 1] = '1e-12' end
redis.call('ZUNIONSTORE', KEYS[1], 2 * #KEYS - 2, unpack(union))
local users, all = redis.call('ZREVRANGE', KEYS[1], 0, ARGV[1] - 1), {}
redis.call('DEL', KEYS[1])
for _, user in ipairs(users) do
  local sums = {user}
  for place = 2, #ARGV do
    local sum = 0
    for i = 2, #KEYS do sum = sum + (redis.call('ZSCORE', KEYS[i] .. ARGV[place], user) or 0) end
    sums[place] = sum
  end
  all[#all + 1] = sums
end
return all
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
        keys = [f"{_PREFIX}spare", *(_of_day(day, deployment) for day in days[-USER_DAYS:])]
        return [(user, Totals(*sums)) for user, *sums in self._run(_USERS, keys, most, *Totals._fields)]


def _of_day(day: str, deployment: str) -> str:
    return f"{_PREFIX}users:{day}:{json.dumps(deployment)}:"
