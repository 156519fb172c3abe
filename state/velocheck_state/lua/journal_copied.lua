-- Trims what the archive has copied of a part of the journal. Takes its key and guard (keys.py), then when it began,
-- the last entry copied ('' if the items up to there had gone), the count of items up to there, and the archive's last
-- entry. Gives 1, or 0 if this is another journal or one that never had that entry.
local STATE_SUFFIX = require('constants').STATE_SUFFIX
local call = redis.call

local journal, state = KEYS[1], KEYS[1] .. STATE_SUFFIX
local wanted, entry, added, seq = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]

local began, count, copied, last = unpack(call('HMGET', state, 'began', 'count', 'copied', 'seq'))
if began ~= wanted or added > tonumber(count or 0) then return 0 end
copied = tonumber(copied or 0)
if added < copied or (added == copied and tonumber(seq) <= tonumber(last or 0)) then return 1 end
if added > copied and entry ~= '' then
  local found = call('XRANGE', journal, entry, entry)[1]
  if not found or tonumber(found[2][2]) ~= added then return 0 end
  local at, serial = string.match(entry, '(%d+)-(%d+)')
  call('XTRIM', journal, 'MINID', at .. '-' .. (serial + 1))
end
call('HSET', state, 'copied', ARGV[3], 'seq', seq)
return 1
