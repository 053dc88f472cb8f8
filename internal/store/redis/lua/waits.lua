-- Order between sidecars. One that takes a lease seals the live boxes of all others, and waits for them: in their
-- partitions it sends nothing new until they are empty or its own. Each box that it makes meanwhile inherits that wait,
-- which stays with the box through adoptions. A box only ever waits for older ones, so no two wait for each other.
--
-- A member of WAITS is: owner | partition hash | the box that waits, or NO_BOX for all that is to come | the boxes ahead | partition
local WAIT = '>c16c12c8I4c0'

local function add_wait(w)
  return call('ZADD', WAITS, 0, struct.pack(WAIT, w.owner, w.partition_hash, w.box, #w.ahead, w.ahead) .. w.partition)
end

-- read_waits lists the waits of an owner, of one of its partitions, or of one of its boxes.
local function read_waits(prefix)
  local waits = {}
  for i, member in ipairs(call('ZRANGEBYLEX', WAITS, first_of(prefix), last_of(prefix))) do
    local w, rest = { member = member }, nil
    w.owner, w.partition_hash, w.box, w.ahead, rest = struct.unpack(WAIT, member)
    w.partition = string.sub(member, rest)
    waits[i] = w
  end
  return waits
end

local function is_waiting(prefix) return call('ZLEXCOUNT', WAITS, first_of(prefix), last_of(prefix)) > 0 end

-- first_ahead returns the oldest box that w still waits for.
local function first_ahead(w)
  for at = 1, #w.ahead, 8 do
    local id = string.sub(w.ahead, at, at + 7)
    local b = call('HEXISTS', BOXES, id) == 1 and read_box(id)
    if b and b.live > 0 and b.owner ~= w.owner then return b end
  end
end

