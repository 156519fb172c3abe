-- Makes pending records final on one node, and indexes, logs and queues them for review. The first answer stored wins.
-- Takes the keys of the pending set, the log ('' for none) and the review queue, the oldest time to keep in the log,
-- how long to remember, and the journal's key ('' for none). Then for each record: its key,
-- its pending header, its final form, 1 for a review, and the key of the card whose index it joins ('' for none).
-- Gives for each record 1 if it was still pending, or else 0.
local constants = require('constants')
local RECORD_HEADER, ID_CHARS = constants.RECORD_HEADER, constants.ID_CHARS
local finishing = require('finishing')
local make_final = finishing.make_final
local index_decision = require('decisions').index_decision
local call, unpack_at, sub = redis.call, struct.unpack, string.sub

local pending, log, reviews, oldest, ttl, journal = unpack(ARGV, 1, 6)
local head = {pending = pending, log = log, reviews = reviews, journal = journal}

local keys = {}
for at = 7, #ARGV, 5 do keys[#keys + 1] = ARGV[at] end
local found, replies, done, seen = call('MGET', unpack(keys)), {}, {ids = {}, finals = {}}, {}
for i, key in ipairs(keys) do
  local header, final, review, card = unpack(ARGV, 5 * i + 3, 5 * i + 6)
  local waiting = found[i] and not seen[key] and sub(found[i], 1, RECORD_HEADER) == header
  if waiting then
    seen[key] = true
    make_final(head, done, key, header, final, review, ttl)
    if card ~= '' then index_decision(card, sub(key, -ID_CHARS), (unpack_at('<i8', header, 2)), ttl) end
  end
  replies[i] = waiting and 1 or 0
end
finishing.publish(head, done, journal ~= '', log ~= '' and oldest or nil, ttl)
return replies
