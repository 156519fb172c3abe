-- The bare program's windows. KEYS has a card and a merchant for each payment, and ARGV[1] its time and its cents.
--
-- A key is one string: a head, and then a row for each payment, with its time and the key's total before it.
-- The head has the number of rows and the total. For each window it then has its oldest row: number, time and total.
-- A count or a sum is thus one subtraction, and rows are read only when one leaves a window.

local HEAD, HEAD_BYTES = "<ddddddddddddddddd", 136
local ROW, ROW_BYTES = "<dd", 16
local READING = "<dddddddddd"
local call, pack, unpack = redis.call, struct.pack, struct.unpack

-- Gives the first row after `row` that is later than `edge`. The newest row always is.
local function advance(key, row, edge)
  while true do
    local from = HEAD_BYTES + (row + 1) * ROW_BYTES
    local rows = call("GETRANGE", key, from, from + 8 * ROW_BYTES - 1)
    for offset = 1, #rows, ROW_BYTES do
      local at, before = unpack(ROW, rows, offset)
      row = row + 1
      if at > edge then
        return row, at, before
      end
    end
  end
end

local function visit(key, now, cents)
  local head = call("GETRANGE", key, "0", "135")
  if head == "" then
    head = pack(HEAD, 0, 0, 0, now, 0, 0, now, 0, 0, now, 0, 0, now, 0, 0, now, 0)
    call("SET", key, head)
  end
  local rows, total, r1, t1, b1, r2, t2, b2, r3, t3, b3, r4, t4, b4, r5, t5, b5 = unpack(HEAD, head)
  call("APPEND", key, pack(ROW, now, total))
  rows = rows + 1
  total = total + cents
  if t1 <= now - 300000 then
    r1, t1, b1 = advance(key, r1, now - 300000)
  end
  if t2 <= now - 3600000 then
    r2, t2, b2 = advance(key, r2, now - 3600000)
  end
  if t3 <= now - 86400000 then
    r3, t3, b3 = advance(key, r3, now - 86400000)
  end
  if t4 <= now - 604800000 then
    r4, t4, b4 = advance(key, r4, now - 604800000)
  end
  if t5 <= now - 2592000000 then
    r5, t5, b5 = advance(key, r5, now - 2592000000)
  end
  call("SETRANGE", key, "0", pack(HEAD, rows, total, r1, t1, b1, r2, t2, b2, r3, t3, b3, r4, t4, b4, r5, t5, b5))
  return pack(
    READING,
    rows - r1, rows - r2, rows - r3, rows - r4, rows - r5,
    total - b1, total - b2, total - b3, total - b4, total - b5
  )
end

local readings = {}
for index = 1, #KEYS, 2 do
  local now, cents = unpack(ROW, ARGV[1], (index - 1) / 2 * ROW_BYTES + 1)
  readings[index] = visit(KEYS[index], now, cents)
  readings[index + 1] = visit(KEYS[index + 1], now, cents)
end
return table.concat(readings)
