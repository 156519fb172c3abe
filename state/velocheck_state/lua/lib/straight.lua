-- `straight_code` takes a plan, and gives the functions of windows/straight.py by the index of their visit.
-- Only some calls bring their source. Until one has, there are no functions, and the general code does all the work.
local RESIDENT = require('constants').RESIDENT
local usual = require('usual')

local NONE, MOST_KEPT = {}, 32
local kept, kept_count = {}, 0

-- Only a function (scripts.py) keeps what it has compiled. A script would spend more on compiling than it saved.
-- Redis does not promise scripts `loadstring`, and raises an error for a global that it hides.
local function can_compile()
  return RESIDENT and pcall(function() return assert(loadstring) end)
end

local function straight_code(plan)
  local digest = plan.straight_digest
  if plan.straight and not kept[digest] and can_compile() then
    if kept_count == MOST_KEPT then kept, kept_count = {}, 0 end
    kept[digest], kept_count = assert(loadstring(plan.straight, '=straight'))(usual), kept_count + 1
  end
  return kept[digest] or NONE
end

return {straight_code = straight_code}
