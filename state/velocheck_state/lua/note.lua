-- Adds records to a cluster's pending set, unless they are there or have just left.
-- Takes the set's key, then its TTL and the records' entries. Gives nothing.
local clock = require('clock').clock
local call = redis.call

local pending, second = KEYS[1], string.format('%d', clock() / 1000000)

for at = 2, #ARGV do call('ZADD', pending, 'NX', second, ARGV[at]) end
call('PEXPIRE', pending, ARGV[1])
