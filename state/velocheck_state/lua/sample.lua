-- Offers an id to one hour's reservoir, which keeps the lowest random draws.
-- Takes the reservoir's key, then the draw, the id, the reservoir's size and its TTL. Gives the draw to beat.
local call = redis.call

local reservoir, draw, id, size, ttl = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

call('ZADD', reservoir, 'NX', draw, id)
call('ZREMRANGEBYRANK', reservoir, size, -1)
if call('PTTL', reservoir) < 0 then call('PEXPIRE', reservoir, ttl) end
return call('ZRANGE', reservoir, size - 1, size - 1, 'WITHSCORES')[2] or '1'
