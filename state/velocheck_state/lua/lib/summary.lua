-- Takes whole events, or the summaries of several runs, and gives their summary: 16 doubles. Lua numbers are exact only
-- to 2^53, so a 64-bit value is split in base 2^42 and Python finishes with big integers.
--   1 count   2-3 sum   4-7 sum of squares   8-9 min (high, low)   10-11 max   12 widest gap
--   13 first time   14 first order   15 last time   16 the tree node summarised
local constants = require('constants')
local EVENT, SUMMARY, LIMB_BITS = constants.EVENT, constants.SUMMARY, constants.LIMB_BITS
local pack, unpack_at, floor, INF = struct.pack, struct.unpack, math.floor, math.huge

local SUMMARY_FORMAT = '<dddddddddddddddd'
local COUNT, GAP, FIRST, LAST, NODE = 1, 12, 13, 15, 16
local HALF, LIMB = 2 ^ (LIMB_BITS / 2), 2 ^ LIMB_BITS

local function empty_summary()
  return {0, 0, 0, 0, 0, 0, 0, INF, 0, -INF, 0, 0, 0, 0, 0, 0}
end

local function read_summary(blob, at)
  return {unpack_at(SUMMARY_FORMAT, blob, at)}
end

-- No value that the summary is of is further from zero than this.
local function largest_in(s)
  local least, most = s[8] * LIMB + s[9], s[10] * LIMB + s[11]
  return most > -least and most or -least
end

local function carry(s, from, to)
  for i = from, to - 1 do
    local over = floor(s[i] / LIMB)
    s[i], s[i + 1] = s[i] - over * LIMB, s[i + 1] + over
  end
end

local function pack_summary(s)
  carry(s, 2, 3)
  carry(s, 4, 7)
  return pack(SUMMARY_FORMAT, unpack(s, 1, 16))
end

-- Extends `s` by the packed summaries that start from `from` to `to`, whose events follow those of `s`.
local function merge(s, blob, from, to)
  local count, sum0, sum1, square0, square1, square2, square3, low1, low0, high1, high0, widest, _, _, latest =
    unpack(s)
  for at = from, to, SUMMARY do
    local n, s0, s1, q0, q1, q2, q3, min1, min0, max1, max0, gap, first, order, last =
      unpack_at(SUMMARY_FORMAT, blob, at)
    if count == 0 then s[13], s[14] = first, order elseif first - latest > gap then gap = first - latest end
    if gap > widest then widest = gap end
    count, sum0, sum1, latest = count + n, sum0 + s0, sum1 + s1, last
    square0, square1, square2, square3 = square0 + q0, square1 + q1, square2 + q2, square3 + q3
    if min1 < low1 or (min1 == low1 and min0 < low0) then low1, low0 = min1, min0 end
    if max1 > high1 or (max1 == high1 and max0 > high0) then high1, high0 = max1, max0 end
  end
  s[1], s[2], s[3], s[4], s[5], s[6], s[7] = count, sum0, sum1, square0, square1, square2, square3
  s[8], s[9], s[10], s[11], s[12], s[15] = low1, low0, high1, high0, widest, latest
end

-- A value is a + b * 2^21 + c * 2^42, so each product stays under 2^44 and a leaf's totals under 2^53.
local function summarise(events)
  local first, order = unpack_at('<i8i8', events)
  local last, gap, s0, s1, k0, k1, k2, k3, k4 = first, 0, 0, 0, 0, 0, 0, 0, 0
  local min1, min0, max1, max0 = INF, 0, -INF, 0
  for at = 1, #events, EVENT do
    local time, _, _, low, high = unpack_at('<i8ddI4i4', events, at)
    local a, middle = low % HALF, high % 1024
    local b, c = (low - a) / HALF + middle * 2048, (high - middle) / 1024
    local rest = a + b * HALF
    if time - last > gap then gap = time - last end
    last, s0, s1 = time, s0 + rest, s1 + c
    k0, k1, k2, k3, k4 = k0 + a * a, k1 + 2 * a * b, k2 + 2 * a * c + b * b, k3 + 2 * b * c, k4 + c * c
    if c < min1 or (c == min1 and rest < min0) then min1, min0 = c, rest end
    if c > max1 or (c == max1 and rest > max0) then max1, max0 = c, rest end
  end
  local q0, q1, q2 = k0 + k1 % HALF * HALF, k2 + floor(k1 / HALF) + k3 % HALF * HALF, k4 + floor(k3 / HALF)
  return {#events / EVENT, s0, s1, q0, q1, q2, 0, min1, min0, max1, max0, gap, first, order, last, 0}
end

return {
  SUMMARY_FORMAT = SUMMARY_FORMAT,
  COUNT = COUNT,
  GAP = GAP,
  FIRST = FIRST,
  LAST = LAST,
  NODE = NODE,
  LIMB = LIMB,
  largest_in = largest_in,
  empty_summary = empty_summary,
  read_summary = read_summary,
  carry = carry,
  pack_summary = pack_summary,
  merge = merge,
  summarise = summarise,
}
