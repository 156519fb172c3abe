-- Looks at a sample of a pending set. Takes its key, then how a record's key starts, how many seconds are too long,
-- and the size of the sample. Gives its ids, but for those whose records are here, pending, and younger than that.
local constants = require('constants')
local clock = require('clock').clock

local pending, records, patience, limit = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3]

local since, ids = clock() - patience * 1000000, {}
for _, id in ipairs(redis.call('SRANDMEMBER', pending, limit)) do
  local header = redis.pcall('GETRANGE', records .. id, 0, constants.RECORD_HEADER - 1)
  local is_pending = type(header) == 'string' and header ~= '' and string.sub(header, 1, 1) ~= constants.FINAL
  if not is_pending or struct.unpack('<i8', header, 2) < since then ids[#ids + 1] = id end
end
return ids
