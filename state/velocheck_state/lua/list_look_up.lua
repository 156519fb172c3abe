-- Reads entries of managed lists on a cluster. Takes items (lib/each.lua): a list's key and its guard (keys.py), and an
-- entry. Gives for each what `look_up` gives (lib/list_feed.lua).
local each = require('each').each
local look_up = require('list_feed').look_up

return each(0, 3, function(base, list)
  return look_up(list, ARGV[base + 1])
end)
