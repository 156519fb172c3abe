-- Makes a part of the journal that has gone back in time a new one, of which the archive has been told nothing.
-- Takes its key and guard (keys.py) and the beacon beside it, then when it began, and its new `began`. Gives nothing.
local call = redis.call

local state, beacon = KEYS[1] .. require('constants').STATE_SUFFIX, KEYS[3]
local began, name = ARGV[1], ARGV[2]

if call('HGET', state, 'began') ~= began then return end
call('HSET', state, 'began', name, 'seq', 0)
call('HDEL', beacon, 'node') -- It then falls as after a failover (beacon.lua), though its own number may not have.
