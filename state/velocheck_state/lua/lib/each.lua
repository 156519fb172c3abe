-- Lets one call on a cluster do the work of many slots, if its primary holds them. An item is `width` arguments, of
-- which the first two are its keys. `each` takes the number of arguments before the items, that width, and a function
-- of the index before an item's third argument and of its two keys. It gives each item's result or error.
-- A primary refuses a command whose keys are elsewhere, or are split by a migration. Such an item gets TRYAGAIN and is
-- left untouched, and the link sends it again by itself with its keys declared.
local function each(before, width, work)
  local replies = {}
  for base = before, #ARGV - 1, width do
    local ok, reply = false, 'TRYAGAIN Its slot is not here, or is moving'
    if #KEYS > 0 or type(redis.pcall('EXISTS', ARGV[base + 1], ARGV[base + 2])) == 'number' then
      ok, reply = pcall(work, base + 2, ARGV[base + 1], ARGV[base + 2])
    end
    if not ok then reply = {err = type(reply) == 'table' and reply.err or tostring(reply)} end
    replies[#replies + 1] = reply
  end
  return replies
end

return {each = each}
