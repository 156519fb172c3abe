-- Moves a namespace from format 1 to format 2, if no worker of the first release has been heard from for a while.
-- Each of those renews the TTL of the format's marker every second, which later workers leave be until it says 2.
-- Takes the marker's key, then its full TTL and how long the silence must be. Gives the format that it now says.
local call = redis.call

local marker, ttl, silence = KEYS[1], ARGV[1], ARGV[2]

if call('GET', marker) == '1' and ttl - call('PTTL', marker) >= tonumber(silence) then
  call('SET', marker, '2', 'PX', ttl)
end
return call('GET', marker)
