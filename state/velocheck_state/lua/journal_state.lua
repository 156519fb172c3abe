-- Reads the journal's state. Takes the journal's key, then a TTL with which to begin or renew it ('' to only read).
-- Gives {the time, when the journal began or 0, how many items it has ever had, the id of its oldest entry or ''}.
local STATE_SUFFIX = require('constants').STATE_SUFFIX
local clock = require('clock').clock
local call = redis.call

local journal, state, ttl, now = KEYS[1], KEYS[1] .. STATE_SUFFIX, ARGV[1], clock()

if ttl ~= '' then
  call('HSETNX', state, 'began', string.format('%.0f', now))
  call('PEXPIRE', state, ttl)
end
local oldest = call('XRANGE', journal, '-', '+', 'COUNT', 1)[1]
local began, count = unpack(call('HMGET', state, 'began', 'count'))
return {now, tonumber(began) or 0, tonumber(count) or 0, oldest and oldest[1] or ''}
