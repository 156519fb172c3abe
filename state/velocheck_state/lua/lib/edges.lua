-- Takes an open history and a time, and gives the summary of the tree's later events, for windows that need more than
-- a count and a sum. A window's left edge moves through one leaf for many events, so that leaf and the summary of
-- everything to its right are cached in the tree's hash.
-- A cache is `version, from, to, times, values, summary`. It serves any edge from `from` up to `to` while the tree has
-- that version, so a changed window needs no migration.
local SUMMARY = require('constants').SUMMARY
local events = require('events')
local column, time_of = events.column, events.time_of
local events_of = require('runs').events_of
local summaries = require('summary')
local COUNT, FIRST, LAST, read_summary = summaries.COUNT, summaries.FIRST, summaries.LAST, summaries.read_summary
local pack_summary, merge = summaries.pack_summary, summaries.merge
local split_at = require('tree').split_at
local carry_cursors = require('totals').carry_cursors
local call, pack, unpack_at, sub = redis.call, struct.pack, struct.unpack, string.sub

local EDGE_HEADER = 24

local function cached_edges(h)
  if not h.edges then
    local names = h.spec.edges
    local found = call('HMGET', h.key, unpack(names))
    for i = 1, #names do found[names[i]] = found[i] end
    h.edges = found
  end
  return h.edges
end

local function build_edge(h, t)
  local run, right = split_at(h, t)
  local leaf = events_of(run)
  local to = right[COUNT] > 0 and right[FIRST] or h.root[LAST]
  return pack('<ddd', h.version, time_of(leaf), to) .. column(leaf, 1) .. column(leaf, 25) .. pack_summary(right)
end

-- The tree's events after time `t` as a piece, through the cache called `name`.
local function after_edge(h, t, name)
  local root = h.root
  if t >= root[LAST] then return '' end
  if t < root[FIRST] then
    if not h.whole then h.whole = pack_summary(root) end
    return h.whole
  end
  local edges = cached_edges(h)
  local edge, version, from, to = edges[name], nil, nil, nil
  if edge then version, from, to = unpack_at('<ddd', edge) end
  if version ~= h.version or t < from or t >= to then
    edge = build_edge(h, t)
    edges[name] = edge
    call('HSET', h.key, name, edge)
  end
  local size = (#edge - EDGE_HEADER - SUMMARY) / 16
  local low, high = 0, size
  while low < high do
    local middle = low + high
    middle = (middle - middle % 2) / 2
    if unpack_at('<i8', edge, EDGE_HEADER + middle * 8 + 1) <= t then low = middle + 1 else high = middle end
  end
  return sub(edge, EDGE_HEADER + (size + low) * 8 + 1)
end

-- Marks the tree as changed. Given the summary of events `added`, cursors and the caches read are carried over.
local function tree_changed(h, added)
  local old, edges, kept = h.version, h.edges, {}
  h.version, h.whole = old + 1, nil
  if not (added and (edges or h.spec.cursors)) then return end
  local span = read_summary(added, 1)
  if h.spec.cursors then carry_cursors(h, old, span) end
  if not edges then return end
  for _, name in ipairs(h.spec.edges) do
    local edge = edges[name]
    if edge then
      local version, from, to = unpack_at('<ddd', edge)
      if version == old and (span[FIRST] >= to or span[LAST] <= from) then
        local right = read_summary(edge, #edge - SUMMARY + 1)
        if span[FIRST] >= to then merge(right, added, 1, 1) end
        local leaf = sub(edge, EDGE_HEADER + 1, -SUMMARY - 1)
        edges[name] = pack('<ddd', h.version, from, to) .. leaf .. pack_summary(right)
        kept[#kept + 1], kept[#kept + 2] = name, edges[name]
      end
    end
  end
  if #kept > 0 then call('HSET', h.key, unpack(kept)) end
end

return {after_edge = after_edge, tree_changed = tree_changed}
