-- What Redis and Kvrocks spell differently, or do at a different cost. No other file knows which of them it runs on.
local KVROCKS = require('constants').KVROCKS
local call = redis.call

-- Takes a key and a TTL, and gives the key at least that long to live. Only a key that `may_be_new` can lack a TTL.
local function live_at_least(key, ttl, may_be_new)
  if KVROCKS then
    if call('PTTL', key) < tonumber(ttl) then call('PEXPIRE', key, ttl) end
  elseif not may_be_new or call('PEXPIRE', key, ttl, 'NX') == 0 then
    call('PEXPIRE', key, ttl, 'GT')
  end
end

-- Gives the command that adds these fields to a stream as the entry `entry`, and trims it to about the time `oldest`.
local function add_to_stream(stream, oldest, entry, ...)
  if KVROCKS then return 'XADD', stream, 'MINID', oldest, entry, ... end
  return 'XADD', stream, 'MINID', '~', oldest, entry, ...
end

-- How many members of a sorted set are at or after `bound`. Kvrocks walks those that it counts, so it takes the side
-- that should be shorter.
local function count_from(key, bound, is_near_start)
  if KVROCKS and is_near_start then return call('ZCARD', key) - call('ZLEXCOUNT', key, '-', '(' .. bound) end
  return call('ZLEXCOUNT', key, '[' .. bound, '+')
end

-- The first bytes of a string, or '' if there is no such key, for which Kvrocks gives nil.
local function start_of(key, length)
  return call('GETRANGE', key, 0, length - 1) or ''
end

return {start_of = start_of, live_at_least = live_at_least, add_to_stream = add_to_stream, count_from = count_from}
