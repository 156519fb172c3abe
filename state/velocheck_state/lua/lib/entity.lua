-- An entity is one key value, such as a card: a key with the head of each history, and side keys with its hash tag.
-- `open_entity` takes a plan, the key and a visit, and gives open histories and heads. `close_entity` saves them.
local ERASED_SUFFIX = require('constants').ERASED_SUFFIX
local stored = require('heads')
local read_heads, head_of, put_head = stored.read_heads, stored.head_of, stored.put_head
local save_heads, delete_heads = stored.save_heads, stored.delete_heads
local history = require('history')
local open_history, close_history = history.open_history, history.close_history
local tidy_index = require('uniques').tidy_index
local sketches = require('sketches')
local open_sketch, close_sketch = sketches.open_sketch, sketches.close_sketch
local retired_histories = require('request').retired_histories
local call, unpack_at, floor, INF = redis.call, struct.unpack, math.floor, math.huge

local function open_entity(plan, key, visit)
  local heads, histories, specs = read_heads(key, plan.compact), {}, visit.histories
  heads.trims = 1 + #specs / 8 -- A history needs one for each leaf it gains, so this keeps well ahead.
  for i = 1, #specs do
    local spec = specs[i]
    histories[i] = (spec.slice and open_sketch or open_history)(key, spec, head_of(heads, spec.id), heads)
  end
  return histories, heads
end

local function close_entity(plan, key, visit, histories, heads, now)
  local now_ms, changed = floor(now / 1000), false
  for i = 1, #histories do
    local h = histories[i]
    if h.changed then
      if h.untidy then tidy_index(h) end
      put_head(heads, h.head, (h.spec.slice and close_sketch or close_history)(h, now_ms))
      changed = true
    end
  end
  if not changed then return end
  save_heads(key, heads, visit.ttl, now_ms)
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

return {open_entity = open_entity, close_entity = close_entity, erased_at = erased_at, order_from_id = order_from_id}
