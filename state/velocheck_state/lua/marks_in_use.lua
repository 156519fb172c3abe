-- Notes a field and a secret that a mark needs. Takes the hash's key, then the mark's TTL, and names and values.
-- Gives how many of the names are new.
local new = redis.call('HSET', KEYS[1], unpack(ARGV, 2))
require('dialect').live_at_least(KEYS[1], ARGV[1], true)
return new
