-- Finds the part (parts.py) that lies on this primary of a cluster.
local NO_PART = require('constants').NO_PART

local last = {}

-- The second key never exists, so a part whose slot is moving is refused too.
local function is_here(part)
  return type(redis.pcall('EXISTS', part.pending, part.pending .. ':')) == 'number'
end

-- Takes how the namespace's keys start, and the hash tags of its parts, joined. Gives the part's keys, or nil.
-- In a function (scripts.py) the last that was found outlives the call, and is tried first.
local function part_here(prefix, tags)
  if last.prefix == prefix and last.tags == tags and is_here(last) then return last end
  for tag in string.gmatch(tags, '%b{}') do
    local part = {prefix = prefix, tags = tags, pending = prefix .. 'pending:' .. tag}
    if is_here(part) then
      part.journal = prefix .. 'journal:' .. tag
      part.log = prefix .. 'log:' .. tag
      part.reviews = prefix .. 'reviews:' .. tag
      last = part
      return part
    end
  end
end

-- Fails an item of lib/each.lua, which is sent again once this primary has a part.
local function refuse()
  error(NO_PART .. ' This primary of the Redis Cluster has no part of the journal yet', 0)
end

return {part_here = part_here, refuse = refuse}
