-- Takes ids whose records have expired or are final out of a pending set, unless they have just been claimed again.
-- One whose record is on another primary would have been claimed in another set.
-- Takes the set's key, then how a record's key starts, and the ids. Gives nothing.
local FINAL = require('constants').FINAL

local pending, records = KEYS[1], ARGV[1]

for at = 2, #ARGV do
  local state = redis.pcall('GETRANGE', records .. ARGV[at], 0, 0)
  if type(state) ~= 'string' or state == '' or state == FINAL then redis.call('SREM', pending, ARGV[at]) end
end
