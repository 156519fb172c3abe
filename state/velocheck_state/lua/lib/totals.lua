-- Counts and sums over sliding windows. A window's totals are those of the events after its start, less those after
-- its end. A sum is `low + high * 2^42`, as in a summary.
-- `read_totals` takes an open history and a time, and gives three numbers for each window.
-- Each edge has a cursor in the tree's hash: `version, from, to, leaf, count, low, high`. While the tree has that
-- version, it holds the totals of the tree's events after any time from `from` up to `to`, the next event's.
local constants = require('constants')
local SUMMARY, CURSOR = constants.SUMMARY, constants.CURSOR
local runs = require('runs')
local size_of, time_at, upto, sum_of = runs.size_of, runs.time_at, runs.upto, runs.sum_of
local summaries = require('summary')
local SUMMARY_FORMAT, COUNT, FIRST, LAST = summaries.SUMMARY_FORMAT, summaries.COUNT, summaries.FIRST, summaries.LAST
local NODE, carry = summaries.NODE, summaries.carry
local fetch = require('tree').fetch
local call, pack, unpack_at, sub, concat = redis.call, struct.pack, struct.unpack, string.sub, table.concat
local INF = math.huge

local CURSOR_FORMAT = '<ddddddd'

-- Makes a cursor, less its version, for a time from the tree's first event up to its last.
local function seek(h, t)
  local id, count, low, high, to = h.root[NODE], 0, 0, 0, nil
  for _ = 1, h.height do
    local node = fetch(h, id)
    for at = #node - SUMMARY + 1, 1, -SUMMARY do
      local n, s0, s1, _, _, _, _, _, _, _, _, _, first, _, _, child = unpack_at(SUMMARY_FORMAT, node, at)
      if first <= t then
        id = child
        break
      end
      count, low, high, to = count + n, low + s0, high + s1, first
    end
  end
  local leaf = fetch(h, id)
  local k, size = upto(leaf, t, INF), size_of(leaf)
  local s0, s1 = sum_of(leaf, k, size)
  return time_at(leaf, k), k < size and time_at(leaf, k + 1) or to, id, count + size - k, low + s0, high + s1
end

-- Moves a cursor on to time `t`, without a descent if that is still inside its leaf.
local function advance(h, t, from, id, count, low, high)
  local leaf = fetch(h, id)
  if not leaf or time_at(leaf, size_of(leaf)) <= t then return seek(h, t) end
  local i, j = upto(leaf, from, INF), upto(leaf, t, INF)
  local s0, s1 = sum_of(leaf, i, j)
  return time_at(leaf, j), time_at(leaf, j + 1), id, count - (j - i), low - s0, high - s1
end

-- The totals of the tree's events after time `t`, through the cursor that starts at byte `at` if one is given.
local function tree_after(h, t, at)
  local root = h.root
  if t >= root[LAST] then return 0, 0, 0 end
  if t < root[FIRST] then return root[COUNT], root[2], root[3] end
  if not at then return select(4, seek(h, t)) end
  local cursors = h.cursors or string.rep('\0', h.spec.edge_count * CURSOR)
  local version, from, to, id, count, low, high = unpack_at(CURSOR_FORMAT, cursors, at)
  if version ~= h.version or t < from or t >= to then
    if version == h.version and t >= to then
      from, to, id, count, low, high = advance(h, t, from, id, count, low, high)
    else
      from, to, id, count, low, high = seek(h, t)
    end
    local cursor = pack(CURSOR_FORMAT, h.version, from, to, id, count, low, high)
    cursors, h.moved = sub(cursors, 1, at - 1) .. cursor .. sub(cursors, at + CURSOR), true
  end
  h.cursors = cursors
  return count, low, high
end

-- The totals of all the events after time `t`.
local function after(h, t, at)
  if t >= h.newest then return 0, 0, 0 end
  local k = (h.in_head == 0 or t < h.first) and 0 or upto(h.run, t, INF)
  local low, high = sum_of(h.run, k, h.in_head)
  if h.size == 0 then return h.in_head - k, low, high end
  local more, more_low, more_high = tree_after(h, t, at)
  return h.in_head - k + more, low + more_low, high + more_high
end

-- Sets count, low and high in `reading`, from its third item on, for each window of `spec.totals`. Late events leave
-- the cursors be.
local function read_totals(reading, h, t, now)
  local in_order = h.size > 0 and now >= h.root[LAST]
  local later, later_low, later_high = after(h, now)
  for i, w in ipairs(h.spec.totals) do
    local at = in_order and w.edge * CURSOR - CURSOR + 1
    local to, less, less_low, less_high = now, later, later_low, later_high
    if w.delay then
      to = t - w.delay
      less, less_low, less_high = after(h, to, at and at + CURSOR)
    end
    local count, low, high = after(h, to - w.length, at)
    reading[3 * i], reading[3 * i + 1], reading[3 * i + 2] = count - less, low - less_low, high - less_high
  end
  if h.moved then call('HSET', h.key, h.spec.cursors, h.cursors) end
end

-- Carries the cursors over from version `old`, given the summary of the events added since.
local function carry_cursors(h, old, span)
  local cursors, kept = h.cursors, {}
  if not cursors then return end
  for at = 1, #cursors, CURSOR do
    local version, from, to, id, count, low, high = unpack_at(CURSOR_FORMAT, cursors, at)
    if version == old and span[FIRST] >= to then
      local sum = {low + span[2], high + span[3]}
      carry(sum, 1, 2)
      version, count, low, high = h.version, count + span[COUNT], sum[1], sum[2]
    elseif version == old and span[LAST] <= from then
      version = h.version
    end
    kept[#kept + 1] = pack(CURSOR_FORMAT, version, from, to, id, count, low, high)
  end
  h.cursors = concat(kept)
  call('HSET', h.key, h.spec.cursors, h.cursors)
end

return {tree_after = tree_after, read_totals = read_totals, carry_cursors = carry_cursors}
