-- The index behind `distinct` on a history that has a tree. Each value's occurrences are grouped into runs whose
-- gaps are at most `span`, the window's length. A window that long cannot fit inside a gap, so it holds one value for
-- each run that has started by its end and not ended by its start. Three sorted sets, ordered by bytes:
--   :o  value .. place, for every event     :s  the places where runs start     :e  those where they end
-- With no `span` a value has one run, and :e holds its last occurrence. A place is an event's time, order and id.
-- These functions take an open history, and keep its index in step or give a count of different values.
local EVENT = require('constants').EVENT
local time_of = require('events').time_of
local call, pack, unpack_at, sub, INF = redis.call, struct.pack, struct.unpack, string.sub, math.huge

local EPOCH = 2 ^ 48

local function place_of(events, at)
  local time, order, id, value = unpack_at('<i8i8c8c8', events, at)
  return pack('>I7I7', time + EPOCH, order) .. id, value
end

local function joined(h, earlier, later)
  return earlier and later and unpack_at('>I7', later) - unpack_at('>I7', earlier) <= (h.spec.span or INF)
end

local function next_place(h, value, place)
  local found = call('ZRANGEBYLEX', h.key .. ':o', '(' .. value .. place, '(' .. value .. '\255', 'LIMIT', '0', '1')[1]
  return found and sub(found, 9)
end

local function mark(key, place, present)
  if present then call('ZADD', key, '0', place) else call('ZREM', key, place) end
end

-- Adds one event to the index, or takes it out.
local function index_event(h, event, present)
  local place, value = place_of(event, 1)
  local all, starts, ends = h.key .. ':o', h.key .. ':s', h.key .. ':e'
  local before = call('ZREVRANGEBYLEX', all, '(' .. value .. place, '[' .. value, 'LIMIT', '0', '1')[1]
  local after = time_of(event) <= h.newest and next_place(h, value, place)
  before = before and sub(before, 9)
  mark(all, value .. place, present)
  if joined(h, before, after) then return end
  if joined(h, before, place) then mark(ends, before, not present) else mark(starts, place, present) end
  if joined(h, place, after) then mark(starts, after, not present) else mark(ends, place, present) end
end

local function mark_all(key, places)
  local scored = {}
  for i = 1, #places do scored[2 * i - 1], scored[2 * i] = '0', places[i] end
  if #places > 0 then call('ZADD', key, unpack(scored)) end
end

local function build_index(h, events)
  local all, starts, ends, latest = {}, {}, {}, {}
  for at = 1, #events, EVENT do
    local place, value = place_of(events, at)
    if not joined(h, latest[value], place) then starts[#starts + 1], ends[#ends + 1] = place, latest[value] end
    all[#all + 1], latest[value] = value .. place, place
  end
  for _, place in pairs(latest) do ends[#ends + 1] = place end
  mark_all(h.key .. ':o', all)
  mark_all(h.key .. ':s', starts)
  mark_all(h.key .. ':e', ends)
end

-- Takes out the history's oldest events.
local function trim_index(h, events)
  local all, places, values, starts = {}, {}, {}, {}
  for at = 1, #events, EVENT do
    local place, value = place_of(events, at)
    all[#all + 1], places[#places + 1], values[value] = value .. place, place, true
  end
  call('ZREM', h.key .. ':o', unpack(all))
  call('ZREM', h.key .. ':s', unpack(places))
  call('ZREM', h.key .. ':e', unpack(places))
  for value in pairs(values) do starts[#starts + 1] = next_place(h, value, '') end
  mark_all(h.key .. ':s', starts)
end

-- How many different values there are in (to - span, to].
local function count_runs(h, to)
  local started = call('ZLEXCOUNT', h.key .. ':s', '-', '(' .. pack('>I7', to + 1 + EPOCH))
  return started - call('ZLEXCOUNT', h.key .. ':e', '-', '(' .. pack('>I7', to - h.spec.span + 1 + EPOCH))
end

-- How many different values there are from event `first` to event `last`, given the events that come `later`.
local function count_latest(h, first, last, later)
  local from, to, seen = place_of(first, 1), place_of(last, 1), {}
  local count = call('ZLEXCOUNT', h.key .. ':e', '[' .. from, '+')
  for at = 25, #later, EVENT do
    local value = sub(later, at, at + 7)
    if not seen[value] then
      seen[value] = true
      if call('ZLEXCOUNT', h.key .. ':o', '[' .. value .. from, '[' .. value .. to) == 0 then count = count - 1 end
    end
  end
  return count
end

return {
  index_event = index_event,
  build_index = build_index,
  trim_index = trim_index,
  count_runs = count_runs,
  count_latest = count_latest,
}
