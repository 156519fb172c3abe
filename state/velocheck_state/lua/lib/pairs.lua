-- For `distinct` on a window that is not sliding: each recent event's place, paired with its value's previous place.
-- They say how many values are new since any given place, among the events that follow a late one.
-- The sorted set :p divides those events into groups. It has 'g' .. boundary for each group, which holds the events
-- after that place, and 'p' .. boundary .. previous .. place for each event. So one count covers a whole group.
-- Every event after the first boundary has its pair. These functions take an open history, and places.
local occurrences = require('occurrences')
local LAST, precedes = occurrences.LAST, occurrences.precedes
local call, sub = redis.call, string.sub

local PLACE = 22
local NOWHERE = string.rep('\0', PLACE)

local function key_of(h)
  return h.key .. ':p'
end

-- The boundaries from `place` on, or only the first `limit` of them.
local function boundaries(h, place, limit)
  local found = call('ZRANGEBYLEX', key_of(h), '[g' .. place, '(h', 'LIMIT', '0', limit or '-1')
  for i = 1, #found do found[i] = sub(found[i], 2) end
  return found
end

-- The boundary of the group that a place is in, if it is in one.
local function group_of(h, place)
  local found = call('ZREVRANGEBYLEX', key_of(h), '(g' .. place, '[g', 'LIMIT', '0', '1')[1]
  return found and sub(found, 2)
end

-- Runs a command over a group's pairs, or those whose previous place is `before` a given one.
local function over_group(command, h, boundary, before)
  return call(command, key_of(h), '[p' .. boundary, '(p' .. boundary .. (before or LAST))
end

local function pair_for(boundary, previous, place)
  return 'p' .. boundary .. (previous or NOWHERE) .. place
end

local function remove_pair(h, boundary, previous, place)
  if call('ZREM', key_of(h), pair_for(boundary, previous, place)) == 1 then return end
  -- The previous event has been trimmed, and only the pair still names it.
  for _, pair in ipairs(over_group('ZRANGEBYLEX', h, boundary)) do
    if sub(pair, -PLACE) == place then call('ZREM', key_of(h), pair) end
  end
end

-- Follows the coming or going of the event at `place`, whose value also occurs `before` and `after` it.
local function set_pair(h, before, place, after, present)
  local own, following = group_of(h, place), after and group_of(h, after)
  if own and present then
    call('ZADD', key_of(h), '0', pair_for(own, before, place))
    h.grown = own
  elseif own then
    remove_pair(h, own, before, place)
  end
  if following then
    if not present then before, place = place, before end
    remove_pair(h, following, before, after)
    call('ZADD', key_of(h), '0', pair_for(following, place, after))
  end
end

-- Takes a list in which each event's previous place is followed by its own.
local function add_group(h, boundary, places)
  local members = {'0', 'g' .. boundary}
  for at = 1, #places, 2 do members[at + 2], members[at + 3] = '0', pair_for(boundary, places[at], places[at + 1]) end
  call('ZADD', key_of(h), unpack(members))
end

local function remove_group(h, boundary)
  over_group('ZREMRANGEBYLEX', h, boundary)
  call('ZREM', key_of(h), 'g' .. boundary)
end

-- Moves a group's events that are after `middle` to a new group.
local function split_group(h, boundary, middle)
  local moved, places = {}, {}
  for _, pair in ipairs(over_group('ZRANGEBYLEX', h, boundary)) do
    local place = sub(pair, -PLACE)
    if precedes(middle, 1, place) then
      moved[#moved + 1], places[#places + 1], places[#places + 2] = pair, sub(pair, PLACE + 2, -PLACE - 1), place
    end
  end
  if #moved > 0 then call('ZREM', key_of(h), unpack(moved)) end
  add_group(h, middle, places)
end

-- Of the paired events after place `last`, how many have a value that has not occurred since place `first`.
local function count_new(h, first, last)
  local count, ragged = 0, group_of(h, last)
  for _, pair in ipairs(ragged and over_group('ZRANGEBYLEX', h, ragged, first) or {}) do
    if precedes(last, 1, sub(pair, -PLACE)) then count = count + 1 end
  end
  for _, boundary in ipairs(boundaries(h, last)) do count = count + over_group('ZLEXCOUNT', h, boundary, first) end
  return count
end

return {
  NOWHERE = NOWHERE,
  boundaries = boundaries,
  over_group = over_group,
  set_pair = set_pair,
  add_group = add_group,
  remove_group = remove_group,
  split_group = split_group,
  count_new = count_new,
}
