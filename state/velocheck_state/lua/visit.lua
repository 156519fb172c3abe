-- A cluster's second step: one entity's visits for one event, made once. A marker saves what they read.
-- Takes a plan (lib/request.lua), then items (lib/each.lua): the entity's key and its guard (keys.py), the marker's
-- key, the time after which the record must be read again, and a request with other entities' keys blank.
-- Gives for each the readings in MessagePack, or false if that time has passed or the record has since been finished.
local PREAMBLE = require('constants').PREAMBLE
local clock = require('clock').clock
local each = require('each').each
local read_plan = require('request').read_plan
local visit_all = require('visits').visit_all
local call = redis.call

local plan, now = read_plan(), clock() - 1

return each(PREAMBLE, 4 + plan.width, function(base)
  now = now + 1
  local marker, not_after = ARGV[base + 1], tonumber(ARGV[base + 2])
  local saved = call('GET', marker)
  if saved == '' or now > not_after then return false end
  if saved then return saved end
  local readings = cmsgpack.pack(visit_all(plan, base + 2, now, true))
  call('SET', marker, readings, 'PX', plan.pending_ttl)
  return readings
end)
