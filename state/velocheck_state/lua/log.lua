-- A cluster's last step: logs a final record, once. Its entry stays in the pending set for a while with a negative
-- score, so that a repeat of this call, or a note that comes late, changes nothing.
-- Takes the keys of the pending set and the log. Then the record's entry, its time of arrival in milliseconds, the
-- oldest time to keep in the log ('' to log nothing), the log's TTL and the set's. Gives 1 if it was not logged before.
local ID_CHARS = require('constants').ID_CHARS
local clock = require('clock').clock
local add_to_log = require('dialect').add_to_log
local call, sub, floor = redis.call, string.sub, math.floor

local pending, log = KEYS[1], KEYS[2]
local entry, arrived, oldest, log_ttl, pending_ttl = unpack(ARGV)
local LOGGED_S = 120

if (tonumber(call('ZSCORE', pending, entry)) or 0) < 0 then return 0 end
local now = clock()
if oldest ~= '' then
  -- Readers take an entry that is older than its record for that of an earlier use of the id. So if the record's node
  -- has a clock that is ahead, the entry takes its time, unless the log is past that already.
  local id, ahead = sub(entry, 1, ID_CHARS), tonumber(arrived) > now / 1000
  if not ahead or type(redis.pcall(add_to_log(log, oldest, arrived .. '-*', id))) ~= 'string' then
    call(add_to_log(log, oldest, '*', id))
  end
  call('PEXPIRE', log, log_ttl)
end
local second = floor(now / 1000000)
call('ZADD', pending, -second, entry)
call('ZREMRANGEBYSCORE', pending, LOGGED_S - second, '(0')
call('PEXPIRE', pending, pending_ttl)
return 1
