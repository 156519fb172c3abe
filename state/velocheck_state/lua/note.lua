-- Adds a record to a cluster's pending set, unless it is there or has just left.
-- Takes the set's key, then the record's entry and the set's TTL. Gives 1 if it was added, or else 0.
local clock = require('clock').clock
local call, floor = redis.call, math.floor

local pending, entry, ttl = KEYS[1], ARGV[1], ARGV[2]

local added = call('ZADD', pending, 'NX', floor(clock() / 1000000), entry)
call('PEXPIRE', pending, ttl)
return added
