-- The steps that a plan's straight code is made of (windows/straight.py). They serve the usual case: an event that is
-- the newest of its history, and that needs nothing but the head and the totals of the tree.
-- `open_head` gives false, having changed nothing, if the case is not usual. Otherwise it fills a table `h`, which the
-- other steps take. Those tables are used again for every event, since making one costs more than filling it.
local constants = require('constants')
local NUMBERS = constants.NUMBERS
local runs = require('runs')
local set_run, upto, values_of = runs.set_run, runs.upto, runs.values_of
local last_order, tail_after, start_run, add_event = runs.last_order, runs.tail_after, runs.start_run, runs.add_event
local stored = require('heads')
local find_head, put_head = stored.find_head, stored.put_head
local history = require('history')
local HEAD_LIMIT, trim, read_header = history.HEAD_LIMIT, history.trim, history.read_header
local summaries = require('summary')
local COUNT, FIRST, LAST, LIMB = summaries.COUNT, summaries.FIRST, summaries.LAST, summaries.LIMB
local largest_in = summaries.largest_in
local tree_after = require('totals').tree_after
local scan = require('uniques').scan
local call, unpack_at, INF = redis.call, struct.unpack, math.huge

local ZERO = '\0\0\0\0\0\0\0\0'
-- A head's total, a tree's and the event's own value must add up to a number that Lua holds exactly.
local LARGEST_VALUE, LARGEST_TOTAL = 2 ^ 46, 2 ^ 52

local function new_head()
  return {size = 0, spare_tree = {root = {}}}
end

-- The tree may stay as it is if nothing is due to be trimmed or renewed, and if only totals reach into it.
local function open_tree(h, e, spec, t, now)
  local tree = h.spare_tree
  read_header(tree, h.header)
  local root = tree.root
  if root[COUNT] == 0 or t - (spec.head_reach or 0) < root[LAST] or tree.newest > h.last then return false end
  if tree.trim_at < t - spec.keep or tree.expires < now / 1000 + spec.ttl then return false end
  if root[COUNT] * largest_in(root) >= LARGEST_TOTAL then return false end
  tree.spec = spec
  tree.cursors = nil
  tree.nodes = nil
  tree.moved = false
  local totals = spec.totals
  if totals and t - totals[1].length >= root[FIRST] and t - totals[#totals].length < root[LAST] then
    tree.key = e.key .. ':' .. spec.id
    tree.cursors = call('HGET', tree.key, spec.cursors)
    if not tree.cursors and call('EXISTS', tree.key) == 0 then return false end
  end
  h.tree = tree
  return true
end

-- An event of the same instant as the last is usual too, unless a report or a backfill may have placed a copy of it.
local function follows(h, spec, t, now)
  if spec.by_id or spec.whole_ids or t < (spec.began or -INF) then return false end
  return last_order(h) <= now
end

-- `value` is what the event writes, or ''. `h.own` is then 1 or 0, and `h.amount` the number that it adds to a sum.
local function open_head(h, e, spec, value, t, now)
  local slot, header, run = find_head(e, spec)
  local low, high, amount = 0, 0, 0
  h.spec = spec
  h.slot = slot
  h.header = header
  h.value = value
  h.own = value == '' and 0 or 1
  h.tree = false
  if value ~= ZERO and value ~= '' then
    if #value > 8 then return false end
    low, high = unpack_at('<I4i4', value)
    if spec.kind == NUMBERS then amount = low + high * 2 ^ 32 end
    if amount >= LARGEST_VALUE or -amount >= LARGEST_VALUE then return false end
  end
  h.low = low
  h.high = high
  h.amount = amount
  if run == '' then
    h.run = ''
    h.in_head = 0
    h.last = -INF
    return header == ''
  end
  set_run(h, run)
  if t < h.last or (h.layout.is_wide and spec.kind == NUMBERS) then return false end
  if value ~= '' and (h.in_head >= HEAD_LIMIT or (t == h.last and not follows(h, spec, t, now))) then return false end
  return header == '' or (spec.kind == NUMBERS and open_tree(h, e, spec, t, now))
end

-- Widens a window of `count` events, so that it holds all those after `from`. Gives their count, their sum, and a time:
-- a wider window holds the same events unless it starts before that. `cursor` is the window's (totals.lua).
local function widen(h, count, from, cursor)
  if from >= h.first then return tail_after(h, count, from) end
  local total, tree = h.sum * h.layout.scale, h.tree
  if not tree then return h.in_head, total, -INF end
  local more, low, high = tree_after(tree, from, cursor)
  return h.in_head + more, total + (low + high * LIMB), h.first
end

-- The values of the head's last `count` events.
local function last_values(h, count)
  return count == 0 and '' or values_of(h.run, h.in_head - count, h.in_head)
end

-- How many of the head's events are after `from`.
local function count_after(h, from)
  if from >= h.last then return 0 end
  return from < h.first and h.in_head or h.in_head - upto(h.run, from, INF)
end

-- How many of the head's last `count` events are after the last of `markers`.
local function count_since(h, count, markers)
  if count == 0 or markers.in_head == 0 then return count end
  return math.min(count, h.in_head - upto(h.run, markers.last, last_order(markers)))
end

local function first_value(h, count)
  return count == 0 and 0 or values_of(h.run, h.in_head - count, h.in_head - count + 1)
end

local function last_value(h, count)
  return count == 0 and 0 or last_values(h, 1)
end

local function distinct_values(h, count)
  return count < 2 and count or scan(last_values(h, count))
end

-- Writes the event, if it has a value. Its id is two words, of which the first is 0 unless the history keeps it whole.
local function close_head(h, e, t, order, id_low, id_high)
  local tree, spec, row = h.tree, h.spec, nil
  if tree and tree.moved then call('HSET', tree.key, spec.cursors, tree.cursors) end
  if h.own == 0 then return end
  local horizon = t - spec.keep
  if h.last < horizon then
    start_run(h, t, order, id_low, id_high, h.low, h.high)
  else
    h.row = add_event(h, h.in_head, t, order, id_low, id_high, h.low, h.high)
    if h.first < horizon and not tree then trim(h, horizon) end
    row = h.row
  end
  put_head(e, h.slot, spec, h.header, h.run, row)
end

-- Adds the histories with these indexes to the set that is left to the general code.
local function leave(left, index, ...)
  if not index then return left end
  left = left or {}
  left[index] = true
  return leave(left, ...)
end

return {
  new_head = new_head,
  open_head = open_head,
  widen = widen,
  last_values = last_values,
  count_after = count_after,
  count_since = count_since,
  first_value = first_value,
  last_value = last_value,
  distinct_values = distinct_values,
  close_head = close_head,
  leave = leave,
  order_from_id = require('entity').order_from_id,
  min = math.min,
  unpack_at = unpack_at,
}
