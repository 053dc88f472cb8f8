-- Takes, renews or gives up a lease. A renewal also adopts the outboxes of sidecars whose lease has run out, and removes
-- a bounded amount of what has expired. It responds with a word, the number of entries adopted, and the numbers
-- of other changes to this sidecar's outboxes and of waits that remain, the format, and what handover.go needs.
local action, owner, token, lifetime = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local adopt_expired, lane_retention, session_retention = ARGV[5] == '1', tonumber(ARGV[6]), tonumber(ARGV[7])
local to_park, to_claim = ARGV[9], ARGV[10] -- partition hashes

begin_writing(ARGV[8])

-- A lease that has run out is still good until somebody adopts it, which removes its token.
local holder = call('HGET', TOKENS, owner)
if holder ~= token and action ~= 'take' then
  return { holder and 'taken' or 'lost', 0, 0, 0, format, {}, {} }
end
if action == 'release' then
  call('HDEL', TOKENS, owner)
  call('ZADD', LEASES, 0, owner)
  return { 'released', 0, 0, 0, format, {}, {} }
end
call('HSET', TOKENS, owner, token)
call('ZADD', LEASES, now + lifetime, owner)

local function seal(b)
  if b.sealed == 1 then return end
  b.sealed = 1
  write_box(b)
end

local function box_number(id) return (struct.unpack('>I8', id)) end

local function queue_behind_spools()
  local ids, waits = call('HKEYS', BOXES), {}
  table.sort(ids, function(a, b) return box_number(a) < box_number(b) end)
  for _, id in ipairs(ids) do
    local b = read_box(id)
    if b.owner ~= owner and b.live > 0 then
      seal(b)
      waits[b.partition_hash] = waits[b.partition_hash] or
        { owner = owner, partition_hash = b.partition_hash, partition = b.partition, box = NO_BOX, ids = {} }
      table.insert(waits[b.partition_hash].ids, id)
    end
  end
  for partition_hash, w in pairs(waits) do
    local own = last_box(owner, partition_hash)
    if own then seal(read_box(own)) end
    local prefix = owner .. partition_hash .. NO_BOX
    call('ZREMRANGEBYLEX', WAITS, first_of(prefix), last_of(prefix))
    w.ahead = table.concat(w.ids)
    add_wait(w)
  end
end

local adopted, changed, highest = 0, 0, highest_position()

-- Each box moves whole, so the cost does not depend on the number of entries. It is sealed, so that what comes
-- later goes behind it.
local function append(heir, b)
  call('ZREM', OWNED, owned_member(b))
  b.owner, b.base, b.sealed = heir, highest, 1
  highest = highest + b.last
  call('ZADD', OWNED, 0, owned_member(b))
  write_box(b)
end

-- adopt takes one partition's boxes, in their order. They go behind what the adopter may be sending. Its boxes from the
-- first that waits have never been read, so they can move, each to behind the last adopted box that is older.
local function adopt(heir, partition_hash, boxes)
  local prefix, unread = heir .. partition_hash, {}
  for _, id in ipairs(owned_boxes(prefix)) do
    if #unread > 0 or is_waiting(prefix .. id) then unread[#unread + 1] = id else seal(read_box(id)) end
  end
  local moved = 0
  local function move_through(last)
    for i = moved + 1, last do append(heir, boxes[i]) end
    moved = math.max(moved, last)
  end
  for _, id in ipairs(unread) do
    local older = #boxes
    while older > 0 and box_number(boxes[older].id) > box_number(id) do older = older - 1 end
    move_through(older)
    append(heir, read_box(id))
  end
  move_through(#boxes)
end

if action == 'take' then queue_behind_spools() end

for _, dead in ipairs(call('ZRANGEBYSCORE', LEASES, 0, adopt_expired and now or 0, 'LIMIT', 0, 8)) do
  local by_partition = {}
  for _, id in ipairs(owned_boxes(dead)) do
    local b = read_box(id)
    by_partition[b.partition_hash] = by_partition[b.partition_hash] or {}
    table.insert(by_partition[b.partition_hash], b)
    adopted = adopted + b.entries
  end
  for partition_hash, boxes in pairs(by_partition) do adopt(owner, partition_hash, boxes) end
  for _, w in ipairs(read_waits(dead)) do
    call('ZREM', WAITS, w.member)
    w.owner = owner
    if w.box ~= NO_BOX then add_wait(w) end
  end
  call('HDEL', TOKENS, dead)
  call('ZREM', LEASES, dead)
end

-- hand_over moves outboxes, with the waits of their boxes. What from has yet to store goes on waiting as before.
local function hand_over(from, heir, partition_hashes)
  for at = 1, #partition_hashes, 12 do
    local partition_hash, boxes = string.sub(partition_hashes, at, at + 11), {}
    for i, id in ipairs(owned_boxes(from .. partition_hash)) do boxes[i] = read_box(id) end
    if #boxes > 0 then
      adopt(heir, partition_hash, boxes)
      changed = changed + 1
    end
    for _, w in ipairs(read_waits(from .. partition_hash)) do
      if w.box ~= NO_BOX then
        call('ZREM', WAITS, w.member)
        w.owner = heir
        add_wait(w)
      end
    end
  end
end

hand_over(owner, PARKED, to_park)
hand_over(PARKED, owner, to_claim)
if adopted + changed > 0 then call('HSET', STATE, 'position', highest) end

-- principals_outboxes sums up those of an owner's outboxes whose key has a principal.
local function principals_outboxes(name)
  local outboxes, last = {}, nil
  for _, id in ipairs(format > 1 and owned_boxes(name) or {}) do
    local b = read_box(id)
    if string.byte(b.partition) > 1 then
      if not last or last.partition ~= b.partition then
        last = { partition = b.partition, partition_hash = b.partition_hash, head = id, records = 0, live = {} }
        outboxes[#outboxes + 1] = last
      end
      last.records = last.records + b.records
      if b.live > 0 then table.insert(last.live, id) end
    end
  end
  return outboxes
end

local owned, parked = {}, {}
for _, o in ipairs(principals_outboxes(owner)) do
  table.insert(owned, o.partition)
  table.insert(owned, o.head .. u64(o.records))
end
-- The principal may come to any sidecar, so each queues behind a parked spool.
for _, o in ipairs(principals_outboxes(PARKED)) do
  table.insert(parked, o.partition)
  if #o.live > 0 then
    local wait = { owner = owner, partition_hash = o.partition_hash, partition = o.partition, box = NO_BOX, ahead = table.concat(o.live) }
    if add_wait(wait) == 1 then
      local own = last_box(owner, o.partition_hash)
      if own then seal(read_box(own)) end
      changed = changed + 1
    end
  end
end
for _, w in ipairs(read_waits(PARKED)) do
  if call('HEXISTS', BOXES, w.box) == 0 then call('ZREM', WAITS, w.member) end
end

local waiting = 0
for _, w in ipairs(read_waits(owner)) do
  if first_ahead(w) and (w.box == NO_BOX or call('HEXISTS', BOXES, w.box) == 1) then
    waiting = waiting + 1
  else
    changed = changed + call('ZREM', WAITS, w.member)
  end
end

local expired_claims = math.min(call('ZCOUNT', CLAIMS, '-inf', now), 100000)
if expired_claims > 0 then call('ZREMRANGEBYRANK', CLAIMS, 0, expired_claims - 1) end

local function expire(ages, hash, retention)
  local old = call('ZRANGEBYSCORE', ages, '-inf', now - retention, 'LIMIT', 0, 1000)
  if #old > 0 then
    call('ZREM', ages, unpack(old))
    call('HDEL', hash, unpack(old))
  end
end
expire(LANE_AGES, LANES, lane_retention)
expire(TASK_LEASES, TASK_HOLDERS, 0)
expire(SESSIONS, OUTCOMES, session_retention)

return { 'held', adopted, changed, waiting, format, owned, parked }
