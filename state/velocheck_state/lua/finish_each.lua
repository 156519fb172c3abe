-- Makes a cluster's pending records final, and journals, logs and queues them in the part on their primary.
-- Takes the arguments of `part_here` (lib/parts.lua), the oldest time to keep in the log ('' to log nothing), how long
-- to remember, and 1 to write the journal. Then items (lib/each.lua): the record's key twice, its pending header, its
-- final form, and 1 for a review. Gives for each 1 if it was still pending, or else 0.
local RECORD_HEADER = require('constants').RECORD_HEADER
local clock = require('clock').clock
local each = require('each').each
local finishing = require('finishing')
local parts = require('parts')

local prefix, tags, oldest, ttl, journals = unpack(ARGV, 1, 5)
local SLOW_US = 1000000

local part, done, arrived = parts.part_here(prefix, tags), {ids = {}, finals = {}}, 0

local function header_of(key)
  return redis.pcall('GETRANGE', key, 0, RECORD_HEADER - 1)
end

local replies = each(5, 5, function(base, key, found)
  local header, final, review = unpack(ARGV, base + 1, base + 3)
  if found ~= header then return 0 end
  if not part then parts.refuse() end
  finishing.make_final(part, done, key, header, final, review, ttl)
  arrived = math.max(arrived, (struct.unpack('<i8', header, 2)))
  return 1
end, header_of)

-- The parts' logs are merged by their entries' ids, which must then tell apart the payments of one millisecond.
local entry
if oldest ~= '' then
  local at = math.max(arrived, clock() - SLOW_US)
  entry = string.format('%d-%d', math.floor(at / 1000), at % 1000)
end
finishing.publish(part, done, journals == '1', entry and oldest, ttl, entry)
return replies
