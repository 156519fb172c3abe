-- Packed events. Each is four fields of 8 bytes: time (ms), order among ties, id digest and value.
-- A run is a string of events, sorted by (time, order). These functions take runs, and give counts and fields.
local EVENT = require('constants').EVENT
local unpack_at, sub, concat = struct.unpack, string.sub, table.concat

-- How many events of `blob`, which start after `base` bytes, are at or before (t, order).
local function upto(blob, base, t, order)
  local low, high = 0, (#blob - base) / EVENT
  while low < high do
    local middle = low + high
    middle = (middle - middle % 2) / 2
    local time, tie = unpack_at('<i8i8', blob, base + middle * EVENT + 1)
    if time < t or (time == t and tie <= order) then low = middle + 1 else high = middle end
  end
  return low
end

-- One 8-byte field of each event in a run: the one that starts at byte `at`.
local function column(events, at)
  local fields = {}
  for k = 1, #events / EVENT do fields[k], at = sub(events, at, at + 7), at + EVENT end
  return concat(fields)
end

local function time_of(event)
  return (unpack_at('<i8', event))
end

-- The time of the `k`-th event of a run.
local function time_at(run, k)
  return (unpack_at('<i8', run, (k - 1) * EVENT + 1))
end

return {upto = upto, column = column, time_of = time_of, time_at = time_at}
