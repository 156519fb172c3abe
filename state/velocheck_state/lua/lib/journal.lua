-- The journal: a stream of what the archive has yet to copy. It is written only while its state exists, which a server
-- with an archive sees to. The state counts every item, so that a reader can tell how many it missed.
-- `add_to_journal` takes the journal's key, how long an entry may wait, and a list of items. It gives 1, or 0 if there
-- is no journal.
local STATE_SUFFIX = require('constants').STATE_SUFFIX
local clock = require('clock').clock
local add_to_stream = require('dialect').add_to_stream
local call = redis.call

local function add_to_journal(journal, keep, items)
  local state = journal .. STATE_SUFFIX
  if call('EXISTS', state) == 0 then return 0 end
  local count, oldest = call('HINCRBY', state, 'count', #items), string.format('%d', clock() / 1000 - keep)
  call(add_to_stream(journal, oldest, '*', 'count', count, 'items', cmsgpack.pack(items)))
  call('PEXPIRE', journal, keep)
  return 1
end

return {add_to_journal = add_to_journal}
