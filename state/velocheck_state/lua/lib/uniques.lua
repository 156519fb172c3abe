-- Counts the different values in a window. On a tree that is the stays (distinct.lua) which end after the window
-- starts, less the newcomers: those which start after it ends. Only a late event or a delay has newcomers to count, so
-- only recent events are indexed for that, in :s or in pairs.lua. `h.indexed` is -INF until `tidy_index` changes them.
-- For a sliding window it is then the time up to which starts may be missing, and otherwise 0 while there are pairs.
-- `count_distinct` takes an open history and a window's ranks. `tidy_index` keeps the recent part at the right size.
local EVENT = require('constants').EVENT
local count_from = require('dialect').count_from
local occurrences = require('occurrences')
local place_of, time_and_order, just_after = occurrences.place_of, occurrences.time_and_order, occurrences.just_after
local precedes, previous = occurrences.precedes, occurrences.previous
local groups = require('pairs')
local joined = require('distinct').joined
local history = require('history')
local count_all, rank, slice, event_at = history.count_all, history.rank, history.slice, history.event_at
local values_in = history.values_in
local call, sub, floor, min, max, INF = redis.call, string.sub, math.floor, math.min, math.max, math.huge

-- Looking one event up in the index costs about as much as scanning this many.
local LOOKUP = 16
-- How many events are looked up one by one rather than paired, how many a visit pairs, and how many a group holds.
local FEW, STEP, GROUP = 128, 384, 768

local function place_at(h, k)
  return k > 0 and place_of(event_at(h, k), 1) or groups.NOWHERE
end

local function rank_of(h, place)
  return rank(h, time_and_order(place))
end

local function scan(values)
  local seen, count = {}, 0
  for at = 1, #values, 8 do
    local value = sub(values, at, at + 7)
    if not seen[value] then seen[value], count = true, count + 1 end
  end
  return count
end

-- The rank after which every event is indexed as a newcomer or not.
local function indexed_from(h)
  if h.spec.span then return h.indexed == -INF and 0 or rank(h, h.indexed, INF) end
  local boundary = h.indexed > -INF and groups.boundaries(h, '', '1')[1]
  return boundary and rank_of(h, boundary) or count_all(h)
end

-- The newcomers among the events (i, j], for a window that starts at place `first`.
local function look_up(h, i, j, first)
  local events, seen, count = slice(h, i, j), {}, 0
  for at = 1, #events, EVENT do
    local place, value = place_of(events, at)
    local before = seen[value] or previous(h, value, place)
    if not joined(h, before, place) or (first and precedes(before, 1, first)) then count = count + 1 end
    seen[value] = place
  end
  return count
end

-- The window is the events (i, j], and ends at time `to`. An event that is `too_late` need not get an exact count, and
-- so is not allowed much work: newcomers that are no longer indexed stay in its count.
local function count_distinct(h, i, j, to, too_late)
  if i >= h.size then return scan(values_in(h, i, j)) end
  local span, total = h.spec.span, count_all(h)
  local indexed = j < total and max(j, indexed_from(h)) or j
  local unindexed = indexed - j
  if too_late and unindexed > 2 * FEW then unindexed = 0 end
  if j - i <= LOOKUP * (too_late and 2 * FEW or unindexed) then return scan(values_in(h, i, j)) end
  local first = not span and place_at(h, i + 1)
  local count = count_from(h.key .. ':e', first or just_after(to - span), 2 * i < total)
  if j == total then return count end
  if span then
    count = count - count_from(h.key .. ':s', just_after(max(to, h.indexed)), false)
  elseif h.indexed > -INF then
    count = count - groups.count_new(h, first, place_at(h, j))
  end
  return min(j - i, count - look_up(h, j, j + unindexed, first))
end

-- The events (i, j] are one whole period of a history whose digests differ from period to period. So every stay that
-- ends among them also starts there.
local function count_in_period(h, i, j)
  if i >= h.size then return scan(values_in(h, i, j)) end
  local ends, total = h.key .. ':e', count_all(h)
  local later = j < total and count_from(ends, place_at(h, j + 1), 2 * j < total) or 0
  return count_from(ends, place_at(h, i + 1), 2 * i < total) - later
end

-- The window's length, its delay and `late` make up `keep`, so no window within `late` ends before this.
local function forget_starts(h)
  local key, bound = h.key .. ':s', just_after(h.newest - h.spec.keep + h.spec.span - 1)
  local old = call('ZRANGEBYLEX', key, '-', '(' .. bound, 'LIMIT', 0, FEW)
  if #old == 0 then return end
  call('ZREM', key, unpack(old))
  h.indexed, h.dirty = max(h.indexed, (time_and_order(old[#old]))), true
end

local function pair_up(h, i, j)
  local events, places = slice(h, i, j), {}
  for at = 1, #events, EVENT do
    local place, value = place_of(events, at)
    places[#places + 1], places[#places + 2] = previous(h, value, place) or groups.NOWHERE, place
  end
  groups.add_group(h, place_at(h, i), places)
  h.indexed, h.dirty = 0, true
end

-- The newest group is closed when it is full, which moves nothing. One that late events have swollen is halved.
local function split_if_large(h, boundary)
  local size = groups.over_group('ZLEXCOUNT', h, boundary)
  if size >= 2 * GROUP then
    groups.split_group(h, boundary, place_at(h, min(rank_of(h, boundary) + floor(size / 2), count_all(h))))
  elseif size >= GROUP and #groups.boundaries(h, boundary, '2') == 1 then
    groups.split_group(h, boundary, place_at(h, count_all(h)))
  end
end

-- Takes one step towards having pairs for just the events within `late`, and none at all if those are few.
local function tidy_pairs(h)
  local old, indexed = rank(h, h.newest - h.spec.late - 1, INF), indexed_from(h)
  if indexed - old > FEW then return pair_up(h, max(old, indexed - STEP), indexed) end
  if h.indexed == -INF then return end
  if count_all(h) - old < FEW / 2 then
    call('UNLINK', h.key .. ':p')
    h.indexed, h.dirty = -INF, true
    return
  end
  if h.grown then split_if_large(h, h.grown) end
  local first, second = unpack(groups.boundaries(h, '', '2'))
  if second and rank_of(h, second) <= old then groups.remove_group(h, first) end
end

local function tidy_index(h)
  if h.size == 0 then return end
  if h.spec.span then forget_starts(h) else tidy_pairs(h) end
end

return {scan = scan, count_distinct = count_distinct, count_in_period = count_in_period, tidy_index = tidy_index}
