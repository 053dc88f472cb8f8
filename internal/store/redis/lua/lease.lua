-- Takes, renews or gives up a lease. A renewal also adopts the outboxes of sidecars whose lease has run out, and removes
-- a bounded amount of what has expired. It answers with a word and the number of entries adopted.
local action, owner, token, lifetime = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local adopt_expired, lane_retention, session_retention = ARGV[5] == '1', tonumber(ARGV[6]), tonumber(ARGV[7])

begin_writing()

-- A lease that has run out is still good until somebody adopts it, which removes its token.
local holder = call('HGET', TOKENS, owner)
if holder ~= token and action ~= 'take' then
  return { holder and 'taken' or 'lost', 0 }
end
if action == 'release' then
  call('HDEL', TOKENS, owner)
  call('ZADD', LEASES, 0, owner)
  return { 'released', 0 }
end
call('HSET', TOKENS, owner, token)
call('ZADD', LEASES, now + lifetime, owner)

-- Each box moves whole, to behind everything that the adopter has for its partition. So the cost does not depend on the
-- number of entries, and no new entry can come between two that were neighbours.
local adopted, highest = 0, highest_position()
for _, dead in ipairs(call('ZRANGEBYSCORE', LEASES, 0, adopt_expired and now or 0, 'LIMIT', 0, 8)) do
  for _, id in ipairs(owned_boxes(dead)) do
    local b = read_box(id)
    local ahead = last_box(owner, b.partition_hash)
    if ahead then
      ahead = read_box(ahead)
      ahead.sealed = 1
      write_box(ahead)
    end
    call('ZREM', OWNED, owned_member(b))
    b.owner, b.base = owner, highest
    highest, adopted = highest + b.last, adopted + b.entries
    call('ZADD', OWNED, 0, owned_member(b))
    write_box(b)
  end
  call('HDEL', TOKENS, dead)
  call('ZREM', LEASES, dead)
end
if adopted > 0 then call('HSET', STATE, 'position', highest) end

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
expire(SESSIONS, OUTCOMES, session_retention)

return { 'held', adopted }
