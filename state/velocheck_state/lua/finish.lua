-- Makes pending records final on one node, logs them and queues their reviews. The first answer stored wins.
-- Takes the keys of the pending set, the log ('' for none) and the review queue, the oldest time to keep in the log,
-- and how long to remember. Then for each record: its key, its pending header, its final form, and 1 for a review.
-- Gives for each record 1 if it was still pending, or else 0.
local constants = require('constants')
local RECORD_HEADER, ID_CHARS, REVIEW_MS = constants.RECORD_HEADER, constants.ID_CHARS, constants.REVIEW_MS
local add_to_log = require('dialect').add_to_log
local call, unpack_at, sub, concat = redis.call, struct.unpack, string.sub, table.concat

local pending, log, reviews, oldest, ttl = unpack(ARGV, 1, 5)

local replies, ids, last_byte = {}, {}, tostring(RECORD_HEADER - 1)
for at = 6, #ARGV, 4 do
  local key, header, final, review = ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
  local waiting = call('GETRANGE', key, '0', last_byte) == header
  if waiting then
    ids[#ids + 1] = sub(key, -ID_CHARS)
    call('SET', key, final, 'PX', review == '1' and REVIEW_MS or ttl)
    if review == '1' then
      call('ZADD', reviews, string.format('%.0f', unpack_at('<i8', header, 2)), ids[#ids])
      call('PEXPIRE', reviews, REVIEW_MS)
    end
  end
  replies[#replies + 1] = waiting and 1 or 0
end
if #ids > 0 then
  call('SREM', pending, unpack(ids))
  if log ~= '' then
    call(add_to_log(log, oldest, '*', concat(ids)))
    call('PEXPIRE', log, ttl)
  end
end
return replies
