-- A managed list's feed, which workers follow to keep their copies of it. Each function takes the list's key.
-- The feed is a sorted set, scored by the stamp of each change. An entry that was put is there by its text, and one
-- that was deleted by a digest, so that a deleted text is nowhere. A change that a later one outdates leaves a blank,
-- since it is by finding its own stamp that a worker knows that the list has not gone back in time. No text starts
-- as a digest or a blank does.
-- The version is the six numbers of `Version` (list_feed.py).
local constants = require('constants')
local VERSION_SUFFIX, FEED_SUFFIX, LONGEST_MS = constants.VERSION_SUFFIX, constants.FEED_SUFFIX, constants.LONGEST_MS
local FEED_MS, FEED_ITEMS, DIGEST_CHARS = constants.FEED_MS, constants.FEED_ITEMS, constants.ENTRY_DIGEST_CHARS
local GIVEN_READING = constants.GIVEN_READING
local clock = require('clock').clock
local call, max = redis.call, math.max

local FORMAT, TRIMMED_AT_ONCE = '<dddddd', 500

local function whole(number)
  return string.format('%.0f', number)
end

local function tombstone(entry)
  return '\255' .. string.sub(redis.sha1hex(entry), 1, DIGEST_CHARS)
end

-- Gives the version, which begins now if there is none.
local function open_feed(list)
  local packed = call('GET', list .. VERSION_SUFFIX)
  if not packed then
    local now = clock()
    call('DEL', list .. FEED_SUFFIX)
    return {origin = now, head = now, floor = now, cut = 0, rebuilt = 0, restored = 0}
  end
  local origin, head, floor, cut, rebuilt, restored = struct.unpack(FORMAT, packed)
  return {origin = origin, head = head, floor = floor, cut = cut, rebuilt = rebuilt, restored = restored}
end

-- Adds a change of this entry to the feed, or with no entry only a blank.
local function add_change(list, version, entry, is_deleted)
  local feed = list .. FEED_SUFFIX
  version.head = max(clock(), version.head + 1)
  local member = '\254' .. whole(version.head)
  if entry then
    local deleted = tombstone(entry)
    for _, earlier in ipairs({entry, deleted}) do
      local stamp = call('ZSCORE', feed, earlier)
      if stamp then
        stamp = whole(tonumber(stamp))
        call('ZREM', feed, earlier)
        call('ZADD', feed, stamp, '\254' .. stamp)
      end
    end
    member = is_deleted and deleted or entry
  end
  call('ZADD', feed, whole(version.head), member)
  call('PEXPIRE', feed, LONGEST_MS)
end

-- Trims some of what is too old or too many, and saves the version.
local function close_feed(list, version)
  local feed = list .. FEED_SUFFIX
  local trimmed = call('ZRANGEBYSCORE', feed, '-inf', whole(clock() - FEED_MS * 1000), 'LIMIT', 0, TRIMMED_AT_ONCE)
  -- Kvrocks is slow to step over what was deleted, so a full feed is trimmed seldom, and by many.
  if call('ZCARD', feed) > FEED_ITEMS then trimmed = call('ZRANGE', feed, 0, TRIMMED_AT_ONCE - 1) end
  if #trimmed > 0 then
    version.floor = tonumber(call('ZSCORE', feed, trimmed[#trimmed]))
    call('ZREM', feed, unpack(trimmed))
  end
  local v = version
  local packed = struct.pack(FORMAT, v.origin, v.head, v.floor, v.cut, v.rebuilt, v.restored)
  call('SET', list .. VERSION_SUFFIX, packed, 'PX', LONGEST_MS)
end

-- The stamp of the list's last change, or 0 if it has no feed.
local function head(list)
  local packed = call('GET', list .. VERSION_SUFFIX)
  return packed and (select(2, struct.unpack('<dd', packed))) or 0
end

-- The stamp of the entry's last change, or 0 if the feed has none.
local function changed_at(list, entry)
  local stamps = call('ZMSCORE', list .. FEED_SUFFIX, entry, tombstone(entry))
  return tonumber(stamps[1] or stamps[2] or 0)
end

-- No list changes during a call that scores, so each version is read once for it. A call is known by its arguments.
local versions, versions_of_call

local function version_of(list)
  if versions_of_call ~= ARGV then versions, versions_of_call = {}, ARGV end
  local version = versions[list]
  if not version then
    local packed = call('GET', list .. VERSION_SUFFIX)
    version = {packed = packed or '', has_removals = false}
    if packed then
      local _, _, floor, cut = struct.unpack('<dddd', packed)
      version.has_removals = cut > floor
    end
    versions[list] = version
  end
  return version
end

-- What scoring reads: {the entry or '', when it last changed if it may have been removed lately or else 0, the version
-- or ''}. From those a worker tells an entry that was removed from one that Redis has lost.
-- On a cluster the worker has found that already (windows/listed.py), and gives it in place of the entry.
local function look_up(list, entry)
  if string.byte(entry) == GIVEN_READING then return cmsgpack.unpack(string.sub(entry, 2)) end
  local value, version = call('HGET', list, entry), version_of(list)
  return {value or '', not value and version.has_removals and changed_at(list, entry) or 0, version.packed}
end

return {
  whole = whole,
  open_feed = open_feed,
  add_change = add_change,
  close_feed = close_feed,
  head = head,
  changed_at = changed_at,
  look_up = look_up,
}
