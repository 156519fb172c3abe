-- A run is up to 64 events in order, as they are stored. These functions take runs, and give counts, fields or runs.
-- A packed run starts with its first time, a code for its layout, and its first order. A row follows for each event:
--   its time, less the first      its order, less the first      its id, less a first half of zeros      a sum
-- The sum is of the values so far, so any range's total takes two rows. If that would be too large, each row has its
-- own value instead, and the layout is `wide`. Each column is as narrow as the run allows, and packing loses nothing.
-- Live events arrive soon after their time, so a layout with a `slope` takes that time out of the order too. One with a
-- `scale` holds amounts in hundredths.
-- A string of whole events (events.lua) is a run as well, and the only kind in format 1. Its eighth byte is the top of
-- a time, 0 or 255, where a packed run has the start of its code.
local EVENT = require('constants').EVENT
local pack, unpack_at, sub, rep, format = struct.pack, struct.unpack, string.sub, string.rep, string.format
local floor, abs, min = math.floor, math.abs, math.min

local START, START_FORMAT = 17, '<i7I3i7'
local PACKED, SLOPED, SCALED, WHOLE_IDS = 16, 1, 2, 4
local SLOPE, SCALE, WORD = 1000, 100, 2 ^ 32
-- A sum of this many bytes is still exact in a Lua number when it is scaled.
local NARROW, WIDE = 5, 8

-- Gives a table of formats for so many rows between two other parts, each made when it is first used.
local function repeated(row, before, after)
  return setmetatable({}, {__index = function(formats, count)
    formats[count] = (before or '<') .. rep(row, count) .. (after or '')
    return formats[count]
  end})
end

-- A row has six numbers: time, order, and two words each of id and value. The format 'I0' stands for a zero.
local function new_layout(start, time, time_width, order_width, id_width, value_width, slope, scale)
  local order = order_width == 0 and 'I0' or 'i' .. order_width
  local value = value_width == WIDE and 'I4i4' or value_width == 0 and 'I0I0' or format('i%dI0', value_width)
  local row = time .. order .. (id_width == 8 and 'I4I4' or 'I0I4') .. value
  local numbers = repeated(format('%sI%d%s', time, order_width + id_width, value))
  return {
    start = start, width = time_width + order_width + id_width + value_width, slope = slope, scale = scale,
    is_wide = value_width == WIDE, whole_ids = id_width == 8, place = '<' .. time .. order,
    time_limit = 256 ^ time_width, value_limit = 256 ^ value_width / 2,
    order_limit = min(256 ^ order_width / 2, 2 ^ 51), -- Beyond this, taking out a slope may not have been exact.
    rows = repeated(row), row = '<' .. row, runs = repeated(row, START_FORMAT),
    numbers = numbers, time_and_sum = numbers[1],
  }
end

local WHOLE = new_layout(0, 'i8', 8, 8, 8, WIDE, 0, 1)
local WHOLE_NARROW, NARROW_VALUES, WIDE_VALUES = repeated('i8i8I4I4i8I0'), repeated('i8'), repeated('I4i4')
local layouts = {}

-- The code has a byte of flags, then four bits for each of the widths of time, order and value.
local function layout_for(code)
  local flags, time_width = code % 256, floor(code / 256) % 16
  local layout = new_layout(
    START, 'I' .. time_width, time_width, floor(code / 4096) % 16, bit.band(flags, WHOLE_IDS) > 0 and 8 or 4,
    floor(code / 65536), bit.band(flags, SLOPED) > 0 and SLOPE or 0, bit.band(flags, SCALED) > 0 and SCALE or 1
  )
  layouts[code] = layout
  return layout
end

-- Gives a run's layout, how many events it has, and the time and the order that its rows count from.
local function open_run(run)
  if run == '' then return WHOLE, 0, 0, 0 end
  local time, code, order = unpack_at(START_FORMAT, run)
  local layout = layouts[code]
  if not layout then
    if code % 256 == 0 or code % 256 == 255 then return WHOLE, #run / EVENT, 0, 0 end
    layout = layout_for(code)
  end
  return layout, (#run - START) / layout.width, time, order
end

local function size_of(run)
  local _, size = open_run(run)
  return size
end

local function time_at(run, k)
  local layout, _, time = open_run(run)
  return time + unpack_at(layout.place, run, layout.start + (k - 1) * layout.width + 1)
end

-- How many events are at or before (t, order).
local function upto(run, t, order)
  local layout, high, first_time, first_order = open_run(run)
  local low, place, start, width = 0, layout.place, layout.start + 1, layout.width
  t = t - first_time
  order = order - first_order - layout.slope * t
  while low < high do
    local middle = low + high
    middle = (middle - middle % 2) / 2
    local time, tie = unpack_at(place, run, start + middle * width)
    if time < t or (time == t and tie <= order) then low = middle + 1 else high = middle end
  end
  return low
end

-- Reads the events (i, j] with one call. Gives four numbers for each, and the time to add to the first of the four.
local function numbers_of(run, i, j)
  local layout, _, time = open_run(run)
  return {unpack_at(layout.numbers[j - i], run, layout.start + i * layout.width + 1)}, time
end

-- The sum of a narrow run's first `k` events, before it is scaled.
local function sum_through(run, layout, k)
  if k == 0 then return 0 end
  local _, _, sum = unpack_at(layout.time_and_sum, run, START + (k - 1) * layout.width + 1)
  return sum
end

-- The sum of the events (i, j], as `low + high * 2^42`.
local function sum_of(run, i, j)
  if i >= j then return 0, 0 end
  local layout = open_run(run)
  if not layout.is_wide then return (sum_through(run, layout, j) - sum_through(run, layout, i)) * layout.scale, 0 end
  local numbers, lows, highs = numbers_of(run, i, j), 0, 0
  for at = 3, 4 * (j - i), 4 do lows, highs = lows + numbers[at], highs + numbers[at + 1] end
  local middle = highs % 1024
  return lows + middle * WORD, (highs - middle) / 1024
end

-- The 8-byte values of the events (i, j], or of those that there are.
local function values_of(run, i, j)
  local layout, size = open_run(run)
  if j > size then j = size end
  if i >= j then return '' end
  local numbers, count = numbers_of(run, i, j), j - i
  if layout.is_wide then
    for k = 1, count do numbers[2 * k - 1], numbers[2 * k] = numbers[4 * k - 1], numbers[4 * k] end
    return pack(WIDE_VALUES[count], unpack(numbers, 1, 2 * count))
  end
  local before, scale = sum_through(run, layout, i), layout.scale
  for k = 1, count do numbers[k], before = (numbers[4 * k - 1] - before) * scale, numbers[4 * k - 1] end
  return pack(NARROW_VALUES[count], unpack(numbers, 1, count))
end

-- Six numbers for each of the events (i, j], as `WHOLE` has them, except that a narrow run's value is all in the fifth.
local function fields_of(run, i, j)
  local layout, _, time, order = open_run(run)
  local rows = {unpack_at(layout.rows[j - i], run, layout.start + i * layout.width + 1)}
  local slope, scale, before = layout.slope, layout.scale, not layout.is_wide and sum_through(run, layout, i)
  for at = 1, 6 * (j - i), 6 do
    rows[at], rows[at + 1] = time + rows[at], order + slope * rows[at] + rows[at + 1]
    if before then rows[at + 4], before = (rows[at + 4] - before) * scale, rows[at + 4] end
  end
  return rows
end

-- The whole events (i, j], or those that there are. With no `i`, all of them.
local function events_of(run, i, j)
  local layout, size = open_run(run)
  if not i then i, j = 0, size elseif j > size then j = size end
  if i >= j then return '' end
  if layout == WHOLE then return sub(run, i * EVENT + 1, j * EVENT) end
  return pack((layout.is_wide and WHOLE.rows or WHOLE_NARROW)[j - i], unpack(fields_of(run, i, j), 1, 6 * (j - i)))
end

-- The fewest bytes that hold every number up to `limit`.
local function width_for(limit)
  local width = 0
  while limit >= 1 do width, limit = width + 1, limit / 256 end
  return width
end

local function pack_fields(rows, size, growth)
  local last = 6 * size
  local time, order = rows[1], rows[2]
  local level, sloped, sum, largest, scale, flags = 0, 0, 0, 0, SCALE, PACKED
  for at = 1, last, 6 do
    local since, tie, value = rows[at] - time, rows[at + 1] - order, rows[at + 4] + rows[at + 5] * WORD
    local lag = tie - SLOPE * since
    rows[at], rows[at + 1], sum = since, tie, sum + value
    if tie > level or -tie > level then level = abs(tie) end
    if lag > sloped or -lag > sloped then sloped = abs(lag) end
    if sum > largest or -sum > largest then largest = abs(sum) end
    if value % SCALE ~= 0 then scale = 1 end
    if rows[at + 2] ~= 0 then flags = PACKED + WHOLE_IDS end
  end
  local slope, value_width = 0, width_for(2 * growth * largest / scale)
  if sloped < level then slope, level, flags = SLOPE, sloped, flags + SLOPED end
  if value_width > NARROW then value_width = WIDE elseif scale == SCALE then flags = flags + SCALED end
  sum = 0
  for at = 1, last, 6 do
    rows[at + 1], sum = rows[at + 1] - slope * rows[at], sum + rows[at + 4] + rows[at + 5] * WORD
    if value_width ~= WIDE then
      rows[at + 4] = sum / scale
    else
      local low = rows[at + 4] % WORD
      rows[at + 4], rows[at + 5] = low, rows[at + 5] + (rows[at + 4] - low) / WORD
    end
  end
  local time_width, order_width = width_for(growth * rows[last - 5]), min(width_for(2 * growth * level), 7)
  local code = flags + 256 * (time_width + 16 * order_width + 256 * value_width)
  local layout = layouts[code] or layout_for(code)
  return pack(layout.runs[size], time, code, order, unpack(rows, 1, last))
end

-- Packs whole events. With `growth`, the columns leave room for the run to grow that many times.
local function pack_run(events, growth)
  if events == '' then return '' end
  return pack_fields({unpack_at(WHOLE.rows[#events / EVENT], events)}, #events / EVENT, growth or 1)
end

-- The rest of these functions spare the busiest run of all, a history's head, from being opened again and again.
-- `set_run` gives a table `h` a run, with its layout, its size, its first time and order, and its last time and sum.
local function set_run(h, run)
  local layout, size, time, order = open_run(run)
  h.run, h.layout, h.in_head, h.first, h.first_order, h.row = run, layout, size, time, order, nil
  if size == 0 then return end
  local since, _, sum = unpack_at(layout.time_and_sum, run, #run - layout.width + 1)
  h.last, h.sum = time + since, sum
  if layout == WHOLE then h.first = time_at(run, 1) end
end

-- Makes the head a run of this one event, as `pack_run` would with far more work. An id and a value are two words each.
local function start_run(h, t, order, id_low, id_high, low, high)
  local sum, flags = low + high * WORD, id_low == 0 and PACKED or PACKED + WHOLE_IDS
  if sum % SCALE == 0 then sum, flags = sum / SCALE, flags + SCALED end
  local value_width = (sum >= 2 ^ 39 or sum <= -2 ^ 39) and WIDE or width_for(sum < 0 and -2 * sum or 2 * sum)
  local code = flags + 65536 * value_width
  local layout = layouts[code] or layout_for(code)
  h.run = pack(layout.runs[1], t, code, order, 0, 0, id_low, id_high, layout.is_wide and low or sum, high)
  h.layout, h.in_head, h.first, h.first_order, h.last, h.sum, h.row = layout, 1, t, order, t, sum, nil
end

local function last_order(h)
  local layout = h.layout
  local since, tie = unpack_at(layout.place, h.run, #h.run - layout.width + 1)
  return h.first_order + layout.slope * since + tie
end

-- The count and the sum of a narrow head's events after time `from`, and the time of the one before them. There must be
-- such an event, and more than `count` after it.
local function tail_after(h, count, from)
  local layout, run, since = h.layout, h.run, from - h.first
  local row, width, low, high = layout.time_and_sum, layout.width, 0, h.in_head - count - 1
  local their_last, their_sum
  while low < high do
    local middle = low + high
    middle = (middle - middle % 2) / 2
    local time, _, sum = unpack_at(row, run, START + 1 + middle * width)
    if time <= since then low, their_last, their_sum = middle + 1, time, sum else high = middle end
  end
  return h.in_head - low, (h.sum - their_sum) * layout.scale, h.first + their_last
end

-- Adds an event after the head's first `k` and gives its row, unless the columns are too narrow for it.
local function add_row(h, k, t, order, id_low, id_high, low, high)
  local layout, run, since, later = h.layout, h.run, t - h.first, h.in_head - k
  if layout == WHOLE or since < 0 or since >= layout.time_limit then return nil end
  local tie = order - h.first_order - layout.slope * since
  if tie >= layout.order_limit or -tie >= layout.order_limit then return nil end
  if id_low ~= 0 and not layout.whole_ids then return nil end
  local cut = #run - later * layout.width
  local rest = later > 0 and sub(run, cut + 1) or ''
  if not layout.is_wide then
    local added, limit = (low + high * WORD) / layout.scale, layout.value_limit
    low = added + (later == 0 and h.sum or sum_through(run, layout, k))
    if added % 1 ~= 0 or low >= limit or -low >= limit then return nil end
    if later > 0 then
      local rows = {unpack_at(layout.rows[later], rest)}
      for at = 5, 6 * later, 6 do
        rows[at] = rows[at] + added
        if abs(rows[at]) >= limit then return nil end
      end
      rest = pack(layout.rows[later], unpack(rows, 1, 6 * later))
    end
    h.sum = h.sum + added
  end
  local row = pack(layout.row, since, tie, id_low, id_high, low, high)
  if later == 0 then h.run, h.last = run .. row, t else h.run = sub(run, 1, cut) .. row .. rest end
  h.in_head = h.in_head + 1
  return row
end

-- Adds an event after the head's first `k`. Gives its row, or nothing if the run had to be packed anew.
local function add_event(h, k, t, order, id_low, id_high, low, high)
  local size = h.in_head
  if size == 0 then return start_run(h, t, order, id_low, id_high, low, high) end
  local row = add_row(h, k, t, order, id_low, id_high, low, high)
  if row then return row end
  local rows, at = fields_of(h.run, 0, size), 6 * k
  for from = 6 * size, at + 1, -1 do rows[from + 6] = rows[from] end
  rows[at + 1], rows[at + 2], rows[at + 3], rows[at + 4], rows[at + 5], rows[at + 6] =
    t, order, id_low, id_high, low, high
  set_run(h, pack_fields(rows, size + 1, 1))
end

return {
  repeated = repeated,
  size_of = size_of,
  time_at = time_at,
  upto = upto,
  numbers_of = numbers_of,
  sum_of = sum_of,
  values_of = values_of,
  events_of = events_of,
  pack_run = pack_run,
  set_run = set_run,
  start_run = start_run,
  last_order = last_order,
  tail_after = tail_after,
  add_event = add_event,
}
