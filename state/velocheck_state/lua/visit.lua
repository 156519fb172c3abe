-- A cluster's second step: one entity's visits for one event, made once. A marker saves what they read.
-- Takes the entity's key and its guard (keys.py), a plan, one request with other entities' keys blank, the marker's
-- key, and the time after which the record must be read again.
-- Gives the readings, or false if that time has passed or the record has since been finished.
local PREAMBLE = require('constants').PREAMBLE
local clock = require('clock').clock
local read_plan = require('request').read_plan
local visit_all = require('visits').visit_all
local call = redis.call

local marker, not_after = ARGV[#ARGV - 1], tonumber(ARGV[#ARGV])

local plan, now, saved = read_plan(), clock(), call('GET', marker)
if saved == '' or now > not_after then return false end
if saved then return cmsgpack.unpack(saved) end
local readings = visit_all(plan, PREAMBLE, now)
call('SET', marker, cmsgpack.pack(readings), 'PX', plan.pending_ttl)
return readings
