-- A percentile sketch counts values in bins of a fixed relative width (windows/sketches.py). Each slice of it is a hash
-- that holds a tree over the bins, so that a rank is found in BIN_DIGITS steps. A field is the digits of the bins
-- below one node, after an 'n', and its value the count under each branch.
-- `add_to_bin` takes a slice's key and a bin's digits. `bin_at` takes the keys of a window's slices, and a percentile
-- in millionths. It gives the bin, or -1 for an empty window.
local constants = require('constants')
local BIN_BASE, BIN_DIGITS = constants.BIN_BASE, constants.BIN_DIGITS
local call, pack, unpack_at = redis.call, struct.pack, struct.unpack
local sub, byte, char = string.sub, string.byte, string.char

local COUNTS, EMPTY = '<' .. string.rep('I4', BIN_BASE), string.rep('\0', 4 * BIN_BASE)

local function add_to_bin(key, digits)
  local names, changes = {}, {}
  for level = 1, BIN_DIGITS do names[level] = 'n' .. sub(digits, 1, level - 1) end
  for level, node in ipairs(call('HMGET', key, unpack(names))) do
    local counts, at = node or EMPTY, 4 * byte(digits, level)
    changes[2 * level - 1] = names[level]
    changes[2 * level] = sub(counts, 1, at) .. pack('<I4', unpack_at('<I4', counts, at + 1) + 1) .. sub(counts, at + 5)
  end
  call('HSET', key, unpack(changes))
end

local function bin_at(keys, millionths)
  local name, bin, rank = 'n', 0, nil
  for _ = 1, BIN_DIGITS do
    local totals, total, holding = {unpack_at(COUNTS, EMPTY)}, 0, {}
    for _, key in ipairs(keys) do
      local node = call('HGET', key, name)
      if node then
        local counts = {unpack_at(COUNTS, node)}
        for i = 1, BIN_BASE do totals[i], total = totals[i] + counts[i], total + counts[i] end
        holding[#holding + 1] = key
      end
    end
    if total == 0 then return -1 end
    rank = rank or math.max(1, math.ceil(total * millionths / 1000000))
    local digit = 0
    while digit < BIN_BASE - 1 and rank > totals[digit + 1] do rank, digit = rank - totals[digit + 1], digit + 1 end
    name, bin, keys = name .. char(digit), bin * BIN_BASE + digit, holding
  end
  return bin
end

return {add_to_bin = add_to_bin, bin_at = bin_at}
