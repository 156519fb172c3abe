-- Finds a cluster's records that have been pending for too long, and counts their wait anew so that other workers leave
-- them be.
-- Takes the pending set's key, then how many seconds are too long, and how many entries to give. Gives those entries.
local clock = require('clock').clock
local call, floor = redis.call, math.floor

local pending, patience, limit = KEYS[1], tonumber(ARGV[1]), ARGV[2]

local second = floor(clock() / 1000000)
local entries = call('ZRANGEBYSCORE', pending, 0, second - patience, 'LIMIT', 0, limit)
for _, entry in ipairs(entries) do call('ZADD', pending, second, entry) end
return entries
