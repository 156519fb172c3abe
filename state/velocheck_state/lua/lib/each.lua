-- Lets one call on a cluster do the work of many slots, if its primary holds them. An item is `width` arguments, of
-- which the first two are its keys. `each` takes the number of arguments before the items, that width, and a function
-- of the index before an item's third argument, its first key, what `probe` gave, and its other key.
-- It gives each item's result or error.
-- A primary refuses a command whose keys are elsewhere, or are split by a migration. Such an item gets TRYAGAIN and is
-- left untouched, and the link sends it again by itself with its keys declared. So an item's first command is its
-- `probe`, which takes both keys and uses `pcall`. Unless another is given, it counts those that exist.
local function count_keys(key, other)
  return redis.pcall('EXISTS', key, other)
end

local function each(before, width, work, probe)
  local replies = {}
  probe = probe or count_keys
  for base = before, #ARGV - 1, width do
    local found = probe(ARGV[base + 1], ARGV[base + 2])
    local ok, reply = false, #KEYS > 0 and found or 'TRYAGAIN Its slot is not here, or is moving'
    if type(found) ~= 'table' or not found.err then
      ok, reply = pcall(work, base + 2, ARGV[base + 1], found, ARGV[base + 2])
    end
    if not ok then reply = {err = type(reply) == 'table' and reply.err or tostring(reply)} end
    replies[#replies + 1] = reply
  end
  return replies
end

return {each = each}
