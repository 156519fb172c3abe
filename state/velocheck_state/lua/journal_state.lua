-- Reads the state of a part of the journal (lib/journal.lua). Takes its key and guard (keys.py) and, for the head, the
-- key of the list of parts. Then who asks: a server 'with' an archive, one 'without', or '' for any other reader.
-- Gives {the time, the id of its oldest entry or '', the fields and values of the state, the names of the parts}.
local constants = require('constants')
local STATE_SUFFIX, LAPSE_MS, ABANDONED_MS = constants.STATE_SUFFIX, constants.LAPSE_MS, constants.ABANDONED_MS
local clock = require('clock').clock
local begin_journal = require('journal').begin_journal
local call = redis.call

local journal, server = KEYS[1], ARGV[1]
local state, now = journal .. STATE_SUFFIX, clock()

local heard = tonumber(call('HGET', state, 'heard'))
if server == 'with' then
  begin_journal(state)
  if not heard then call('PEXPIRE', journal, constants.LONGEST_MS) end
elseif server == 'without' and heard and now / 1000 - heard > LAPSE_MS then
  call('HDEL', state, 'heard')
  call('HINCRBY', state, 'lapses', 1)
  call('PEXPIRE', journal, ABANDONED_MS)
end
local oldest = call('XRANGE', journal, '-', '+', 'COUNT', 1)[1]
return {now, oldest and oldest[1] or '', call('HGETALL', state), KEYS[3] and call('SMEMBERS', KEYS[3]) or {}}
