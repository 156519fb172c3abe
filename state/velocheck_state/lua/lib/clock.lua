-- Gives Redis's clock in microseconds, which orders the events that share a timestamp.
local call = redis.call

local function clock()
  local now = call('TIME')
  return now[1] * 1000000 + now[2]
end

return {clock = clock}
