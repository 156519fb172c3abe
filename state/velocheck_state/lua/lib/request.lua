-- Reads a call's arguments, which windows/request.py lays out: a plan, the retired histories, then the requests.
-- A request is `plan.width` arguments for one event, and `base` is the index of the argument before its first.
local constants = require('constants')
local PLAN_AT, RETIRED_AT, STAMP_AT = constants.PLAN_AT, constants.RETIRED_AT, constants.STAMP_AT
local unpack_at = struct.unpack

local PLANS_KEPT = 32
local plans, plan_count = {}, 0

-- In a function (scripts.py) the library outlives the call, so a plan is parsed only once.
local function read_plan()
  local plan = plans[ARGV[PLAN_AT]]
  if not plan then
    if plan_count == PLANS_KEPT then plans, plan_count = {}, 0 end
    plan = cmsgpack.unpack(ARGV[PLAN_AT])
    plans[ARGV[PLAN_AT]], plan_count = plan, plan_count + 1
  end
  return plan
end

local function retired_histories()
  return cmsgpack.unpack(ARGV[RETIRED_AT])
end

-- The event's time and id, when it was received (microseconds), and 1 if an earlier call may have written it.
local function read_stamp(base)
  return unpack_at('<i8c8i8B', ARGV[base + STAMP_AT])
end

return {read_plan = read_plan, retired_histories = retired_histories, read_stamp = read_stamp}
