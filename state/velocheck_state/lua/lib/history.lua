-- One history of one key. Its newest events are the run of a head (heads.lua); on overflow the oldest of them become a
-- leaf of the tree. A head has a header only when there is more to say than its events.
-- It holds numbers, digests for `distinct`, or values, of which long ones are fields of the tree's hash.
-- `open_history` takes a head and gives `h`, which the other functions take. `close_history` gives what to put back.
local constants = require('constants')
local EVENT, HEADER, LONG = constants.EVENT, constants.HEADER, constants.LONG
local NUMBERS, DIGESTS = constants.NUMBERS, constants.DIGESTS
local index_of = require('events').index_of
local runs = require('runs')
local size_of, time_at, upto, events_of = runs.size_of, runs.time_at, runs.upto, runs.events_of
local values_of, pack_run, set_run, add_event = runs.values_of, runs.pack_run, runs.set_run, runs.add_event
local start_run = runs.start_run
local summaries = require('summary')
local COUNT, LAST, empty_summary = summaries.COUNT, summaries.LAST, summaries.empty_summary
local pack_summary, summarise = summaries.pack_summary, summaries.summarise
local tree = require('tree')
local LEAF_LIMIT, fetch, tree_rank, leaf_of = tree.LEAF_LIMIT, tree.fetch, tree.tree_rank, tree.leaf_of
local store, edit_leaf, append_leaf = tree.store, tree.edit_leaf, tree.append_leaf
local tree_changed = require('edges').tree_changed
local distinct = require('distinct')
local index_event, build_index, trim_index = distinct.index_event, distinct.build_index, distinct.trim_index
local call, pack, unpack_at, sub, floor, min = redis.call, struct.pack, struct.unpack, string.sub, math.floor, math.min
local max, concat, INF = math.max, table.concat, math.huge

local HEAD_LIMIT, SPILL = 63, 47
local EVENT_FORMAT, HEADER_FORMAT = '<i8i8c8c8', '<dddddi6i6i6d'
local HEADER_AND_ROOT = HEADER_FORMAT .. summaries.SUMMARY_FORMAT
-- How many events from before the horizon a history keeps for the sake of others as late.
local TOO_LATE_LIMIT = 256

local function side_keys(h)
  if h.spec.kind == DIGESTS then return h.key, h.key .. ':o', h.key .. ':s', h.key .. ':e', h.key .. ':p' end
  return h.key
end

local function add_header(h)
  if h.root then return end
  h.key, h.root, h.dirty, h.indexed = h.entity.key .. ':' .. h.spec.id, empty_summary(), true, -INF
  h.height, h.last_node, h.version, h.trim_at, h.has_long, h.joined, h.expires, h.follows = 0, 0, 0, 0, 0, 0, 0, 0
  call('UNLINK', side_keys(h)) -- They may have outlived an earlier header.
end

local function drop_tree(h)
  call('UNLINK', side_keys(h))
  h.root, h.size, h.height, h.has_long, h.dirty, h.indexed = empty_summary(), 0, 0, 0, true, -INF
  h.nodes, h.cursors, h.edges, h.whole, h.leaf = nil, nil, nil, nil, nil
end

local function clear(h)
  if h.size > 0 or h.has_long == 1 then drop_tree(h) end
  set_run(h, '')
  h.newest, h.joined, h.dirty = -INF, 0, true
end

-- Sets the fields that a header has. `h.root` must be a table already.
local function read_header(h, header)
  local s = h.root
  h.newest, h.height, h.last_node, h.version, h.trim_at, h.has_long, h.joined, h.expires, h.follows,
    s[1], s[2], s[3], s[4], s[5], s[6], s[7], s[8], s[9], s[10], s[11], s[12], s[13], s[14], s[15], s[16] =
    unpack_at(HEADER_AND_ROOT, header)
end

-- Lua grows a table by rebuilding it, so `h` is made with room for the fields that it will get.
local function open_with_header(entity, spec, slot, header)
  local h = {
    entity = entity, spec = spec, slot = slot, header = header, size = 0,
    newest = 0, changed = false, run = '', in_head = 0, key = entity.key .. ':' .. spec.id, root = empty_summary(),
    height = 0, last_node = 0, version = 0, trim_at = 0, has_long = 0, joined = 0,
    expires = 0, follows = 0, indexed = #header > HEADER and unpack_at('<d', header, HEADER + 1) or -INF,
  }
  read_header(h, header)
  h.size = h.root[COUNT]
  return h
end

local function open_history(entity, spec, slot, header, run)
  local h = header ~= '' and open_with_header(entity, spec, slot, header) or {
    entity = entity, spec = spec, slot = slot, header = header, size = 0,
    newest = -INF, changed = false, run = '', in_head = 0,
  }
  if run ~= '' then
    set_run(h, run)
    if h.last > h.newest then h.newest = h.last end
  end
  if h.size > 0 and spec.cursors then h.cursors = call('HGET', h.key, spec.cursors) end
  -- The entity's other histories may have kept this head alive past its own time.
  if (h.size > 0 or h.has_long == 1) and not h.cursors and call('EXISTS', h.key) == 0 then clear(h) end
  return h
end

local function count_all(h)
  return h.size + h.in_head
end

-- How many events are at or before (t, order).
local function rank(h, t, order)
  if t > h.newest or (t == h.newest and order == INF) then return count_all(h) end
  local in_head = upto(h.run, t, order)
  if in_head > 0 or h.size == 0 or t > h.root[LAST] then return h.size + in_head end
  return tree_rank(h, t, order)
end

-- What `read`, a function of runs.lua, gives for ranks (i, j].
local function read_ranks(read, h, i, j)
  local size = h.size
  if i >= size then return read(h.run, i - size, j - size) end
  local parts = {}
  while i < min(j, size) do
    local leaf, before = leaf_of(h, i + 1)
    parts[#parts + 1] = read(leaf, i - before, j - before)
    i = before + size_of(leaf)
  end
  if j > size then parts[#parts + 1] = read(h.run, 0, j - size) end
  return concat(parts)
end

-- The whole events of ranks (i, j].
local function slice(h, i, j)
  return read_ranks(events_of, h, i, j)
end

local function values_in(h, i, j)
  return read_ranks(values_of, h, i, j)
end

local function event_at(h, k)
  return read_ranks(events_of, h, k - 1, k)
end

-- An event's value as it was given: 8 bytes, and the text after them if it is long.
local function value_of(h, event)
  local value = sub(event, 25)
  if h.has_long == 1 and string.byte(value) == LONG then return value .. call('HGET', h.key, event) end
  return value
end

local function long_events(h, run, count)
  local found, events = {}, h.has_long == 1 and events_of(run, 0, count) or ''
  for at = 1, #events, EVENT do
    if string.byte(events, at + 24) == LONG then found[#found + 1] = sub(events, at, at + EVENT - 1) end
  end
  return found
end

-- Forgets the long values of a run's first `count` events.
local function forget_long(h, run, count)
  local fields = long_events(h, run, count)
  if #fields > 0 then call('HDEL', h.key, unpack(fields)) end
end

-- Drops the whole tree in one step, whatever its size, and keeps the head.
local function drop_all_but_head(h)
  local fields = long_events(h, h.run, INF)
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
  h.trim_at = time_at(leaf, size_of(leaf))
end

local function trim_first_leaf(h)
  edit_leaf(h, 1, function(_, id)
    local leaf = fetch(h, id)
    if h.spec.kind == DIGESTS then trim_index(h, events_of(leaf)) else forget_long(h, leaf, INF) end
    return store(h, id, '')
  end)
  h.whole = nil
  note_first_leaf(h)
end

local function set_head(h, events, growth)
  set_run(h, pack_run(events, growth))
end

-- A run's whole events, with the events (i, j] replaced by others.
local function spliced(run, i, j, others)
  local events = events_of(run)
  return sub(events, 1, i * EVENT) .. others .. sub(events, j * EVENT + 1)
end

-- Forgets events before `horizon`: at most one leaf a visit, unless the whole tree has expired. Trimming a head means
-- writing it anew, so that waits until an eighth of it can go.
local function trim(h, horizon)
  if h.size > 0 then
    if h.root[LAST] < horizon then
      drop_all_but_head(h)
    elseif h.trim_at < horizon and h.entity.trims >= 1 then
      h.entity.trims = h.entity.trims - 1
      trim_first_leaf(h)
    end
  end
  if h.size == 0 and h.first < horizon and time_at(h.run, floor(h.in_head / 8) + 1) < horizon then
    local count = upto(h.run, horizon - 1, INF)
    forget_long(h, h.run, count)
    set_head(h, events_of(h.run, count, INF))
    h.dirty = true
  end
end

local function spill(h)
  add_header(h)
  local first, events, cut = h.size == 0, events_of(h.run), SPILL * EVENT
  if first and h.spec.kind == DIGESTS then build_index(h, events) end
  tree_changed(h, append_leaf(h, sub(events, 1, cut)))
  set_head(h, sub(events, cut + 1), 8)
  h.untidy = h.spec.kind == DIGESTS
  if first then note_first_leaf(h) end
end

local function insert_in_tree(h, k, event)
  edit_leaf(h, k, function(_, id, within) return store(h, id, spliced(fetch(h, id), within, within, event), 0) end)
  tree_changed(h, pack_summary(summarise(event)))
  h.untidy = h.spec.kind == DIGESTS
  if k <= LEAF_LIMIT then note_first_leaf(h) end
end

-- `h.row` is the event's row, for as long as that is the only change to the stored head. Nothing is trimmed from a
-- history that `keeps_all` (blocks.lua).
local function insert(h, t, order, id, value)
  local spec, in_head = h.spec, h.in_head
  local id_low, id_high = unpack_at('<I4I4', id)
  local low, high = unpack_at('<I4i4', value)
  if not h.root and #value == 8 and (in_head == 0 or h.last < t - spec.keep) then
    h.newest, h.changed = t, true
    return start_run(h, t, order, id_low, id_high, low, high)
  end
  if #value > 8 then
    add_header(h)
    call('HSET', h.key, pack(EVENT_FORMAT, t, order, id, value), sub(value, 9))
    if h.has_long == 0 then h.has_long, h.dirty = 1, true end
  end
  if h.size > 0 and spec.kind == DIGESTS then index_event(h, pack(EVENT_FORMAT, t, order, id, value), true) end
  local k = t > h.newest and in_head or rank(h, t, order) - h.size
  if k < 0 then
    insert_in_tree(h, k + h.size, pack(EVENT_FORMAT, t, order, id, value))
  else
    local row = add_event(h, k, t, order, id_low, id_high, low, high)
    h.row = k == in_head and not h.changed and not h.dirty and row
  end
  if t > h.newest then h.newest = t end
  -- An event from before the horizon trims only the excess of its like, so that a burst of them still see each other.
  local horizon = h.keeps_all and -INF or h.newest - spec.keep
  if t >= horizon then
    trim(h, horizon)
  elseif h.size > TOO_LATE_LIMIT and rank(h, horizon - 1, INF) > TOO_LATE_LIMIT then
    trim_first_leaf(h)
  end
  if h.in_head > HEAD_LIMIT then spill(h) end
  h.changed = true
end

-- Takes a list of whole events with short values, in order, and all later than any that the history has had. The head
-- is packed once for them all.
local function append(h, events)
  local done = 0
  while done < #events do
    local last = min(#events, done + HEAD_LIMIT + 1 - h.in_head)
    for k = done + 1, h.size > 0 and h.spec.kind == DIGESTS and last or done do
      index_event(h, events[k], true)
      h.newest = unpack_at('<i8', events[k])
    end
    local all = events_of(h.run) .. concat(events, '', done + 1, last)
    set_run(h, #all > HEAD_LIMIT * EVENT and all or pack_run(all))
    h.newest, h.changed, h.entity.trims, done = h.last, true, 2, last
    if h.in_head > HEAD_LIMIT then spill(h) end
    if not h.keeps_all then trim(h, h.newest - h.spec.keep) end
  end
end

local function remove(h, k)
  local event = event_at(h, k)
  add_header(h) -- It remembers the newest time, by which the history was trimmed.
  if h.size > 0 and h.spec.kind == DIGESTS then index_event(h, event, false) else forget_long(h, event, 1) end
  if k > h.size then
    set_head(h, spliced(h.run, k - h.size - 1, k - h.size, ''))
  else
    edit_leaf(h, k, function(_, id, within)
      return store(h, id, spliced(fetch(h, id), within - 1, within, ''), 0)
    end)
    tree_changed(h)
    if k <= LEAF_LIMIT then note_first_leaf(h) end
  end
  h.changed, h.dirty = true, true
end

-- The rank in (i, j] of the event with this id.
local function find_among(h, i, j, id)
  for from = i, j - 1, 1000 do
    local k = index_of(slice(h, from, min(from + 1000, j)), id)
    if k then return from + k end
  end
end

-- The rank of the event with this time and id. Without its `order`, all the events of that instant are searched.
local function find(h, t, order, id)
  return find_among(h, rank(h, t, order and order - 1 or -1), rank(h, t, order or INF), id)
end

-- The events with this id among the ranks (i, j].
local function find_all(h, i, j, id)
  local found = {}
  local k = find_among(h, i, j, id)
  while k do
    found[#found + 1] = event_at(h, k)
    k = find_among(h, k, j, id)
  end
  return found
end

-- Renews the history's side keys, and gives its header, its run, and the row that was added if that is all. The header
-- notes when the side keys expire, somewhat later than needed, so that a busy key seldom has to renew them.
local function close_history(h, now_ms)
  if h.size > 0 or h.has_long == 1 then
    local needed = now_ms + h.spec.ttl
    if h.expires < needed then h.expires, h.dirty = needed + max(60000, floor(h.spec.ttl / 64)), true end
    if h.dirty or h.spec.kind ~= NUMBERS then -- Other kinds' keys may have been emptied and made anew.
      local expires = string.format('%.0f', h.expires)
      for _, key in ipairs({side_keys(h)}) do
        if call('PEXPIREAT', key, expires) == 0 and h.size == 0 then h.has_long, h.dirty = 0, true end
      end
    end
  end
  if not (h.root and h.dirty) then return h.header, h.run, h.row end
  local header = pack(
    HEADER_FORMAT, h.newest, h.height, h.last_node, h.version, h.trim_at, h.has_long, h.joined, h.expires, h.follows
  )
  return header .. pack_summary(h.root) .. (h.indexed > -INF and pack('<d', h.indexed) or ''), h.run
end

return {
  HEAD_LIMIT = HEAD_LIMIT,
  add_header = add_header,
  clear = clear,
  read_header = read_header,
  open_history = open_history,
  count_all = count_all,
  rank = rank,
  slice = slice,
  values_in = values_in,
  event_at = event_at,
  value_of = value_of,
  trim = trim,
  insert = insert,
  append = append,
  remove = remove,
  find_among = find_among,
  find = find,
  find_all = find_all,
  close_history = close_history,
}
