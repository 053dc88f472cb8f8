-- Every script starts with this. The keys are described in format.go. All of them are declared to Redis, so that a Cluster
-- refuses a script while their slot moves, and never runs it on half of them.
local STATE, ENTRIES, BATCHES, PLACES, PARTS, GROUPS, QUEUE, BOXES, OWNED, LEASES, TOKENS, CLAIMS,
  LANES, LANE_AGES, NOTES, NOTE_KEYS, VALUES, OUTCOMES, SESSIONS, WAITS, DUE, TASK_LEASES, TASK_HOLDERS = unpack(KEYS)
local NEWEST_FORMAT = 2
local VERSION = 1 -- of boxes, groups and outcomes, which are the same in both formats
local call = redis.call

local format = tonumber(call('HGET', STATE, 'format')) -- nil in a namespace that nobody has written to
if format and format > NEWEST_FORMAT then
  return redis.error_reply('WEIRFORMAT ' .. format)
end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function u64(n) return struct.pack('>I8', n) end

-- The bounds of all members of a sorted set that start with prefix.
local BEYOND = string.rep('\255', 48)
local function first_of(prefix) return '[' .. prefix end
local function last_of(prefix) return '[' .. prefix .. BEYOND end

-- begin_writing reports whether Redis is at its maxmemory. It refuses a script's first write then, but never a later one,
-- nor a deletion; so after this, a drain can go on and the script cannot be stopped halfway.
-- An empty namespace gets the format that is given.
local function begin_writing(format_if_empty)
  format = format or tonumber(format_if_empty)
  local reply = redis.pcall('HSET', STATE, 'format', format)
  if type(reply) ~= 'table' then return false end
  if not string.find(reply.err, 'OOM', 1, true) then error(reply) end
  call('HDEL', STATE, '')
  call('HSET', STATE, 'format', format)
  return true
end

-- highest_position is at or above every position ever given out. Starting from the clock keeps that so after a flush.
local function highest_position()
  return tonumber(call('HGET', STATE, 'position')) or now * 1000
end

local BOX = '>BI8I8I8I8I8I8Bc16c12'

local function read_box(id)
  local raw = call('HGET', BOXES, id)
  local b, _, rest = { id = id }, nil, nil
  _, b.base, b.last, b.entries, b.live, b.records, b.bytes, b.sealed, b.owner, b.partition_hash, rest = struct.unpack(BOX, raw)
  b.partition = string.sub(raw, rest)
  return b
end

local function write_box(b)
  call('HSET', BOXES, b.id,
    struct.pack(BOX, VERSION, b.base, b.last, b.entries, b.live, b.records, b.bytes, b.sealed, b.owner, b.partition_hash) .. b.partition)
end

local function owned_member(b) return b.owner .. b.partition_hash .. u64(b.base) .. b.id end

-- owned_boxes lists, in order, the IDs of an owner's boxes, or of those of one partition if prefix includes it.
local function owned_boxes(prefix)
  local ids = call('ZRANGEBYLEX', OWNED, first_of(prefix), last_of(prefix))
  for i, member in ipairs(ids) do ids[i] = string.sub(member, -8) end
  return ids
end

local function last_box(owner, partition_hash)
  local prefix = owner .. partition_hash
  local member = call('ZREVRANGEBYLEX', OWNED, last_of(prefix), first_of(prefix), 'LIMIT', 0, 1)[1]
  return member and string.sub(member, -8)
end

-- PARKED owns the outboxes that wait for a sidecar which has their principal. It has no lease, so nobody adopts them unasked.
local PARKED = '================'

local NO_BOX = u64(0)
local HEAD = '>BI4c8I8' -- of an entry: version, revision, box, index in the box
