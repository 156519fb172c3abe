-- Whole events. Each is four fields of 8 bytes: time (ms), order among ties, id digest and value. A string of them is
-- sorted by (time, order). These functions take such a string, and give fields. runs.lua stores it in fewer bytes.
local EVENT = require('constants').EVENT
local unpack_at, sub, find, concat = struct.unpack, string.sub, string.find, table.concat

local UNKNOWN = '\0\0\0\0'

-- One 8-byte field of each event: the one that starts at byte `at`.
local function column(events, at)
  local fields = {}
  for k = 1, #events / EVENT do fields[k], at = sub(events, at, at + 7), at + EVENT end
  return concat(fields)
end

local function time_of(event)
  return (unpack_at('<i8', event))
end

-- An id whose first half is left as zeros, which a run does not store.
local function short_id(id)
  return UNKNOWN .. sub(id, 5)
end

-- Which of the events, counted from 1, is the first to have this id in either form.
local function index_of(events, id)
  local half, short = sub(id, 5), short_id(id)
  local at = find(events, half, 1, true)
  while at do
    if at % EVENT == 21 then
      local found = sub(events, at - 4, at + 3)
      if found == id or found == short then return (at - 21) / EVENT + 1 end
    end
    at = find(events, half, at + 1, true)
  end
end

return {column = column, time_of = time_of, short_id = short_id, index_of = index_of}
