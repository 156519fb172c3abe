-- Raises the flag of a list entry (list_flags.py). Takes the keys of the flag and of its lease, then the flag's TTL.
-- Gives the milliseconds that the lease has left, which are below 0 if there is none.
local flag, lease, ttl = KEYS[1], KEYS[2], ARGV[1]

redis.call('SET', flag, '', 'PX', ttl)
return redis.call('PTTL', lease)
