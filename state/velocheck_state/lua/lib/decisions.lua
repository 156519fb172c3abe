-- A card's index of its decisions: a sorted set of ids, scored by time of arrival. Scoring never reads it.
-- `index_decision` takes the card's key, an id as a record's key ends, the time of arrival, and how long to remember.
local DECISIONS_SUFFIX = require('constants').DECISIONS_SUFFIX
local call, format = redis.call, string.format

local function index_decision(card, id, arrived, ttl)
  local key = card .. DECISIONS_SUFFIX
  call('ZADD', key, format('%d', arrived), id)
  call('PEXPIRE', key, ttl)
  -- A card that never rests would keep every entry, so now and then a bounded number of forgotten ones go.
  if arrived % 31 ~= 0 then return end
  local forgotten = call('ZRANGEBYSCORE', key, '0', format('%d', arrived - ttl * 1000), 'LIMIT', '0', '256')
  if #forgotten > 0 then call('ZREM', key, unpack(forgotten)) end
end

return {index_decision = index_decision}
