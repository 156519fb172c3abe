-- The journal: a stream of what the archive has yet to copy. It is written only while its state exists, which a server
-- with an archive sees to. The state counts every item, so that a reader can tell how many it missed.
-- `add_to_journal` takes the journal's key, how long an entry may wait, '1' if the caller has an archive, and a list of
-- items. `begin_journal` takes the state's key, and makes or renews the state.
local constants = require('constants')
local STATE_SUFFIX, JOURNAL_STATE_MS = constants.STATE_SUFFIX, constants.JOURNAL_STATE_MS
local clock = require('clock').clock
local add_to_stream = require('dialect').add_to_stream
local call = redis.call

local function begin_journal(state)
  call('HSETNX', state, 'began', string.format('%.0f', clock()))
  call('PEXPIRE', state, JOURNAL_STATE_MS)
end

local function add_to_journal(journal, keep, has_archive, items)
  local state = journal .. STATE_SUFFIX
  if call('EXISTS', state) == 0 then
    if has_archive ~= '1' then return end
    begin_journal(state)
  end
  local count, oldest = call('HINCRBY', state, 'count', #items), string.format('%d', clock() / 1000 - keep)
  call(add_to_stream(journal, oldest, '*', 'count', count, 'items', cmsgpack.pack(items)))
  call('PEXPIRE', journal, keep)
end

return {begin_journal = begin_journal, add_to_journal = add_to_journal}
