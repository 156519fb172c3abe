-- Counts and sums over sliding windows. A window's totals are those of the events after its start, less those after
-- its end. A sum is `low + high * 2^42`, as in a summary.
-- `read_totals` takes an open history and a time, and gives three numbers for each window.
-- Each edge has a cursor in the tree's hash: `version, from, to, leaf, count, low, high`. While the tree has that
-- version, it holds the totals of the tree's events after any time from `from` up to `to`, the next event's.
local SUMMARY = require('constants').SUMMARY
local runs = require('runs')
local size_of, time_at, upto, numbers_of = runs.size_of, runs.time_at, runs.upto, runs.numbers_of
local summaries = require('summary')
local SUMMARY_FORMAT, COUNT, FIRST, LAST = summaries.SUMMARY_FORMAT, summaries.COUNT, summaries.FIRST, summaries.LAST
local NODE, carry = summaries.NODE, summaries.carry
local fetch = require('tree').fetch
local call, pack, unpack_at, sub, concat = redis.call, struct.pack, struct.unpack, string.sub, table.concat
local INF = math.huge

local CURSOR, CURSOR_FORMAT = 56, '<ddddddd'

-- Takes the sums of some values' two words.
local function as_limbs(lows, highs)
  local middle = highs % 1024
  return lows + middle * 2 ^ 32, (highs - middle) / 1024
end

-- The sum of the events (i, j] of a run.
local function sum_of(run, i, j)
  local numbers, count, _, scale = numbers_of(run, i, j)
  local lows, highs = 0, 0
  for at = 3, 4 * count, 4 do lows, highs = lows + numbers[at], highs + numbers[at + 1] end
  return as_limbs(lows * scale, highs)
end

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

-- The totals of all the events after time `t`. The head's `numbers` hold the sums of each event and those after it.
local function after(h, t, at, numbers, size, first, scale)
  local low, high, since = 0, size, t - first
  if size > 0 and numbers[1] > since then high = 0 end
  while low < high do
    local middle = low + high
    middle = (middle - middle % 2) / 2
    if numbers[4 * middle + 1] <= since then low = middle + 1 else high = middle end
  end
  local s0, s1 = 0, 0
  if low < size then s0, s1 = numbers[4 * low + 3] * scale, numbers[4 * low + 4] end
  if s1 ~= 0 then s0, s1 = as_limbs(s0, s1) end
  if h.size == 0 then return size - low, s0, s1 end
  local count, t0, t1 = tree_after(h, t, at)
  return count + size - low, s0 + t0, s1 + t1
end

-- Appends count, low and high to `reading` for each window of `spec.totals`. Late events leave the cursors be.
local function read_totals(reading, h, t, now)
  local in_order, totals, n = h.size > 0 and now >= h.root[LAST], h.spec.totals, #reading
  local numbers, size, first, scale = numbers_of(h.run)
  local lows, highs = 0, 0
  for at = 4 * size - 1, 3, -4 do
    lows, highs = lows + numbers[at], highs + numbers[at + 1]
    numbers[at], numbers[at + 1] = lows, highs
  end
  local later, later_low, later_high = 0, 0, 0
  if now < h.newest then later, later_low, later_high = after(h, now, nil, numbers, size, first, scale) end
  for i = 1, #totals do
    local w = totals[i]
    local at = in_order and w.edge * CURSOR - CURSOR + 1
    local to, less, less_low, less_high = now, later, later_low, later_high
    if w.delay then
      to = t - w.delay
      less, less_low, less_high = after(h, to, at and at + CURSOR, numbers, size, first, scale)
    end
    local count, low, high = after(h, to - w.length, at, numbers, size, first, scale)
    reading[n + 1], reading[n + 2], reading[n + 3], n = count - less, low - less_low, high - less_high, n + 3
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

return {read_totals = read_totals, carry_cursors = carry_cursors}
