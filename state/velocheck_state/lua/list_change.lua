-- Changes one entry of a managed list: a hash of entries, and beside it a sorted set of when each is due to go.
-- An entry is (due by the wall clock, valid until by event time, added), then the id of the rule that added it,
-- or NOTE_MARK and a person's note.
-- `mode` is 'put'; 'extend', which never shortens an entry; 'delete'; or 'revoke', which deletes only rule `value`'s.
-- Takes the list's key and its guard (keys.py), then the mode, the entry, its value and the time.
-- Gives {the entry's value before, its value now}, with '' for none.
local constants = require('constants')
local LIST_TIMES, NOTE_MARK = constants.LIST_TIMES, constants.NOTE_MARK
local call, unpack_at, sub, max, INF = redis.call, struct.unpack, string.sub, math.max, math.huge

local entries, mode, entry, value, now = KEYS[1], ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local schedule = entries .. ':due'

local old = call('HGET', entries, entry)
if old and unpack_at('<d', old) <= now then old = false end
local function lasts_until(packed)
  return (select(2, unpack_at('<dd', packed)))
end

if mode == 'revoke' and not (old and sub(old, LIST_TIMES + 1) == value) then
  return {old or '', old or ''}
end
if mode == 'delete' or mode == 'revoke' then
  call('HDEL', entries, entry)
  call('ZREM', schedule, entry)
elseif mode == 'put' or not old or lasts_until(value) > lasts_until(old) then
  -- An entry that a person added stays theirs when a rule lengthens it.
  if mode == 'extend' and old and (#old == LIST_TIMES or sub(old, LIST_TIMES + 1, LIST_TIMES + 1) == NOTE_MARK) then
    value = sub(value, 1, LIST_TIMES) .. sub(old, LIST_TIMES + 1)
  end
  local due = unpack_at('<d', value)
  call('HSET', entries, entry, value)
  call('ZADD', schedule, due == INF and 'inf' or due, entry)
end

local expired = call('ZRANGEBYSCORE', schedule, '-inf', now, 'LIMIT', 0, 16)
if #expired > 0 then
  call('HDEL', entries, unpack(expired))
  call('ZREM', schedule, unpack(expired))
end
-- The list lives as long as its last entry, so only a list with a permanent entry has no TTL.
local last = call('ZRANGE', schedule, -1, -1, 'WITHSCORES')[2]
for _, key in ipairs(last and {entries, schedule} or {}) do
  if last == 'inf' then call('PERSIST', key) else call('PEXPIRE', key, max(1, last - now)) end
end
return {old or '', call('HGET', entries, entry) or ''}
