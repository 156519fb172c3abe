-- A run is up to 64 events in order, as they are stored. These functions take runs, and give counts, fields or runs.
-- A packed run starts with a time, a code for its layout, and an order. A row follows for each event:
--   its time, less the run's      its order, less the run's      its id, without a first half of zeros      its value
-- Each column is as narrow as the run allows. Live events arrive soon after their time, so a layout with a `slope`
-- takes that time out of the order too. One with a `scale` holds amounts in hundredths. Packing loses nothing.
-- A string of whole events (events.lua) is a run as well, and the only kind in format 1. Its eighth byte is the top of
-- a time, 0 or 255, where a packed run has the start of its code.
local EVENT = require('constants').EVENT
local pack, unpack_at, sub, rep, format = struct.pack, struct.unpack, string.sub, string.rep, string.format
local floor, abs = math.floor, math.abs

local START, START_FORMAT = 17, '<i7I3i7'
local PACKED, SLOPED, SCALED, WHOLE_IDS = 16, 1, 2, 4
local SLOPE, SCALE, WORD = 1000, 100, 2 ^ 32
-- The sum of a run's narrow values stays exact in a Lua number. Any other value is kept whole, as two words.
local NARROW, WIDE = 5, 8

-- Gives a table of formats for so many rows, each made when it is first used.
local function repeated(row)
  return setmetatable({}, {__index = function(formats, count)
    formats[count] = '<' .. rep(row, count)
    return formats[count]
  end})
end

-- A row has six numbers: time, order, and two words each of id and value. The format 'I0' stands for a zero.
local function new_layout(start, time, time_width, order_width, id_width, value_width, slope, scale)
  local order = order_width == 0 and 'I0' or 'i' .. order_width
  local value = value_width == WIDE and 'I4i4' or value_width == 0 and 'I0I0' or format('i%dI0', value_width)
  return {
    start = start, width = time_width + order_width + id_width + value_width, slope = slope, scale = scale,
    is_wide = value_width == WIDE, whole_ids = id_width == 8, place = '<' .. time .. order,
    time_limit = 256 ^ time_width, order_limit = 256 ^ order_width / 2, value_limit = 256 ^ value_width / 2,
    rows = repeated(time .. order .. (id_width == 8 and 'I4I4' or 'I0I4') .. value),
    numbers = repeated(format('%sI%d%s', time, order_width + id_width, value)),
  }
end

local WHOLE = new_layout(0, 'i8', 8, 8, 8, WIDE, 0, 1)
local WHOLE_NARROW, NARROW_VALUES, WIDE_VALUES = repeated('i8i8I4I4i8I0'), repeated('i8I0'), repeated('I4i4')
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

-- Reads the events (i, j], or all, with one call. Gives four numbers for each, how many there are, the time to add to
-- the first of the four, and the scale of the third. The second means nothing. A value is third + fourth * 2^32.
local function numbers_of(run, i, j)
  local layout, size, time = open_run(run)
  if i then size = j - i end
  if size == 0 then return {}, 0, 0, 1 end
  return {unpack_at(layout.numbers[size], run, layout.start + (i or 0) * layout.width + 1)}, size, time, layout.scale
end

-- The 8-byte values of the events (i, j], or of those that there are.
local function values_of(run, i, j)
  local layout, size = open_run(run)
  if j > size then j = size end
  if i >= j then return '' end
  local numbers, count, _, scale = numbers_of(run, i, j)
  for k = 1, count do numbers[2 * k - 1], numbers[2 * k] = numbers[4 * k - 1] * scale, numbers[4 * k] end
  return pack((layout.is_wide and WIDE_VALUES or NARROW_VALUES)[count], unpack(numbers, 1, 2 * count))
end

-- The whole events (i, j], or those that there are. With no `i`, all of them.
local function events_of(run, i, j)
  local layout, size, time, order = open_run(run)
  if not i then i, j = 0, size elseif j > size then j = size end
  if i >= j then return '' end
  if layout == WHOLE then return sub(run, i * EVENT + 1, j * EVENT) end
  local slope, scale, last = layout.slope, layout.scale, 6 * (j - i)
  local rows = {unpack_at(layout.rows[j - i], run, START + i * layout.width + 1)}
  for at = 1, last, 6 do
    local since = rows[at]
    rows[at], rows[at + 1], rows[at + 4] = time + since, order + slope * since + rows[at + 1], rows[at + 4] * scale
  end
  return pack((layout.is_wide and WHOLE.rows or WHOLE_NARROW)[j - i], unpack(rows, 1, last))
end

-- The fewest bytes that hold every number up to `limit`.
local function width_for(limit)
  local width = 0
  while limit >= 1 do width, limit = width + 1, limit / 256 end
  return width
end

-- Packs whole events.
local function pack_run(events)
  if events == '' then return '' end
  local size = #events / EVENT
  local rows, last = {unpack_at(WHOLE.rows[size], events)}, 6 * size
  local time, order = rows[1], rows[2]
  local level, sloped, largest, scale, flags = 0, 0, 0, SCALE, PACKED
  for at = 1, last, 6 do
    local since, tie, value = rows[at] - time, rows[at + 1] - order, rows[at + 4] + rows[at + 5] * WORD
    local lag = tie - SLOPE * since
    rows[at], rows[at + 1] = since, tie
    if tie > level or -tie > level then level = abs(tie) end
    if lag > sloped or -lag > sloped then sloped = abs(lag) end
    if value > largest or -value > largest then largest = abs(value) end
    if value % SCALE ~= 0 then scale = 1 end
    if rows[at + 2] ~= 0 then flags = PACKED + WHOLE_IDS end
  end
  local slope, value_width = 0, width_for(2 * largest / scale)
  if sloped < level then slope, level, flags = SLOPE, sloped, flags + SLOPED end
  if value_width > NARROW then value_width = WIDE elseif scale == SCALE then flags = flags + SCALED end
  for at = 1, last, 6 do
    rows[at + 1] = rows[at + 1] - slope * rows[at]
    if value_width ~= WIDE then rows[at + 4] = (rows[at + 4] + rows[at + 5] * WORD) / scale end
  end
  local code = flags + 256 * (width_for(rows[last - 5]) + 16 * width_for(2 * level) + 256 * value_width)
  local layout = layouts[code] or layout_for(code)
  return pack(START_FORMAT, time, code, order) .. pack(layout.rows[size], unpack(rows, 1, last))
end

-- A whole event as a row of a packed run, or nothing if the run's columns are too narrow for it.
local function row_for(run, event)
  local layout, _, first_time, first_order = open_run(run)
  if layout == WHOLE then return nil end
  local time, order, id_low, id_high, low, high = unpack_at('<i8i8I4I4I4i4', event)
  time = time - first_time
  order = order - first_order - layout.slope * time
  if not layout.is_wide then
    low = (low + high * WORD) / layout.scale
    if low % 1 ~= 0 or abs(low) >= layout.value_limit then return nil end
  end
  if time < 0 or time >= layout.time_limit or abs(order) >= layout.order_limit then return nil end
  return (id_low == 0 or layout.whole_ids) and pack(layout.rows[1], time, order, id_low, id_high, low, high) or nil
end

-- The run with the events (i, j] replaced by `row`, which is one from `row_for` or ''.
local function splice(run, i, j, row)
  local layout, size = open_run(run)
  if j - i == size and row == '' then return '' end
  return sub(run, 1, layout.start + i * layout.width) .. row .. sub(run, layout.start + j * layout.width + 1)
end

return {
  size_of = size_of,
  time_at = time_at,
  upto = upto,
  numbers_of = numbers_of,
  values_of = values_of,
  events_of = events_of,
  pack_run = pack_run,
  row_for = row_for,
  splice = splice,
}
