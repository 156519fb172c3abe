-- Empties the markers of records that are now final, so that a visit which comes late changes nothing.
-- Takes a TTL, then items (lib/each.lua) that are only a marker's key, twice. Gives 1 for each.
local each = require('each').each

return each(1, 2, function(_, marker)
  redis.call('SET', marker, '', 'PX', ARGV[1])
  return 1
end)
