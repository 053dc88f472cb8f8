-- The reads that must see one instant. ARGV[1] names one; each responds with a flat list of strings.
local out, reads, bases = {}, {}, { [NO_BOX] = 0 }
local function put(value) out[#out + 1] = value end

-- put_entry adds an entry's position and record, if it exists.
local function put_entry(id)
  local raw = call('HGET', ENTRIES, id)
  if not raw then return false end
  local _, _, box, index = struct.unpack(HEAD, raw)
  bases[box] = bases[box] or read_box(box).base
  put(u64(bases[box] + index))
  put(raw)
  return true
end

local function put_batch(id)
  put(call('HGET', BATCHES, id) or '')
  return #out[#out]
end

-- put_batch_unless leaves out the batch of the entry that was just put, if the caller has it as it was added.
local function put_batch_unless(kept, id)
  if not kept[id] or select(2, struct.unpack(HEAD, out[#out])) ~= 1 then return put_batch(id) end
  put('')
  return call('HSTRLEN', BATCHES, id)
end

function reads.outbox(prefix, after, max_entries, max_bytes, kept_ids)
  local kept = {}
  for at = 1, #kept_ids, 12 do kept[string.sub(kept_ids, at, at + 11)] = true end
  after, max_entries, max_bytes = tonumber(after), tonumber(max_entries), tonumber(max_bytes)
  local ids = owned_boxes(prefix)
  put(is_waiting(prefix) and 'behind' or '')
  put(u64(#ids))
  for _, id in ipairs(ids) do put(call('HGET', BOXES, id)) end
  local entries, bytes = 0, 0
  for _, id in ipairs(ids) do
    if is_waiting(prefix .. id) then return end
    local b = read_box(id)
    local from = first_of(id .. u64(math.min(math.max(after - b.base, 0), b.last) + 1))
    repeat
      local members = call('ZRANGEBYLEX', QUEUE, from, last_of(id), 'LIMIT', 0, 128)
      for _, member in ipairs(members) do
        put_entry(string.sub(member, -12))
        entries, bytes = entries + 1, bytes + put_batch_unless(kept, string.sub(member, -12))
        if entries >= max_entries or bytes >= max_bytes then return end
        from = '(' .. member
      end
    until #members == 0
  end
end

-- It starts with the number of waits and the partition of each, and the number of parked boxes and those.
function reads.outboxes(owner)
  local waits = read_waits(owner)
  put(u64(#waits))
  for _, w in ipairs(waits) do put(w.partition) end
  local parked = owned_boxes(PARKED)
  put(u64(#parked))
  for _, id in ipairs(parked) do put(call('HGET', BOXES, id)) end
  for _, id in ipairs(owned_boxes(owner)) do put(call('HGET', BOXES, id)) end
end

-- For each partition that waits for a sidecar with a lease: the partition, and what changes when that sidecar delivers there.
function reads.spools_ahead(owner)
  local listed = {}
  for _, w in ipairs(read_waits(owner)) do
    local b = not listed[w.partition] and first_ahead(w)
    if b then listed[w.partition] = true end
    if b and (tonumber(call('ZSCORE', LEASES, b.owner)) or 0) > now then
      local head = read_box(owned_boxes(b.owner .. b.partition_hash)[1])
      put(w.partition)
      put(head.owner .. head.id .. u64(head.records))
    end
  end
end

function reads.knows(owner, session)
  if call('ZSCORE', LEASES, owner) or call('HEXISTS', OUTCOMES, session) == 1 then put('known') end
end

function reads.groups()
  local all = call('HGETALL', GROUPS)
  for i = 1, #all, 2 do
    put(all[i + 1])
    put(string.sub(call('ZRANGEBYLEX', PLACES, first_of(all[i]), last_of(all[i]), 'LIMIT', 0, 1)[1], -24))
    put(string.sub(call('ZREVRANGEBYLEX', PLACES, last_of(all[i]), first_of(all[i]), 'LIMIT', 0, 1)[1], -24))
  end
end

function reads.scan(group, after, limit)
  for _, member in ipairs(call('ZRANGEBYLEX', PLACES, '(' .. group .. after, last_of(group), 'LIMIT', 0, limit)) do
    put_entry(string.sub(member, -12))
  end
end

-- The caller leaves out an entry that has a source's ID but another source.
function reads.families(sources)
  for at = 1, #sources, 12 do
    local source = string.sub(sources, at, at + 11)
    if put_entry(source) then put(source) end
    for _, member in ipairs(call('ZRANGEBYLEX', PARTS, first_of(source), last_of(source))) do
      put_entry(string.sub(member, -12))
      put(source)
    end
  end
end

-- It starts with the number of IDs that it got through before max_bytes.
function reads.entries(ids, max_bytes)
  put('')
  local done, bytes = 0, 0
  while done * 12 < #ids and bytes < tonumber(max_bytes) do
    local id = string.sub(ids, done * 12 + 1, done * 12 + 12)
    if put_entry(id) then bytes = bytes + put_batch(id) end
    done = done + 1
  end
  out[1] = u64(done)
end

function reads.notes(prefix, from, limit)
  for _, key in ipairs(call('ZRANGEBYLEX', NOTE_KEYS, from, '+', 'LIMIT', 0, limit)) do
    if string.sub(key, 1, #prefix) ~= prefix then return end
    put(key)
    put(call('HGET', NOTES, key))
  end
end

function reads.due(limit)
  for _, member in ipairs(call('ZRANGEBYLEX', DUE, '-', '+', 'LIMIT', 0, limit)) do put_entry(string.sub(member, -12)) end
end

function reads.lanes(...)
  for _, key in ipairs({ ... }) do
    local lane = call('HGET', LANES, key)
    if lane then put(lane) end
  end
end

-- It starts with the last millisecond that it covers, unless that was the end. A page never ends within a millisecond,
-- so records that change between pages can make it skip no other.
function reads.lane_keys(from, limit)
  local last = call('ZRANGEBYSCORE', LANE_AGES, from, '+inf', 'WITHSCORES', 'LIMIT', limit, 1)[2]
  out = call('ZRANGEBYSCORE', LANE_AGES, from, last or '+inf')
  table.insert(out, 1, last or '')
end

function reads.format()
  put(u64(format or 0))
end

function reads.value(name)
  put(call('HGET', VALUES, name) or '')
end

function reads.usage()
  local totals = call('HMGET', STATE, 'used', 'bad')
  put(u64(tonumber(totals[1]) or 0))
  put(u64(tonumber(totals[2]) or 0))
  put(u64(call('ZCOUNT', CLAIMS, now + 1, '+inf')))
end

reads[ARGV[1]](unpack(ARGV, 2))
return out
