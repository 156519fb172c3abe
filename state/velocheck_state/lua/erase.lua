-- Forgets the histories of one entity, those of earlier rule sets too, and notes when.
-- Takes the entity's key and its guard (keys.py), then the id of one history to spare ('' for none) and the note's TTL.
-- Gives the ids of the histories that it forgot.
local constants = require('constants')
local HYPERLOGLOG, COUNT_MIN, ERASED_SUFFIX = constants.HYPERLOGLOG, constants.COUNT_MIN, constants.ERASED_SUFFIX
local clock = require('clock').clock
local sketches = require('sketches')
local open_sketch, slice_keys = sketches.open_sketch, sketches.slice_keys
local call, sub, INF = redis.call, string.sub, math.huge

local entity, spared, ttl = KEYS[1], ARGV[1], ARGV[2]

call('SET', entity .. ERASED_SUFFIX, string.format('%.0f', clock()), 'PX', ttl)
local forgotten = {}
for _, id in ipairs(call('HKEYS', entity)) do
  if id ~= spared then
    local key, kind = entity .. ':' .. id, sub(id, 1, 1)
    call('UNLINK', key, key .. ':o', key .. ':s', key .. ':e')
    if kind == HYPERLOGLOG or kind == COUNT_MIN then
      for _, sliced in ipairs(slice_keys(open_sketch(entity, {id = id}, call('HGET', entity, id)), -INF, INF)) do
        call('UNLINK', sliced)
      end
    end
    call('HDEL', entity, id)
    forgotten[#forgotten + 1] = id
  end
end
return forgotten
