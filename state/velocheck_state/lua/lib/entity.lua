-- An entity is one key value, such as a card: a key with the head of each history, and side keys with its hash tag.
-- `open_entity` takes the key and a visit, and gives a list of the open histories. `close_entity` saves them.
local ERASED_SUFFIX = require('constants').ERASED_SUFFIX
local stored = require('heads')
local read_heads, find_head, put_head = stored.read_heads, stored.find_head, stored.put_head
local save_heads, delete_heads = stored.save_heads, stored.delete_heads
local history = require('history')
local open_history, close_history = history.open_history, history.close_history
local tidy_index = require('uniques').tidy_index
local sketches = require('sketches')
local open_sketch, close_sketch = sketches.open_sketch, sketches.close_sketch
local retired_histories = require('request').retired_histories
local call, unpack_at, INF = redis.call, struct.unpack, math.huge

-- `trims` is how many leaves the histories may still trim. Each needs one for every leaf it gains, so this keeps ahead.
local function read_entity(key, visit)
  local e = {
    nil, key = key, trims = 1 + #visit.histories / 8,
    heads = nil, expires = nil, used = nil, room = nil, changes = nil,
  }
  read_heads(e, key)
  return e
end

local function open_one(e, spec)
  return (spec.slice and open_sketch or open_history)(e, spec, find_head(e, spec))
end

local function open_entity(key, visit)
  local e = read_entity(key, visit)
  for i, spec in ipairs(visit.histories) do e[i] = open_one(e, spec) end
  return e
end

local function close_entity(plan, key, visit, e, now)
  local now_ms = (now - now % 1000) / 1000
  for i = 1, #visit.histories do
    local h = e[i]
    if h and h.changed then
      if h.untidy then tidy_index(h) end
      put_head(e, h.slot, h.spec, (h.spec.slice and close_sketch or close_history)(h, now_ms))
    end
  end
  if not e.changes then return end
  save_heads(e, key, visit.ttl, now_ms)
  -- Retired histories cost only memory, so it is enough that one visit in 61 deletes them.
  if plan.retired and now % 61 == 0 then delete_heads(key, retired_histories()) end
end

-- When the entity was last erased, in microseconds. Nothing that was received until then may be written to it.
local function erased_at(key)
  return tonumber(call('GET', key .. ERASED_SUFFIX)) or -INF
end

-- Histories that later facts change are ordered by id within an instant, so that an event can be found again.
local function order_from_id(id)
  return (unpack_at('<I6', id))
end

return {
  read_entity = read_entity,
  open_one = open_one,
  open_entity = open_entity,
  close_entity = close_entity,
  erased_at = erased_at,
  order_from_id = order_from_id,
}
