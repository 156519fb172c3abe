-- How an entity's key holds the heads of its histories. A head has an `id`, a `header` that may be '', and a `run`.
-- `read_heads` takes the key, and gives the heads both in a list and by id. The other functions take that table.
--
-- Format 2 is a string: when it expires, then entries, then zeros. An entry is a whole head, which replaces any earlier
-- one with its id, or one more row for the run of the n-th head. A change is written over the zeros if it fits, and
-- otherwise the string is written anew. APPEND would be simpler, but Redis then allocates twice the length.
-- Format 1 is a hash of each id's header and run. It becomes a string at its first write under a `compact` plan.
local constants = require('constants')
local EVENT, HEADER = constants.EVENT, constants.HEADER
local HYPERLOGLOG, COUNT_MIN, BLOOM = constants.HYPERLOGLOG, constants.COUNT_MIN, constants.BLOOM
local live_at_least = require('dialect').live_at_least
local call, pack, unpack_at, sub, byte = redis.call, struct.pack, struct.unpack, string.sub, string.byte
local format, floor, min, concat = string.format, math.floor, math.min, table.concat

local HEAD, HEAD_FORMAT, ROW, ROW_FORMAT = 1, '<Bc13Bc0I2c0', 2, '<BI2Bc0'
local IS_SKETCH = {[HYPERLOGLOG] = true, [COUNT_MIN] = true, [BLOOM] = true}
-- Up to this size, writing a string anew costs less than a change to it and the room for one.
local SMALL, MOST_ROOM = 320, 2048

local function read_hash(heads, key)
  local fields = call('HGETALL', key)
  for at = 1, #fields, 2 do
    local id, blob = fields[at], fields[at + 1]
    local cut = IS_SKETCH[sub(id, 1, 1)] and #blob or #blob % EVENT == 0 and 0 or HEADER
    heads[id] = {id = id, header = sub(blob, 1, cut), run = sub(blob, cut + 1)}
    heads[#heads + 1] = heads[id]
  end
  heads.expires = call('PEXPIRETIME', key)
end

local function read_string(heads, stored)
  local expires, at = unpack_at('<I6', stored)
  local kind, grown = byte(stored, at), nil
  while kind == HEAD or kind == ROW do
    if kind == HEAD then
      local _, id, header, run
      _, id, header, run, at = unpack_at(HEAD_FORMAT, stored, at)
      local head = heads[id]
      if head then
        head.header, head.run, head.rows = header, run, nil
      else
        head = {id = id, header = header, run = run}
        heads[id], heads[#heads + 1] = head, head
      end
    else
      local _, n, row
      _, n, row, at = unpack_at(ROW_FORMAT, stored, at)
      heads[n].rows, grown = (heads[n].rows or '') .. row, true
    end
    kind = byte(stored, at)
  end
  for n = 1, grown and #heads or 0 do
    if heads[n].rows then heads[n].run = heads[n].run .. heads[n].rows end
  end
  heads.expires, heads.used, heads.room, heads.compact = expires, at - 1, #stored - at + 1, true
end

local function read_heads(key, compact)
  local heads, stored = {compact = compact, expires = 0, used = 0, room = 0}, redis.pcall('GET', key)
  if type(stored) == 'table' then read_hash(heads, key) elseif stored then read_string(heads, stored) end
  return heads
end

-- The head with this id, or a new one, which is stored only if it is put.
local function head_of(heads, id)
  return heads[id] or {id = id, header = '', run = ''}
end

local function entry_for(head)
  return pack(HEAD_FORMAT, HEAD, head.id, #head.header, head.header, #head.run, head.run)
end

-- Changes a head. `row` is given if the change is only that row on the end of its run.
local function put_head(heads, head, header, run, row)
  if not heads[head.id] then heads[head.id], heads[#heads + 1] = head, head end
  head.header, head.run, head.changed = header, run, row or true
end

-- The changes as entries, or nothing if they do not fit.
local function changes_of(heads)
  local changes = ''
  for n = 1, #heads do
    local row = heads[n].changed
    if row then changes = changes .. (row == true and entry_for(heads[n]) or pack(ROW_FORMAT, ROW, n, #row, row)) end
    if #changes > heads.room then return nil end
  end
  return changes
end

-- Redis's allocator has four sizes in each doubling, and a string's own overhead is at most 6 bytes.
local function room_after(size)
  local step = 2 ^ (floor(math.log(size) / math.log(2)) - 2)
  return min(math.ceil((size * 1.125 + 6) / step) * step - 6 - size, MOST_ROOM)
end

local function write_string(key, heads, expires)
  local entries = {}
  for n = 1, #heads do entries[n] = entry_for(heads[n]) end
  local body = concat(entries)
  if #body > SMALL then body = body .. string.rep('\0', room_after(#body + 6)) end
  call('SET', key, pack('<I6', expires) .. body, 'PXAT', format('%.0f', expires))
end

-- Saves the heads that were put, for at least `ttl` from `now_ms`. The time left is never shortened, since other rule
-- sets and event types write here too. A large string lasts a little longer, so that a change seldom has to renew it.
local function save_heads(key, heads, ttl, now_ms)
  local needed = now_ms + ttl
  if not heads.compact then
    local fields = {}
    for _, head in ipairs(heads) do
      if head.changed then fields[#fields + 1], fields[#fields + 2] = head.id, head.header .. head.run end
    end
    return live_at_least(key, format('%.0f', ttl), call('HSET', key, unpack(fields)) == #fields / 2)
  end
  local changes = heads.room > 0 and needed <= heads.expires and changes_of(heads)
  if changes then return call('SETRANGE', key, format('%d', heads.used), changes) end
  if heads.used > SMALL then needed = needed + floor(ttl / 64) end
  write_string(key, heads, needed > heads.expires and needed or heads.expires)
end

-- Deletes the heads with these ids from the key.
local function delete_heads(key, ids)
  local heads, kept, gone = read_heads(key), {}, {}
  for _, id in ipairs(ids) do gone[id] = true end
  for _, head in ipairs(heads) do
    if not gone[head.id] then kept[#kept + 1] = head end
  end
  if #kept == #heads then return end
  if #kept == 0 then return call('DEL', key) end
  if heads.compact then return write_string(key, kept, heads.expires) end
  call('HDEL', key, unpack(ids))
end

return {
  read_heads = read_heads,
  head_of = head_of,
  put_head = put_head,
  save_heads = save_heads,
  delete_heads = delete_heads,
}
