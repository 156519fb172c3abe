-- Most histories are only counted and summed, and most keys are small and get their events in order. `count_plain`
-- reads and writes such a history in one step, without opening it. It takes an entity, a `plain` history's spec, and an
-- event. It gives what `read_sliding` would have, or nothing, having changed nothing, if this visit is not so simple.
local runs = require('runs')
local set_run, start_run, set_head_totals, add_row = runs.set_run, runs.start_run, runs.set_head_totals, runs.add_row
local stored = require('heads')
local find_head, put_head = stored.find_head, stored.put_head
local HEAD_LIMIT = require('history').HEAD_LIMIT

-- `head` is set anew before each use. A reading is made at its full size by filling it from `NOTHING`.
local head, NOTHING = {}, {}

local function count_plain(e, spec, t, order, id, value)
  local slot, header, run = find_head(e, spec)
  if header ~= '' then return nil end
  if run ~= '' then set_run(head, run) end
  if run == '' or head.last < t - spec.keep then
    if value ~= '' then
      start_run(head, t, order, id, value)
      put_head(e, slot, spec, '', head.run)
    end
    return ''
  end
  if t <= head.last or head.first < t - spec.keep then return nil end
  if head.layout.is_wide or head.in_head >= HEAD_LIMIT then return nil end
  local reading = {t, '', unpack(NOTHING, 1, 3 * #spec.totals)}
  set_head_totals(reading, head, spec.totals, t)
  if value == '' then return reading end
  local row = add_row(head, head.in_head, t, order, id, value)
  if not row then return nil end
  put_head(e, slot, spec, '', head.run, row)
  return reading
end

return {count_plain = count_plain}
