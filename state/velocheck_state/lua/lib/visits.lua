-- A visit reads and writes one entity for one event. `visit_all` takes a plan and a request, makes each of the plan's
-- visits, and gives the readings that windows/reply.py explains.
local LAST_ROW = require('constants').LAST_ROW
local history = require('history')
local rank, insert, remove, find_among = history.rank, history.insert, history.remove, history.find_among
local find, only_appends = history.find, history.only_appends
local windows = require('windows')
local prepare_block, join_block, read_window = windows.prepare_block, windows.join_block, windows.read_window
local read_sliding = windows.read_sliding
local sketches = require('sketches')
local present, add_to_sketch, read_sketch = sketches.present, sketches.add_to_sketch, sketches.read_sketch
local read_stamp = require('request').read_stamp
local entities = require('entity')
local open_entity, close_entity, erased_at = entities.open_entity, entities.close_entity, entities.erased_at
local read_heads, save_heads, order_from_id = entities.read_heads, entities.save_heads, entities.order_from_id
local call, pack, floor, INF = redis.call, struct.pack, math.floor, math.huge

-- Feedback or a backfill may have placed an event before it arrives, and an attempt that failed may have written part
-- of it. That copy goes, so that the event counts once.
local function remove_copy(h, t, id, tried_before)
  local k
  if h.spec.by_id then
    k = find(h, t, order_from_id(id), id)
  elseif tried_before and not (h.spec.slice or h.spec.parent or h.spec.by_arrival) then
    k = find(h, t, nil, id)
  elseif t < (h.spec.began or -INF) then
    k = find_among(h, rank(h, t, -1), rank(h, t, LAST_ROW), id)
  end
  if k then remove(h, k) end
end

local function read_all(reading, histories, queries, base, t, reorder)
  for _, q in ipairs(queries) do
    local h, argument = histories[q.history], q.at and ARGV[base + q.at]
    if h.spec.slice then
      reading[#reading + 1] = read_sketch(h, q, t, reorder, argument)
    else
      reading[#reading + 1] = read_window(histories, q, t, reorder, argument)
    end
  end
end

local function write(h, histories, t, now, id, label, value)
  local spec = h.spec
  if spec.slice then
    add_to_sketch(h, t, now, value)
  elseif spec.parent then
    join_block(h, histories[spec.parent], t, now, label, value)
  elseif spec.by_id then
    local order = order_from_id(id)
    insert(h, t, order, pack('<i8i8', t, order) .. id, value)
  elseif spec.by_arrival then
    local arrival = floor(now / 1000)
    insert(h, arrival, now, pack('<i8i8', arrival, now) .. id, value)
  else
    insert(h, t, now, label, value)
  end
end

-- Most visits are to a small key, in time order, and read only sliding windows over numbers. Their heads are then the
-- reading, and need not be opened. Gives nothing if this visit is not so simple.
local function append_to_heads(plan, key, visit, heads, base, t, now, id, label)
  local reading, changes, n = {0}, {}, 0
  for i, spec in ipairs(visit.histories) do
    local head, value, time, event = heads[i] or '', ARGV[base + spec.at], t, label
    if spec.by_arrival then
      time = floor(now / 1000)
      event = pack('<i8i8c8', time, now, id)
    else
      reading[#reading + 1] = head
    end
    if not only_appends(spec, head, time) then return nil end
    if value ~= '' then changes[n + 1], changes[n + 2], n = spec.id, head .. event .. value, n + 2 end
  end
  save_heads(plan, key, visit, changes, now)
  return reading
end

-- Gives {1 if the event is late else 0, the sliding readings, the queries before the write, those after it}.
-- `received` is given if the event has been answered without Redis. If its entity was erased since, it only reads it.
local function visit_entity(plan, key, visit, base, t, now, id, label, received, tried)
  local heads = read_heads(key, visit)
  local reading = visit.simple and not received and append_to_heads(plan, key, visit, heads, base, t, now, id, label)
  if reading then return reading end
  local histories, reorder = open_entity(key, visit, heads), plan.reorder
  reading = {0}
  for i = 1, #histories do
    local h = histories[i]
    local spec = h.spec
    if t < (spec.slice and present(h.newest, now) or h.newest) - (spec.late or INF) then reading[1] = 1 end
    if t <= h.newest and spec.at and ARGV[base + spec.at] ~= '' then remove_copy(h, t, id, tried) end
    if spec.totals or spec.pieces then reading[#reading + 1] = read_sliding(h, t, reorder) end
    if spec.parent then prepare_block(h, histories[spec.parent], t, now, id) end
  end
  if visit.before then read_all(reading, histories, visit.before, base, t, reorder) end
  if not (received and received <= erased_at(key)) then
    for i = 1, #histories do
      local at = histories[i].spec.at
      if at and ARGV[base + at] ~= '' then write(histories[i], histories, t, now, id, label, ARGV[base + at]) end
    end
  end
  if visit.after then read_all(reading, histories, visit.after, base, t, reorder) end
  close_entity(plan, key, visit, histories, now)
  return reading
end

-- Runs each visit of the event whose arguments follow ARGV[base]. Gives {now, a reading or 0 for each visit}.
local function visit_all(plan, base, now)
  local t, id, received, tried = read_stamp(base)
  tried = tried == 1
  if not tried and now - received < (plan.deadline or INF) * 1000 then received = nil end
  local label, readings = pack('<i8i8c8', t, now, id), {now}
  for i, visit in ipairs(plan.visits) do
    local key = ARGV[base + visit.at]
    if key == '' then
      readings[i + 1] = 0
    elseif visit.list then
      readings[i + 1] = {call('HGET', key, ARGV[base + visit.at + 1]) or ''}
    else
      readings[i + 1] = visit_entity(plan, key, visit, base, t, now, id, label, received, tried)
    end
  end
  return readings
end

return {visit_all = visit_all}
