-- Adds one batch of a worker's counts to some buckets. A batch that is sent again changes nothing.
--
-- Takes
--   KEYS  the key that holds the worker's newest batch number, then the buckets
--   ARGV  the batch number, then the seconds to live of each key, then pairs of a field and a count
-- Gives 1 if it added the batch, and 0 if it had been added before.
local newest_key, batch = KEYS[1], ARGV[1]
local first_pair = #KEYS + 2

local function seconds_to_live(key_number)
  return ARGV[key_number + 1]
end

if tonumber(batch) <= tonumber(redis.call('GET', newest_key) or 0) then
  return 0
end
redis.call('SET', newest_key, batch, 'EX', seconds_to_live(1))
for bucket = 2, #KEYS do
  for at = first_pair, #ARGV, 2 do
    redis.call('HINCRBY', KEYS[bucket], ARGV[at], ARGV[at + 1])
  end
  redis.call('EXPIRE', KEYS[bucket], seconds_to_live(bucket))
end
return 1
