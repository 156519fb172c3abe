-- A part of the journal: a stream of what the archive has yet to copy. Age drops nothing from it. Its state is a hash:
--   began               tells this journal from any other, and from itself before Redis went back in time
--   count, copied, seq  how many items it has ever had, how many the archive has, and the archive's last entry then
--   dropped, lapses     how many records did not fit, and how often servers without an archive stopped writing it
--   heard               when a server with an archive last ran, until such a lapse
-- Only the head's has these:
--   taken               how far followers have taken batches that they have yet to write (follower/turns.py)
--   archive, location   the identity of the archive that it feeds, and where that is
--   rebuild, whole_from how far a rebuild has come, and from when it has made the windows whole
local constants = require('constants')
local STATE_SUFFIX, JOURNAL_ITEMS, LONGEST_MS = constants.STATE_SUFFIX, constants.JOURNAL_ITEMS, constants.LONGEST_MS
local clock = require('clock').clock
local call, format = redis.call, string.format

local function begin_journal(state)
  if call('HSETNX', state, 'began', format('%.0f', clock())) == 1 then call('HSET', state, 'copied', 0) end
  call('HSET', state, 'heard', format('%.0f', clock() / 1000))
  call('PEXPIRE', state, LONGEST_MS)
end

-- Takes the journal's key, a list of items, and whether they are records. Those are dropped when the journal is full,
-- since the archive can take them in from Redis later. Notes never are, and they get the time in microseconds.
local function add_to_journal(journal, items, are_records)
  local state = journal .. STATE_SUFFIX
  local began, count, copied = unpack(call('HMGET', state, 'began', 'count', 'copied'))
  if not began then begin_journal(state) end
  if are_records and copied and (count or 0) - copied >= JOURNAL_ITEMS then
    return call('HINCRBY', state, 'dropped', #items)
  end
  local added, packed = call('HINCRBY', state, 'count', #items), cmsgpack.pack(items)
  if are_records then
    call('XADD', journal, '*', 'count', added, 'items', packed)
  else
    call('XADD', journal, '*', 'count', added, 'items', packed, 'at', format('%.0f', clock()))
  end
  call('PEXPIRE', journal, LONGEST_MS)
end

return {begin_journal = begin_journal, add_to_journal = add_to_journal}
