-- A cluster's first step: gives an id a pending record, unless it has a record.
-- Takes the record's key and that of the id's reports, then the claim and the TTL.
-- Gives {Redis's clock, the earlier record or false, 1 if there are reports on the id or else 0}.
local clock = require('clock').clock
local records = require('records')
local call = redis.call

local key, reports, claim, ttl = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

local now, earlier = clock(), call('GET', key)
if not earlier then call('SET', key, records.pending_record(now, claim, {}), 'PX', ttl) end
return {now, records.open_record(earlier), call('EXISTS', reports)}
