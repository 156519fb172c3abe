-- A cluster's first step: gives each id a pending record, unless it has a record.
-- Takes the arguments of `part_here` (lib/parts.lua), the TTL, and 1 to add the ids to that part's pending set.
-- Then items (lib/each.lua): the record's key, that of the id's reports, and the claim.
-- Gives for each {the time of arrival, the earlier record or false, 1 if there are reports on the id or else 0}.
local ID_CHARS = require('constants').ID_CHARS
local clock = require('clock').clock
local each = require('each').each
local parts = require('parts')
local pending_record = require('records').pending_record
local call = redis.call

local prefix, tags, ttl, is_watched = ARGV[1], ARGV[2], ARGV[3], ARGV[4] == '1'

local part, now, ids = is_watched and parts.part_here(prefix, tags), clock() - 1, {}
local replies = each(4, 3, function(base, key, existing)
  now = now + 1
  local earlier = existing > 0 and call('GET', key)
  if earlier then return {now, earlier, existing - 1} end
  if is_watched and not part then parts.refuse() end
  call('SET', key, pending_record(now, ARGV[base + 1], {}), 'PX', ttl)
  ids[#ids + 1] = string.sub(key, -ID_CHARS)
  return {now, false, existing}
end)
if part and #ids > 0 then
  call('SADD', part.pending, unpack(ids))
  call('PEXPIRE', part.pending, ttl)
end
return replies
