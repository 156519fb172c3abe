-- A visit reads and writes one entity for one event. `visit_all` takes a plan and a request, makes each of the plan's
-- visits, and gives the readings that windows/reply.py explains.
local constants = require('constants')
local LAST_ROW, RECORD_AT, ID_CHARS = constants.LAST_ROW, constants.RECORD_AT, constants.ID_CHARS
local short_id = require('events').short_id
local history = require('history')
local rank, insert, remove, find_among = history.rank, history.insert, history.remove, history.find_among
local find = history.find
local blocks = require('blocks')
local prepare_block, join_block = blocks.prepare_block, blocks.join_block
local windows = require('windows')
local read_window, read_sliding = windows.read_window, windows.read_sliding
local sketches = require('sketches')
local present, add_to_sketch, read_sketch = sketches.present, sketches.add_to_sketch, sketches.read_sketch
local look_up = require('list_feed').look_up
local read_stamp = require('request').read_stamp
local entities = require('entity')
local read_entity, open_one, close_entity = entities.read_entity, entities.open_one, entities.close_entity
local erased_at, order_from_id = entities.erased_at, entities.order_from_id
local straight_code = require('straight').straight_code
local index_decision = require('decisions').index_decision
local unpack_at, INF = struct.unpack, math.huge

-- How far a worker's idea of Redis's clock may be out.
local CLOCK_ERROR_US = 1000000

-- Feedback or a backfill may have placed an event before it arrives, and an attempt that failed may have written part
-- of it. That copy goes, so that the event counts once. What arrived before the event was `tried` is another event.
local function remove_copy(h, t, id, tried)
  local k
  if h.spec.by_id then
    k = find(h, t, order_from_id(id), id)
  elseif tried and not (h.spec.slice or h.spec.parent) then
    k = find_among(h, rank(h, t, h.spec.whole_ids and -1 or tried - CLOCK_ERROR_US), rank(h, t, INF), id)
  elseif h.spec.whole_ids then
    k = find(h, t, t * 1000, id) -- A report that came first has put it in order by its own time.
  end
  if not (k or h.spec.by_id) and t < (h.spec.began or -INF) then
    k = find_among(h, rank(h, t, -1), rank(h, t, LAST_ROW), id)
  end
  if k then remove(h, k) end
end

local function read_all(reading, histories, queries, base, t, reorder)
  for _, q in ipairs(queries) do
    local h, argument = histories[q.history], q.at and ARGV[base + q.at]
    if h and h.spec.slice then
      reading[q.reading_at] = read_sketch(h, q, t, reorder, argument)
    elseif h then
      reading[q.reading_at] = read_window(histories, q, t, reorder, argument)
    end
  end
end

local function write(h, histories, t, now, id, value)
  local spec = h.spec
  if spec.slice then return add_to_sketch(h, t, now, value) end
  local kept_id = (spec.whole_ids or spec.witness) and id or short_id(id)
  if spec.parent then
    join_block(h, histories[spec.parent], t, now, kept_id, value)
  else
    insert(h, t, spec.by_id and order_from_id(id) or now, kept_id, value)
  end
end

-- The general code, which is right for any event. It reads and writes the histories that are `left`, or else all.
local function visit_generally(reading, left, plan, histories, visit, base, t, now, id, writes, tried)
  local specs, reorder = visit.histories, plan.reorder
  for i, spec in ipairs(specs) do
    local h = (not left or left[i]) and open_one(histories, spec)
    if h and t <= h.newest then
      if t < (spec.slice and present(h.newest, now) or h.newest) - (spec.late or INF) then reading[1] = 1 end
      if spec.at and ARGV[base + spec.at] ~= '' then remove_copy(h, t, id, tried) end
    end
    if h and spec.reading_at then reading[spec.reading_at] = read_sliding(h, t, reorder) end
    histories[i] = h
  end
  for i, spec in ipairs(specs) do
    if spec.parent and histories[i] then prepare_block(histories[i], histories[spec.parent], t, now, id) end
  end
  if visit.before then read_all(reading, histories, visit.before, base, t, reorder) end
  for i = 1, writes and #specs or 0 do
    local at = histories[i] and specs[i].at
    if at and ARGV[base + at] ~= '' then write(histories[i], histories, t, now, id, ARGV[base + at]) end
  end
  if visit.after then read_all(reading, histories, visit.after, base, t, reorder) end
end

local function visit_entity(plan, straight, key, visit, base, t, now, id, writes, tried)
  local e, reading, left = read_entity(key, visit), nil, nil
  if straight and writes and not tried then
    reading, left = straight(e, visit.histories, ARGV, base, t, now, id, unpack_at('<I4I4', id))
  end
  if left or not reading then
    reading = reading or {0, nil}
    visit_generally(reading, left, plan, e, visit, base, t, now, id, writes, tried)
  end
  close_entity(plan, key, visit, e, now)
  return reading
end

-- Runs each visit of the event whose arguments follow ARGV[base]. Gives {now, a reading or 0 for each visit}.
-- An event that has been answered without Redis only reads an entity that was erased since.
-- If it `indexes`, the decision also joins its card's index, which on one node is left to finish.lua.
local function visit_all(plan, base, now, indexes)
  local t, id, received, tried = read_stamp(base)
  tried = tried == 1 and received
  local is_answered = tried or now - received >= (plan.deadline or INF) * 1000
  local readings, visits = {now, nil, nil}, plan.visits
  local compiled = straight_code(plan)
  for i = 1, #visits do
    local visit = visits[i]
    local key = ARGV[base + visit.at]
    if key == '' then
      readings[i + 1] = 0
    elseif visit.list then
      readings[i + 1] = look_up(key, ARGV[base + visit.at + 1])
    else
      local writes = not (is_answered and received <= erased_at(key))
      local reading = visit.histories
        and visit_entity(plan, compiled[i], key, visit, base, t, now, id, writes, tried)
      readings[i + 1] = reading or {0}
      if indexes and writes and visit.index_ttl then
        index_decision(key, string.sub(ARGV[base + RECORD_AT], -ID_CHARS), now, visit.index_ttl)
      end
    end
  end
  return readings
end

return {visit_all = visit_all}
