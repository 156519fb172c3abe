-- An entity is one key value, such as a card: a hash with a field for each history, and side keys with its hash tag.
-- `open_entity` takes its key and a visit of the plan, and gives its open histories. `close_entity` saves them.
local ERASED_SUFFIX = require('constants').ERASED_SUFFIX
local live_at_least = require('dialect').live_at_least
local history = require('history')
local open_history, close_history = history.open_history, history.close_history
local sketches = require('sketches')
local open_sketch, close_sketch = sketches.open_sketch, sketches.close_sketch
local retired_histories = require('request').retired_histories
local call, unpack_at, INF = redis.call, struct.unpack, math.huge

local function read_heads(key, visit)
  return call('HMGET', key, unpack(visit.fields))
end

local function open_entity(key, visit, heads)
  local histories = heads or read_heads(key, visit)
  local budget = {trims = 1 + #histories / 8} -- A history needs one for each leaf it gains, so this keeps well ahead.
  for i, spec in ipairs(visit.histories) do
    histories[i] = (spec.slice and open_sketch or open_history)(key, spec, histories[i], budget)
  end
  return histories
end

-- `changes` are pairs of a history's id and its new head.
local function save_heads(plan, key, visit, changes, now)
  if #changes == 0 then return end
  -- The TTL is never shortened, since other rule sets and event types write here too.
  live_at_least(key, visit.ttl, call('HSET', key, unpack(changes)) == #changes / 2)
  -- Retired histories cost only memory, so it is enough that one visit in 61 deletes them.
  if plan.retired and now % 61 == 0 then call('HDEL', key, unpack(retired_histories())) end
end

local function close_entity(plan, key, visit, histories, now)
  local changes, n = {}, 0
  for i = 1, #histories do
    local h = histories[i]
    if h.changed then
      changes[n + 1], changes[n + 2], n = h.spec.id, (h.spec.slice and close_sketch or close_history)(h, now), n + 2
    end
  end
  save_heads(plan, key, visit, changes, now)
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
  read_heads = read_heads,
  open_entity = open_entity,
  save_heads = save_heads,
  close_entity = close_entity,
  erased_at = erased_at,
  order_from_id = order_from_id,
}
