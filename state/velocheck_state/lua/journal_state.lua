-- Reads the journal's state. Takes the journal's key, then '1' to begin or renew it.
-- Gives {the time, when the journal began or 0, how many items it has ever had, the id of its oldest entry or ''}.
local STATE_SUFFIX = require('constants').STATE_SUFFIX
local clock = require('clock').clock
local begin_journal = require('journal').begin_journal
local call = redis.call

local journal, state = KEYS[1], KEYS[1] .. STATE_SUFFIX

if ARGV[1] == '1' then begin_journal(state) end
local oldest = call('XRANGE', journal, '-', '+', 'COUNT', 1)[1]
local began, count = unpack(call('HMGET', state, 'began', 'count'))
return {clock(), tonumber(began) or 0, tonumber(count) or 0, oldest and oldest[1] or ''}
