-- Applies a round of transactions, each whole or not at all, and remembers their outcomes under the session's round number.
-- The same round sent again gets those outcomes and changes nothing. Once anything may have changed, this script never
-- responds with an error: the caller takes an error to mean that nothing was applied.
local session, round, owner, token = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local limit, unsafe, entry_overhead, claim_cost = tonumber(ARGV[5]), ARGV[6] == '1', tonumber(ARGV[7]), tonumber(ARGV[8])
local follows = tonumber(ARGV[9]) -- an unconfirmed round of the session, which must be here first
local format_if_empty = ARGV[10]
local capped = ARGV[11] == '1' -- maxmemory may leave less room than the limit
local cursor = 11
local function take()
  cursor = cursor + 1
  return ARGV[cursor]
end

local out_of_memory = begin_writing(format_if_empty)

local previous, previous_round = call('HGET', OUTCOMES, session), 0
if previous then
  local _, outcomes
  _, previous_round, outcomes = cmsgpack.unpack(previous)
  if previous_round == round then return outcomes end
  if previous_round > round then return {} end -- a delayed copy, which nobody waits for
end
if previous_round < follows then return redis.error_reply('WEIRBEHIND ' .. previous_round) end

local fenced = token ~= '' and call('HGET', TOKENS, owner) ~= token
local totals = call('HMGET', STATE, 'used', 'bad')
local used, bad, highest = tonumber(totals[1]) or 0, tonumber(totals[2]) or 0, highest_position()

-- Groups and boxes are changed here, and written once at the end.
local groups, boxes, tails = {}, {}, {}
local GROUP = '>BI8I8I8'

local function get_group(hash, key)
  local g = groups[hash]
  if not g then
    g = { entries = 0, records = 0, bytes = 0, key = key }
    local raw = call('HGET', GROUPS, hash)
    if raw then
      local _, rest
      _, g.entries, g.records, g.bytes, rest = struct.unpack(GROUP, raw)
      g.key = string.sub(raw, rest)
    end
    groups[hash] = g
  end
  return g
end

-- A share is named by its state, as a byte, and its topic. A group's key has both: see store.AppendGroupKey.
local SHARE_DIVISOR = 8 -- store.ShareDivisor
local shares -- their costs; nil until they are needed, which is only in a crowded store

local function share_of(group_key)
  local zigzag, scale, at = 0, 1, 4
  repeat
    local byte = string.byte(group_key, at)
    zigzag, scale, at = zigzag + byte % 128 * scale, scale * 128, at + 1
  until byte < 128
  return string.sub(group_key, 2, 2) .. string.sub(group_key, at, at + zigzag / 2 - 1)
end

local function add_to_share(group_key, entries, bytes)
  local share = share_of(group_key)
  shares[share] = (shares[share] or 0) + bytes + entries * entry_overhead
end

local function held_by(share)
  if not shares then
    shares = {}
    for _, g in pairs(groups) do add_to_share(g.key, g.entries, g.bytes) end
    local stored = call('HGETALL', GROUPS)
    for i = 1, #stored, 2 do
      local _, entries, _, bytes, rest = struct.unpack(GROUP, stored[i + 1])
      if not groups[stored[i]] then add_to_share(string.sub(stored[i + 1], rest), entries, bytes) end
    end
  end
  return shares[share] or 0
end

local shared_room -- what the shares divide; nil until it is needed

-- room_for_shares is the limit, or less if Redis would reach its maxmemory first. total is what the store uses.
local function room_for_shares(total)
  if shared_room then return shared_room end
  shared_room = limit
  local info = capped and redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return shared_room end
  local function bytes(field) return tonumber(string.match(info, '\n' .. field .. ':(%d+)')) or 0 end
  if bytes('maxmemory') > 0 then
    local free = bytes('maxmemory') - bytes('used_memory') + bytes('mem_not_counted_for_evict')
    shared_room = math.min(limit, total + math.max(free, 0))
  end
  return shared_room
end

local function get_box(id)
  boxes[id] = boxes[id] or read_box(id)
  return boxes[id]
end

-- tail returns the box that this sidecar's new entries for a partition go into.
local function tail(partition_hash, partition)
  if tails[partition_hash] then return tails[partition_hash] end
  local id = last_box(owner, partition_hash)
  local b = id and get_box(id)
  if not b or b.sealed == 1 then
    highest = highest + 1
    b = { id = u64(highest), base = highest, last = 0, entries = 0, live = 0, records = 0, bytes = 0, sealed = 0,
      owner = owner, partition_hash = partition_hash, partition = partition }
    boxes[b.id] = b
    call('ZADD', OWNED, 0, owned_member(b))
    call('ZADD', LEASES, 'NX', 0, owner) -- a tool has no lease, so any sidecar adopts this at once
    for _, w in ipairs(read_waits(owner .. partition_hash .. NO_BOX)) do
      w.box = b.id
      add_wait(w)
    end
  end
  tails[partition_hash] = b
  return b
end

local NOT_DUE, NO_KEY = u64(0), u64(0)

local function read_facts(raw, at, version)
  local f = { version = version, due = NOT_DUE, key = NO_KEY, earlier_bytes = 0 }
  f.group, f.source, f.partition_hash, f.records, f.bytes, f.queued, f.live, f.bad, f.identified, at = struct.unpack('>c12c12c12I4I4BBBB', raw, at)
  if version >= 2 then f.due, f.key, f.earlier_bytes = struct.unpack('>c8c8I4', raw, at) end
  return f
end

local function read_entry(id)
  local raw = call('HGET', ENTRIES, id)
  if not raw then return nil end
  local version, revision, box, index, at = struct.unpack(HEAD, raw)
  local e = read_facts(raw, at, version)
  e.revision, e.box, e.index = revision, box, index
  return e
end

local function count(e, sign, group_key)
  local cost = sign * (e.bytes + e.earlier_bytes + entry_overhead)
  used, bad = used + cost, bad + e.bad * cost
  local g = get_group(e.group, group_key)
  g.entries, g.records, g.bytes = g.entries + sign, g.records + sign * e.records, g.bytes + sign * e.bytes
  if shares then add_to_share(g.key, sign, sign * e.bytes) end
  if e.box ~= NO_BOX then
    local b = get_box(e.box)
    b.entries, b.live, b.records, b.bytes = b.entries + sign, b.live + sign * e.live, b.records + sign * e.records, b.bytes + sign * e.bytes
  end
end

local function stays(old, new)
  return old and new and old.queued == 1 and new.queued == 1 and old.partition_hash == new.partition_hash
end

local function change_entry(c)
  local id, old, new = c.id, c.old, c.new
  local staying = stays(old, new)
  local same_place = old and new and old.group == new.group and old.source == new.source
  if old then
    count(old, -1)
    if old.due ~= NOT_DUE then call('ZREM', DUE, old.due .. id) end
    if old.box ~= NO_BOX and not staying then call('ZREM', QUEUE, old.box .. u64(old.index) .. id) end
    if not same_place then
      call('ZREM', PLACES, old.group .. old.source .. id)
      if old.source ~= id then call('ZREM', PARTS, old.source .. id) end
    end
  end
  if not new then
    call('HDEL', ENTRIES, id)
    call('HDEL', BATCHES, id)
    return
  end
  new.box, new.index = NO_BOX, 0
  if staying then
    new.box, new.index = old.box, old.index
  elseif new.queued == 1 then
    local b = tail(new.partition_hash, c.partition)
    b.last = b.last + 1
    new.box, new.index, highest = b.id, b.last, math.max(highest, b.base + b.last)
    call('ZADD', QUEUE, 0, b.id .. u64(b.last) .. id)
  end
  count(new, 1, c.group_key)
  if new.due ~= NOT_DUE then call('ZADD', DUE, 0, new.due .. id) end
  if not same_place then
    call('ZADD', PLACES, 0, new.group .. new.source .. id)
    if new.source ~= id then call('ZADD', PARTS, 0, new.source .. id) end
  end
  call('HSET', ENTRIES, id, struct.pack(HEAD, new.version, old and old.revision + 1 or 1, new.box, new.index) .. c.body)
  if c.batch then call('HSET', BATCHES, id, c.batch) end
end

-- read_tx takes one transaction off the arguments, as appendTx in encode.go put it there.
local function read_tx()
  local tx = { changes = {}, lanes = {}, leases = {}, notes = {}, values = {}, shares = {} }
  local changes, lanes, leases, notes, values, share_count
  tx.records, tx.cost, tx.bad, changes, lanes, leases, notes, values, share_count, tx.format, tx.raise_to =
    struct.unpack('>I8I8I8I4I4I4I4I4I4BB', take())
  tx.claims = take()
  for i = 1, share_count do tx.shares[i] = take() end
  for i = 1, changes do
    local c = {}
    c.kind, c.id, c.revision, c.version = struct.unpack('>c1c12I4B', take())
    if c.kind ~= 'd' then
      c.body = take()
      c.group_key = take()
      c.partition = take()
      c.new = read_facts(c.body, 1, c.version)
    end
    if c.kind == 'a' or c.kind == 'r' then c.batch = take() end
    tx.changes[i] = c
  end
  for i = 1, lanes do tx.lanes[i] = { take(), take(), take() } end
  for i = 1, leases do tx.leases[i] = { id = take(), holder = take(), lifetime = tonumber(take()) } end
  for i = 1, notes do tx.notes[i] = { take(), take() } end
  for i = 1, values do tx.values[i] = { take(), take() } end
  return tx
end

local CLAIM, CLAIM_SIZE = '>c16i8', 24 -- message ID, milliseconds from now; -1 if it is only checked

local CLAIMS_AT_ONCE = 1000 * CLAIM_SIZE -- a call costs more than a look-up, and Lua's stack bounds its arguments

local function seen_among(claims)
  local seen = {}
  for from = 1, #claims, CLAIMS_AT_ONCE do
    local ids, n = {}, 0
    for at = from, math.min(from + CLAIMS_AT_ONCE - 1, #claims), CLAIM_SIZE do
      n = n + 1
      ids[n] = string.sub(claims, at, at + 15)
    end
    local expiries = call('ZMSCORE', CLAIMS, unpack(ids))
    for i = 1, n do
      if expiries[i] and tonumber(expiries[i]) > now then seen[#seen + 1] = ids[i] end
    end
  end
  return seen
end

local function add_claims(claims)
  local last_lifetime, expiry
  for from = 1, #claims, CLAIMS_AT_ONCE do
    local scored, n = {}, 0
    for at = from, math.min(from + CLAIMS_AT_ONCE - 1, #claims), CLAIM_SIZE do
      local id, lifetime = struct.unpack(CLAIM, claims, at)
      if lifetime >= 0 then
        if lifetime ~= last_lifetime then last_lifetime, expiry = lifetime, string.format('%.0f', now + lifetime) end
        scored[n + 1], scored[n + 2], n = expiry, id, n + 2
      end
    end
    if n > 0 then call('ZADD', CLAIMS, unpack(scored)) end
  end
end

local function same_payload(old, new)
  return old.records == new.records and old.bytes == new.bytes and old.key == new.key and old.earlier_bytes == new.earlier_bytes
end

-- Format 1 keeps the leases on tasks among the message IDs, where the first release looks for them.
local function held_by_another(lease)
  if (tonumber(call('ZSCORE', TASK_LEASES, lease.id)) or 0) > now then
    return lease.holder == '' or call('HGET', TASK_HOLDERS, lease.id) ~= lease.holder
  end
  return (tonumber(call('ZSCORE', CLAIMS, lease.id)) or 0) > now
end

local function take_lease(lease)
  call('ZADD', format == 1 and CLAIMS or TASK_LEASES, now + lease.lifetime, lease.id)
  if format > 1 then call('HSET', TASK_HOLDERS, lease.id, lease.holder) end
end

-- A token starts with the newest format that its sidecar knows, and a colon. Those of the first release do not. One whose
-- lease has run out counts too: it may be alive, and goes on until somebody adopts its outboxes.
local function count_sidecars_below(wanted)
  local older = 0
  for _, name in ipairs(call('ZRANGEBYSCORE', LEASES, '-inf', '+inf')) do
    local held = call('HGET', TOKENS, name)
    if held and (tonumber(string.match(held, '^(%d+):')) or 1) < wanted then older = older + 1 end
  end
  return older
end

local function raise_format(wanted)
  format = wanted
  call('HSET', STATE, 'format', format)
  for _, w in ipairs(read_waits('')) do -- the first release leaves behind the waits of those whose outboxes it adopts
    if not call('ZSCORE', LEASES, w.owner) then call('ZREM', WAITS, w.member) end
  end
end

-- refusal reads only, and returns why the transaction cannot be applied, or nil.
local function refusal(tx)
  if fenced and #tx.values == 0 then return { 'fenced' } end
  if tx.format > format then return { 'format' } end
  local older = tx.raise_to > format and count_sidecars_below(tx.raise_to) or 0
  if older > 0 then return { 'older', older } end
  local released = 0
  for _, c in ipairs(tx.changes) do
    local old = read_entry(c.id)
    if c.kind == 'a' then
      if old then return { 'conflict' } end
    elseif not old or old.revision ~= c.revision then
      return { 'conflict' }
    elseif c.kind == 'u' and (not same_payload(old, c.new) or old.source ~= c.new.source) then
      return { 'conflict' }
    elseif stays(old, c.new) and c.new.identified == 1 and get_box(old.box).owner ~= owner then
      return { 'conflict' } -- only an outbox's owner may prepare to send from it
    elseif c.kind ~= 'u' then
      released = released + old.records
    end
    c.old = old
  end
  for _, lease in ipairs(tx.leases) do
    if held_by_another(lease) then return { 'held' } end
  end
  local seen = seen_among(tx.claims)
  if #seen > 0 then return { 'seen', table.concat(seen) } end
  tx.custody = tx.records > released
  if tx.custody and unsafe then return { 'unsafe' } end
  if tx.custody or #tx.claims > 0 then -- store.Intake.Grows, then store.Usage.CheckRoom
    if out_of_memory then return { 'memory' } end
    local total = used + claim_cost * call('ZCOUNT', CLAIMS, now + 1, '+inf')
    if total + tx.cost > limit or tx.bad > 0 and bad + tx.bad > math.floor(limit / 2) then return { 'full', total, bad } end
    local room = room_for_shares(total)
    if total + tx.cost <= room - math.floor(room / SHARE_DIVISOR) then return end -- store.Usage.Crowded, then CheckShare
    for _, share in ipairs(tx.shares) do
      if held_by(share) > math.max(room - total, 0) / SHARE_DIVISOR then return { 'share', total, string.sub(share, 2), held_by(share), room } end
    end
  end
end

local function apply(tx)
  if tx.raise_to > format then raise_format(tx.raise_to) end
  for _, lease in ipairs(tx.leases) do take_lease(lease) end
  for _, c in ipairs(tx.changes) do change_entry(c) end
  add_claims(tx.claims)
  for _, lane in ipairs(tx.lanes) do
    call('HSET', LANES, lane[1], lane[2])
    call('ZADD', LANE_AGES, lane[3], lane[1])
  end
  for _, note in ipairs(tx.notes) do
    if note[2] == '' then
      call('HDEL', NOTES, note[1])
      call('ZREM', NOTE_KEYS, note[1])
    else
      call('HSET', NOTES, note[1], note[2])
      call('ZADD', NOTE_KEYS, 0, note[1])
    end
  end
  for _, value in ipairs(tx.values) do
    if value[2] == '' then call('HDEL', VALUES, value[1]) else call('HSET', VALUES, value[1], value[2]) end
  end
  return { 'ok', tx.custody and 'custody' or nil }
end

local function write_counts()
  call('HSET', STATE, 'used', used, 'bad', bad, 'position', highest)
  for hash, g in pairs(groups) do
    if g.entries == 0 then
      call('HDEL', GROUPS, hash)
    else
      call('HSET', GROUPS, hash, struct.pack(GROUP, VERSION, g.entries, g.records, g.bytes) .. g.key)
    end
  end
  for id, b in pairs(boxes) do
    if b.entries == 0 then
      call('HDEL', BOXES, id)
      call('ZREM', OWNED, owned_member(b))
    else
      write_box(b)
    end
  end
end

local outcomes = {}
local finished, failure = pcall(function()
  while cursor < #ARGV do
    local tx = read_tx()
    outcomes[#outcomes + 1] = refusal(tx) or apply(tx)
  end
  write_counts()
end)
if not finished then -- somebody else has changed these keys, or a permission is missing
  outcomes = { { 'broken', tostring(type(failure) == 'table' and failure.err or failure) } }
end
redis.pcall('HSET', OUTCOMES, session, cmsgpack.pack(VERSION, round, outcomes))
redis.pcall('ZADD', SESSIONS, now, session)
return outcomes
