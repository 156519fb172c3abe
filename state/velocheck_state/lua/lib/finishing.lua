-- All that is written as pending records become final, on one node and on a cluster.
-- A `part` has the keys of a pending set, a journal, a log and a review queue. `done` gathers the `ids` and `finals`.
local constants = require('constants')
local ID_CHARS, REVIEW_MS = constants.ID_CHARS, constants.REVIEW_MS
local add_to_stream = require('dialect').add_to_stream
local add_to_journal = require('journal').add_to_journal
local call = redis.call

-- Takes the record's key, its pending header, its final form, '1' for a review, and how long to remember any other.
local function make_final(part, done, key, header, final, review, ttl)
  local id, at = string.sub(key, -ID_CHARS), #done.ids + 1
  call('SET', key, final, 'PX', review == '1' and REVIEW_MS or ttl)
  done.ids[at] = id
  done.finals[at] = final
  if review == '1' then
    call('ZADD', part.reviews, string.format('%.0f', (struct.unpack('<i8', header, 2))), id)
    call('PEXPIRE', part.reviews, REVIEW_MS)
  end
end

-- Takes whether to journal them, the oldest time to keep in the log (nil to log nothing), and the log's TTL. Their
-- entry in the log has the id `entry`, if there is one and the log is not past it.
local function publish(part, done, journals, oldest, ttl, entry)
  if #done.ids == 0 then return end
  call('SREM', part.pending, unpack(done.ids))
  if oldest then
    local ids = table.concat(done.ids)
    if not entry or type(redis.pcall(add_to_stream(part.log, oldest, entry, 'ids', ids))) ~= 'string' then
      call(add_to_stream(part.log, oldest, '*', 'ids', ids))
    end
    call('PEXPIRE', part.log, ttl)
  end
  if journals then add_to_journal(part.journal, done.finals, true) end
end

return {make_final = make_final, publish = publish}
