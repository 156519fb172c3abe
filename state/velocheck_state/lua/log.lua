-- A cluster's last step: logs final records, once each. An entry stays in the pending set for a while with a negative
-- score, so that a repeat of this call, or a note that comes late, changes nothing.
-- Takes the keys of the pending set and the log. Then the records' latest time of arrival in milliseconds, the oldest
-- time to keep in the log ('' to log nothing), the log's TTL, the set's, and the records' entries. Gives nothing.
local ID_CHARS = require('constants').ID_CHARS
local clock = require('clock').clock
local add_to_log = require('dialect').add_to_log
local call = redis.call

local pending, log = KEYS[1], KEYS[2]
local arrived, oldest, log_ttl, pending_ttl = unpack(ARGV, 1, 4)
local LOGGED_S = 120

local now, entries, ids = clock(), {}, {}
for at = 5, #ARGV do
  if (tonumber(call('ZSCORE', pending, ARGV[at])) or 0) >= 0 then
    entries[#entries + 1], ids[#ids + 1] = ARGV[at], string.sub(ARGV[at], 1, ID_CHARS)
  end
end
if oldest ~= '' and #ids > 0 then
  -- Readers take an entry that is older than its record for that of an earlier use of the id. So if a record's node
  -- has a clock that is ahead, the entry takes its time, unless the log is past that already.
  local logged, ahead = table.concat(ids), tonumber(arrived) > now / 1000
  if not ahead or type(redis.pcall(add_to_log(log, oldest, arrived .. '-*', logged))) ~= 'string' then
    call(add_to_log(log, oldest, '*', logged))
  end
  call('PEXPIRE', log, log_ttl)
end
local second = math.floor(now / 1000000)
for _, entry in ipairs(entries) do call('ZADD', pending, string.format('%d', -second), entry) end
call('ZREMRANGEBYSCORE', pending, LOGGED_S - second, '(0')
call('PEXPIRE', pending, pending_ttl)
