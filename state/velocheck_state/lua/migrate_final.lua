-- Logs a final record that is in the pending set of an earlier release's cluster, and journals it if there is a
-- journal. Takes the keys of that set, and of the head's log and journal. Then the record's entry, its final form and
-- its TTL. Gives nothing.
local constants = require('constants')
local add_to_journal = require('journal').add_to_journal
local live_at_least = require('dialect').live_at_least
local call = redis.call

local pending, log, journal = KEYS[1], KEYS[2], KEYS[3]
local entry, final, ttl = ARGV[1], ARGV[2], ARGV[3]

if call('ZREM', pending, entry) == 0 then return end
call('XADD', log, '*', 'ids', string.sub(entry, 1, constants.ID_CHARS))
live_at_least(log, ttl, true)
if call('EXISTS', journal .. constants.STATE_SUFFIX) == 1 then add_to_journal(journal, {final}, true) end
