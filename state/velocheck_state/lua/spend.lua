-- Empties the markers of records that are now final, so that a visit which comes late changes nothing.
-- Takes a TTL, then items (lib/each.lua) that are only a marker's key, twice. Gives 1 for each.
local each = require('each').each

local function spend(marker)
  return redis.pcall('SET', marker, '', 'PX', ARGV[1])
end

return each(1, 2, function() return 1 end, spend)
