-- Takes ids out of one node's pending set, if their records have expired or were finished by the first release.
-- Takes the set's key, how a record's key starts, and the ids. Gives nothing.
local FINAL = require('constants').FINAL
local call = redis.call

local pending, records = ARGV[1], ARGV[2]

for at = 3, #ARGV do
  local state = call('GETRANGE', records .. ARGV[at], 0, 0)
  if state == '' or state == FINAL then call('SREM', pending, ARGV[at]) end
end
