-- Takes the key of a record. Gives {Redis's clock, the record, pending or final, or false}.
local clock = require('clock').clock
local call = redis.call

return {clock(), call('GET', KEYS[1])}
