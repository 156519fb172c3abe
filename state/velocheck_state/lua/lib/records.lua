-- The record of an id starts with a header: state, time of arrival (microseconds) and version. A final record has the
-- state FINAL. A pending one is MessagePack of the other 12 bytes, the claim and the readings, so its state is
-- MessagePack's mark of a 12-byte string. Python reads both (decisions/records.py).
local start_of = require('dialect').start_of
local pack = struct.pack

-- Packing all three in one call makes the large string only once.
local function pending_record(now, claim, readings)
  return cmsgpack.pack(pack('<i8I4', now, 0), claim, readings)
end

-- Replaces a value that starts with its version, unless somebody else has done so first. Takes its key, how it should
-- start ('' if it should be absent), the new value, and a TTL ('' to keep its own). Gives 1 if it did, or else 0.
local function replace(key, expected, value, ttl)
  if start_of(key, math.max(#expected, 1)) ~= expected then return 0 end
  if ttl == '' then redis.call('SET', key, value, 'KEEPTTL') else redis.call('SET', key, value, 'PX', ttl) end
  return 1
end

return {pending_record = pending_record, replace = replace}
