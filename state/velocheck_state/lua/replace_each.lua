-- Makes a cluster's pending records final. Takes items (lib/each.lua): the record's key twice, its pending header, its
-- final form and its TTL. Gives for each 1 if it was still pending, or else 0.
local each = require('each').each
local replace = require('records').replace

return each(0, 5, function(base, key)
  return replace(key, ARGV[base + 1], ARGV[base + 2], ARGV[base + 3])
end)
