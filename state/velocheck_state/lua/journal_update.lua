-- Changes the head's state (lib/journal.lua), unless somebody else has. Takes the head's key and guard (keys.py), then
-- two maps in MessagePack: the fields that it should have, and those to set. In both, '' is no value.
-- Gives 1 if it did, or else 0.
local call = redis.call

local state = KEYS[1] .. require('constants').STATE_SUFFIX
local expected, fields = cmsgpack.unpack(ARGV[1]), cmsgpack.unpack(ARGV[2])

for name, value in pairs(expected) do
  if (call('HGET', state, name) or '') ~= value then return 0 end
end
for name, value in pairs(fields) do
  if value == '' then call('HDEL', state, name) else call('HSET', state, name, value) end
end
return 1
