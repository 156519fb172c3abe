-- A cluster's first step: gives each id a pending record, unless it has a record.
-- Takes the TTL, then items (lib/each.lua): the record's key, that of the id's reports, and the claim.
-- Gives for each {the time of arrival, the earlier record or false, 1 if there are reports on the id or else 0}.
local clock = require('clock').clock
local each = require('each').each
local records = require('records')
local call = redis.call

local ttl, now = ARGV[1], clock() - 1

return each(1, 3, function(base, key, reports)
  now = now + 1
  local earlier = call('GET', key)
  if not earlier then call('SET', key, records.pending_record(now, ARGV[base + 1], {}), 'PX', ttl) end
  return {now, earlier, call('EXISTS', reports)}
end)
