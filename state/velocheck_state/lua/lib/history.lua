-- One history of one key. Its head, the newest events, is a field of the entity's hash; on overflow the oldest of them
-- become a leaf of the tree. A head starts with a header only when there is more to say than its events.
-- It holds numbers, digests for `distinct`, or values, of which long ones are fields of the tree's hash.
-- `open_history` takes that field and gives `h`, which the other functions take. `close_history` gives the field back.
local constants = require('constants')
local EVENT, SUMMARY, HEADER, LONG = constants.EVENT, constants.SUMMARY, constants.HEADER, constants.LONG
local NUMBERS, DIGESTS = constants.NUMBERS, constants.DIGESTS
local upto = require('events').upto
local summaries = require('summary')
local COUNT, LAST, empty_summary = summaries.COUNT, summaries.LAST, summaries.empty_summary
local read_summary, pack_summary, summarise = summaries.read_summary, summaries.pack_summary, summaries.summarise
local tree = require('tree')
local LEAF_LIMIT, fetch, tree_rank, leaf_of = tree.LEAF_LIMIT, tree.fetch, tree.tree_rank, tree.leaf_of
local store, edit_leaf, append_leaf = tree.store, tree.edit_leaf, tree.append_leaf
local tree_changed = require('edges').tree_changed
local distinct = require('distinct')
local index_event, build_index, trim_index = distinct.index_event, distinct.build_index, distinct.trim_index
local call, pack, unpack_at, sub, floor, min = redis.call, struct.pack, struct.unpack, string.sub, math.floor, math.min
local max, concat, INF = math.max, table.concat, math.huge

local HEAD_LIMIT, SPILL = 63, 47
local HEADER_FORMAT = '<dddddi6i6i6d'
-- How many events from before the horizon a history keeps for the sake of others as late.
local TOO_LATE_LIMIT = 256

local function side_keys(h)
  if h.spec.kind == DIGESTS then return h.key, h.key .. ':o', h.key .. ':s', h.key .. ':e' end
  return h.key
end

local function add_header(h)
  if h.root then return end
  h.key, h.root, h.dirty = h.entity .. ':' .. h.spec.id, empty_summary(), true
  h.height, h.last_node, h.version, h.trim_at, h.has_long, h.joined, h.expires, h.follows = 0, 0, 0, 0, 0, 0, 0, 0
  call('UNLINK', side_keys(h)) -- They may have outlived an earlier header.
end

local function drop_tree(h)
  call('UNLINK', side_keys(h))
  h.root, h.size, h.height, h.has_long, h.dirty = empty_summary(), 0, 0, 0, true
  h.nodes, h.cursors, h.edges, h.whole, h.leaf = nil, nil, nil, nil, nil
end

local function clear(h)
  if h.size > 0 or h.has_long == 1 then drop_tree(h) end
  h.blob, h.base, h.newest, h.joined, h.dirty = '', 0, -INF, 0, true
end

-- `budget.trims` is how many leaves the histories of this visit may still trim between them.
local function open_history(entity, spec, blob, budget)
  blob = blob or ''
  local h = {
    entity = entity, spec = spec, blob = blob, base = 0, size = 0, newest = -INF, changed = false, budget = budget,
  }
  if #blob % EVENT ~= 0 then
    h.newest, h.height, h.last_node, h.version, h.trim_at, h.has_long, h.joined, h.expires, h.follows =
      unpack_at(HEADER_FORMAT, blob)
    h.key, h.root, h.base = entity .. ':' .. spec.id, read_summary(blob, HEADER - SUMMARY + 1), HEADER
    h.size = h.root[COUNT]
    -- The entity's other histories may have kept this head alive past its own time.
    if (h.size > 0 or h.has_long == 1) and call('EXISTS', h.key) == 0 then clear(h) end
  end
  if #h.blob > h.base then
    local last = unpack_at('<i8', blob, #blob - EVENT + 1)
    if last > h.newest then h.newest = last end
  end
  return h
end

local function count_all(h)
  return h.size + (#h.blob - h.base) / EVENT
end

-- How many events are at or before (t, order).
local function rank(h, t, order)
  if t > h.newest or (t == h.newest and order == INF) then return count_all(h) end
  local in_head = upto(h.blob, h.base, t, order)
  if in_head > 0 or h.size == 0 or t > h.root[LAST] then return h.size + in_head end
  return tree_rank(h, t, order)
end

-- The packed events of ranks (i, j].
local function slice(h, i, j)
  local size = h.size
  if i >= size then return sub(h.blob, h.base + (i - size) * EVENT + 1, h.base + max(j - size, 0) * EVENT) end
  local parts = {}
  while i < min(j, size) do
    local leaf, before = leaf_of(h, i + 1)
    parts[#parts + 1] = sub(leaf, (i - before) * EVENT + 1, (j - before) * EVENT)
    i = before + #leaf / EVENT
  end
  if j > size then parts[#parts + 1] = sub(h.blob, h.base + 1, h.base + (j - size) * EVENT) end
  return concat(parts)
end

local function event_at(h, k)
  return slice(h, k - 1, k)
end

-- An event's value as it was given: 8 bytes, and the text after them if it is long.
local function value_of(h, event)
  local value = sub(event, 25)
  if h.has_long == 1 and string.byte(value) == LONG then return value .. call('HGET', h.key, event) end
  return value
end

local function long_events(h, events)
  local found = {}
  if h.has_long == 1 then
    for at = 1, #events, EVENT do
      if string.byte(events, at + 24) == LONG then found[#found + 1] = sub(events, at, at + EVENT - 1) end
    end
  end
  return found
end

local function forget_long(h, events)
  local fields = long_events(h, events)
  if #fields > 0 then call('HDEL', h.key, unpack(fields)) end
end

-- Drops the whole tree in one step, whatever its size, and keeps the head.
local function drop_all_but_head(h)
  local fields = long_events(h, sub(h.blob, h.base + 1))
  local texts = #fields > 0 and call('HMGET', h.key, unpack(fields))
  drop_tree(h)
  for i, field in ipairs(fields) do
    call('HSET', h.key, field, texts[i])
    h.has_long = 1
  end
end

local function note_first_leaf(h)
  if h.size == 0 then return drop_all_but_head(h) end
  local leaf = leaf_of(h, 1)
  h.trim_at = unpack_at('<i8', leaf, #leaf - EVENT + 1)
end

local function trim_first_leaf(h)
  edit_leaf(h, 1, function(_, id)
    local leaf = fetch(h, id)
    if h.spec.kind == DIGESTS then trim_index(h, leaf) else forget_long(h, leaf) end
    return store(h, id, '')
  end)
  h.whole = nil
  note_first_leaf(h)
end

-- Forgets events before `horizon`: at most one leaf a visit, unless the whole tree has expired.
local function trim(h, horizon)
  if h.size > 0 then
    if h.root[LAST] < horizon then
      drop_all_but_head(h)
    elseif h.trim_at < horizon and h.budget.trims >= 1 then
      h.budget.trims = h.budget.trims - 1
      trim_first_leaf(h)
    end
  end
  local blob, base = h.blob, h.base
  if h.size == 0 and #blob > base and unpack_at('<i8', blob, base + 1) < horizon then
    local cut = base + upto(blob, base, horizon - 1, INF) * EVENT
    if h.has_long == 1 then forget_long(h, sub(blob, base + 1, cut)) end
    h.blob, h.base, h.dirty = sub(blob, cut + 1), 0, true
  end
end

local function spill(h)
  add_header(h)
  local first = h.size == 0
  if first and h.spec.kind == DIGESTS then build_index(h, sub(h.blob, h.base + 1)) end
  local cut = h.base + min(SPILL, h.spec.head or SPILL) * EVENT
  tree_changed(h, append_leaf(h, sub(h.blob, h.base + 1, cut)))
  h.blob, h.base = sub(h.blob, cut + 1), 0
  if first then note_first_leaf(h) end
end

local function insert_late(h, t, order, event)
  local k = rank(h, t, order)
  if k >= h.size then
    local cut = h.base + (k - h.size) * EVENT
    h.blob = sub(h.blob, 1, cut) .. event .. sub(h.blob, cut + 1)
    return
  end
  edit_leaf(h, k, function(_, id, within)
    local leaf = fetch(h, id)
    return store(h, id, sub(leaf, 1, within * EVENT) .. event .. sub(leaf, within * EVENT + 1), 0)
  end)
  tree_changed(h, pack_summary(summarise(event)))
  if k <= LEAF_LIMIT then note_first_leaf(h) end
end

-- `label` is the event's first 24 bytes: time `t`, `order` and id.
local function insert(h, t, order, label, value)
  local spec, event = h.spec, label .. value
  if #value > 8 then
    event = sub(event, 1, EVENT)
    add_header(h)
    call('HSET', h.key, event, sub(value, 9))
    if h.has_long == 0 then h.has_long, h.dirty = 1, true end
  end
  if h.size > 0 and spec.kind == DIGESTS then index_event(h, event, true) end
  if t > h.newest then
    h.blob, h.newest = h.blob .. event, t
  else
    insert_late(h, t, order, event)
  end
  -- An event from before the horizon trims only the excess of its like, so that a burst of them still see each other.
  local horizon = h.newest - spec.keep
  if t >= horizon then
    trim(h, horizon)
  elseif h.size > TOO_LATE_LIMIT and rank(h, horizon - 1, INF) > TOO_LATE_LIMIT then
    trim_first_leaf(h)
  end
  if #h.blob - h.base > (spec.head or HEAD_LIMIT) * EVENT then spill(h) end
  h.changed = true
end

-- Whether a head is its whole history, and an event at time `t` would just go on its end, with no trim or spill.
local function only_appends(spec, head, t)
  local size = #head
  if size == 0 then return true end
  return size % EVENT == 0 and size < (spec.head or HEAD_LIMIT) * EVENT
    and unpack_at('<i8', head, size - EVENT + 1) < t and unpack_at('<i8', head) >= t - spec.keep
end

local function remove(h, k)
  local event = event_at(h, k)
  add_header(h) -- It remembers the newest time, by which the history was trimmed.
  if h.size > 0 and h.spec.kind == DIGESTS then index_event(h, event, false) else forget_long(h, event) end
  if k > h.size then
    local cut = h.base + (k - h.size) * EVENT
    h.blob = sub(h.blob, 1, cut - EVENT) .. sub(h.blob, cut + 1)
  else
    edit_leaf(h, k, function(_, id, within)
      local leaf = fetch(h, id)
      return store(h, id, sub(leaf, 1, (within - 1) * EVENT) .. sub(leaf, within * EVENT + 1), 0)
    end)
    tree_changed(h)
    if k <= LEAF_LIMIT then note_first_leaf(h) end
  end
  h.changed, h.dirty = true, true
end

-- The rank in (i, j] of the event with this id.
local function find_among(h, i, j, id)
  for from = i, j - 1, 1000 do
    local events = slice(h, from, min(from + 1000, j))
    local at = string.find(events, id, 1, true)
    while at and at % EVENT ~= 17 do at = string.find(events, id, at + 1, true) end
    if at then return from + (at - 17) / EVENT + 1 end
  end
end

-- The rank of the event with this time and id. Without its `order`, all the events of that instant are searched.
local function find(h, t, order, id)
  return find_among(h, rank(h, t, order and order - 1 or -1), rank(h, t, order or INF), id)
end

-- The events with this id among the `reach` on each side of time `t`, and the ranks (i, j] that were searched.
local function find_around(h, t, id, reach)
  local middle, found = rank(h, t, INF), {}
  local i, j = max(0, middle - reach), min(count_all(h), middle + reach)
  local k = find_among(h, i, j, id)
  while k do
    found[#found + 1] = event_at(h, k)
    k = find_among(h, k, j, id)
  end
  return found, i, j
end

-- Renews the history's side keys and returns the new content of its field. The header notes when they expire, a minute
-- later than needed, so that a busy key seldom has to renew them.
local function close_history(h, now)
  if not h.root then return h.blob end
  if h.size > 0 or h.has_long == 1 then
    local needed = floor(now / 1000) + h.spec.ttl
    if h.expires < needed then h.expires, h.dirty = needed + 60000, true end
    if h.dirty or h.spec.kind ~= NUMBERS then -- Other kinds' keys may have been emptied and made anew.
      local expires = string.format('%.0f', h.expires)
      for _, key in ipairs({side_keys(h)}) do
        if call('PEXPIREAT', key, expires) == 0 and h.size == 0 then h.has_long, h.dirty = 0, true end
      end
    end
  end
  if not h.dirty then return h.blob end
  local header = pack(
    HEADER_FORMAT, h.newest, h.height, h.last_node, h.version, h.trim_at, h.has_long, h.joined, h.expires, h.follows
  )
  return header .. pack_summary(h.root) .. sub(h.blob, h.base + 1)
end

return {
  add_header = add_header,
  clear = clear,
  open_history = open_history,
  count_all = count_all,
  rank = rank,
  slice = slice,
  event_at = event_at,
  value_of = value_of,
  insert = insert,
  only_appends = only_appends,
  remove = remove,
  find_among = find_among,
  find = find,
  find_around = find_around,
  close_history = close_history,
}
