-- Lists a cluster's parts (parts.py). Takes the list's key, then its TTL, how many parts the caller knows of, their
-- names, and those that it wants to add. It adds none if it has others, which may do as well. Gives all the names.
local call = redis.call

local list, ttl, known = KEYS[1], ARGV[1], tonumber(ARGV[2])

if known > 0 then call('SADD', list, unpack(ARGV, 3, 2 + known)) end
if #ARGV > 2 + known and call('SCARD', list) == known then call('SADD', list, unpack(ARGV, 3 + known)) end
call('PEXPIRE', list, ttl)
return call('SMEMBERS', list)
