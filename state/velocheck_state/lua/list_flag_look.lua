-- Looks at the flags of list entries (list_flags.py).
-- Takes the TTL above which a flag is so new that its change may still be under way. Then items (lib/each.lua): the
-- keys of a flag and of its lease, and how long a lease is wanted for, or 0.
-- Gives for each {the milliseconds that the flag has left or 0, 1 if the lease was given or else 0}.
local each = require('each').each
local call = redis.call

local new_above = tonumber(ARGV[1])

return each(1, 3, function(base, flag)
  local lease, lease_ms = unpack(ARGV, base, base + 1)
  local left = math.max(0, call('PTTL', flag))
  if lease_ms == '0' or left > new_above then return {left, 0} end
  call('SET', lease, '', 'PX', lease_ms)
  return {left, 1}
end)
