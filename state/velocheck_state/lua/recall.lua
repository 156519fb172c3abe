-- Takes the key of a record. Gives {Redis's clock, the record, pending or final, or false}.
local clock = require('clock').clock
local open_record = require('records').open_record
local call = redis.call

return {clock(), open_record(call('GET', KEYS[1]))}
