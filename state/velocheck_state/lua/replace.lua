-- Replaces a value that starts with its version, unless somebody else has done so first.
-- Takes its key, then how it should start ('' if it should be absent), the new value, and a TTL ('' to keep its own).
-- Gives 1 if it was replaced, or else 0.
local call, max = redis.call, math.max

local key, expected, value, ttl = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

if call('GETRANGE', key, 0, max(#expected, 1) - 1) ~= expected then return 0 end
if ttl == '' then call('SET', key, value, 'KEEPTTL') else call('SET', key, value, 'PX', ttl) end
return 1
