-- How an entity's key holds the heads of its histories. A head is a tag, a header that may be '', and a run.
-- A tag is the history's id with its hexadecimal digits as bytes.
-- `read_heads` takes the key and a table `e`, and gives that table the heads. The other functions take `e`.
-- `e.heads` lists each head's three parts in turn, and a head is known by the index of its tag there.
--
-- The key is a string: when it expires, how many heads it has, those heads, later changes to them, and zeros. A change
-- is one more row for a run, or a new header and run. It is written over the zeros if it fits, and otherwise the string
-- is written anew. APPEND would be simpler, but Redis then allocates twice the length.
local read_hash = require('format_1').read_hash
local repeated = require('runs').repeated
local call, pcall_redis, pack, unpack_at = redis.call, redis.pcall, struct.pack, struct.unpack
local sub, byte, format = string.sub, string.byte, string.format

local START, START_FORMAT, HEAD_START, HEAD_FORMAT = 8, '<I6I2', 10, 'c7Bc0I2c0'
local HEADS, STRINGS = repeated(HEAD_FORMAT), repeated(HEAD_FORMAT, START_FORMAT, 'c0')
local ROW, ROW_FORMAT, WHOLE, WHOLE_FORMAT = 1, '<BI2Bc0', 2, '<BI2Bc0I2c0'
local ROW_READ = '<I2Bc0'
-- Up to this size, writing a string anew costs less than a change to it and the room for one.
local SMALL, MOST_ROOM = 448, 1024
local ZEROS = string.rep(string.rep('\0', 32), MOST_ROOM / 32)

local function tag_of(id)
  return sub(id, 1, 1) .. pack('>I3I3', tonumber(sub(id, 2, 7), 16), tonumber(sub(id, 8), 16))
end

local function id_of(tag)
  return format('%s%06x%06x', unpack_at('>c1I3I3', tag))
end

-- Each head's rows are gathered first, so that its run is copied only once for them all.
local function apply_changes(heads, stored, at)
  local kind, rows = byte(stored, at), {}
  while kind == ROW or kind == WHOLE do
    if kind == ROW then
      local n, row, after = unpack_at(ROW_READ, stored, at + 1)
      rows[n], at = rows[n] and rows[n] .. row or row, after
    else
      local _, n, header, run, after = unpack_at(WHOLE_FORMAT, stored, at)
      heads[n + 1], heads[n + 2], rows[n], at = header, run, nil, after
    end
    kind = byte(stored, at)
  end
  for n, gathered in pairs(rows) do heads[n + 2] = heads[n + 2] .. gathered end
  return at
end

local function read_string(e, stored)
  local expires, count = unpack_at(START_FORMAT, stored)
  local heads = {unpack_at(HEADS[count], stored, START + 1)}
  local at = heads[3 * count + 1]
  heads[3 * count + 1] = nil
  if at <= #stored then at = apply_changes(heads, stored, at) end
  e.heads = heads
  e.expires = expires
  e.used = at - 1
  e.room = #stored - at + 1
end

local function read_heads(e, key)
  local stored = pcall_redis('GET', key)
  if not stored then
    e.heads = {nil, nil, nil, nil, nil, nil}
  elseif type(stored) == 'table' then
    read_hash(e, key, tag_of)
  else
    read_string(e, stored)
  end
end

-- The index, the header and the run of a history's head. One that is not there has no index.
local function find_head(e, spec)
  spec.tag = spec.tag or tag_of(spec.id)
  local heads, tag = e.heads, spec.tag
  for n = 1, #heads, 3 do
    if heads[n] == tag then return n, heads[n + 1], heads[n + 2] end
  end
  return nil, '', ''
end

-- Changes a head, or adds one. `row` is given if the change is only that row on the end of its run.
local function put_head(e, n, spec, header, run, row)
  local heads = e.heads
  if not n then n, e.room = #heads + 1, nil end
  heads[n], heads[n + 1], heads[n + 2] = spec.tag, header, run
  if e.room and e.room > (row and #row or #header + #run) then
    local change = row and pack(ROW_FORMAT, ROW, n, #row, row)
      or pack(WHOLE_FORMAT, WHOLE, n, #header, header, #run, run)
    e.changes, e.room = e.changes and e.changes .. change or change, e.room - #change
  else
    e.changes, e.room = '', nil
  end
end

-- Redis's allocator has four sizes in each doubling, and a string's own overhead is at most 6 bytes.
local function room_after(size)
  local step = 64
  while 8 * step < size do step = 2 * step end
  return math.ceil((size * 1.0625 + 6) / step) * step - 6 - size
end

-- `fields` is filled anew for each string, which one call then packs.
local fields = {}

local function write_string(key, heads, expires)
  local last, size, parts = 0, START, #heads
  for n = 1, parts, 3 do
    local header, run = heads[n + 1], heads[n + 2]
    fields[last + 1], fields[last + 2], fields[last + 3], fields[last + 4], fields[last + 5] =
      heads[n], #header, header, #run, run
    last, size = last + 5, size + HEAD_START + #header + #run
  end
  fields[last + 1] = size > SMALL and sub(ZEROS, 1, room_after(size)) or ''
  local stored = pack(STRINGS[parts / 3], expires, parts / 3, unpack(fields, 1, last + 1))
  call('SET', key, stored, 'PXAT', format('%d', expires))
end

-- Saves the heads that were put, for at least `ttl` from `now_ms`. The time left is never shortened, since other rule
-- sets and event types write here too. A large string lasts a little longer, so that a change seldom has to renew it.
local function save_heads(e, key, ttl, now_ms)
  local needed, expires = now_ms + ttl, e.expires or 0
  if e.room and e.room >= 0 and needed <= expires then return call('SETRANGE', key, format('%d', e.used), e.changes) end
  if e.used and e.used > SMALL then needed = needed + math.floor(ttl / 64) end
  write_string(key, e.heads, needed > expires and needed or expires)
end

-- Takes a key, and deletes the heads that have these ids.
local function delete_heads(key, ids)
  local e, kept, gone = {}, {}, {}
  read_heads(e, key)
  for _, id in ipairs(ids) do gone[tag_of(id)] = true end
  for n = 1, #e.heads, 3 do
    if not gone[e.heads[n]] then kept[#kept + 1], kept[#kept + 2], kept[#kept + 3] = unpack(e.heads, n, n + 2) end
  end
  if #kept == #e.heads then return end
  if #kept == 0 then return call('DEL', key) end
  write_string(key, kept, e.expires)
end

return {
  id_of = id_of,
  read_heads = read_heads,
  find_head = find_head,
  put_head = put_head,
  write_string = write_string,
  save_heads = save_heads,
  delete_heads = delete_heads,
}
