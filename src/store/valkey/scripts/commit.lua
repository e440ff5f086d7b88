#!lua
-- Applies every step of ARGV[2] or none, and returns a status and what each record held before,
-- or true for one that a swap found as expected. `exchange.rs` writes the arguments.
-- KEYS: the sender's mark, the claims, for lasting records the meta, feed and index, and then one record for each step.
local APPLIED, DIFFERS, CLAIMED, REPEATED = 0, 1, 2, 3
local ADD, FEED, INDEX, UNINDEX = 1, 2, 4, 8
local call, pack, unpack_bytes = redis.call, struct.pack, struct.unpack
local operation, mark_life, now, grace, never, rank, claim_life, first, feed_length =
  unpack_bytes('<ddddddddd', ARGV[1])
local steps, count = ARGV[2], #KEYS - first

if (tonumber(call('GET', KEYS[1])) or 0) >= operation then
  return { REPEATED, {} }
end

-- Lua passes only so many arguments at once.
local function read_all(...)
  local all = {}
  for from = 1, count, 1000 do
    local command = { ... }
    for i = from, math.min(from + 999, count) do
      command[#command + 1] = KEYS[first + i]
    end
    local some = call(unpack(command))
    for i = 1, #some do
      all[from + i - 1] = some[i]
    end
  end
  return all
end

local held = read_all('MGET')
local claims = call('EXISTS', KEYS[2]) == 1 and read_all('HMGET', KEYS[2])
local status, at, kinds, values, keeps_expiry, differing = APPLIED, 1, {}, {}, {}, {}
for i = 1, count do
  local kind, old, fits = steps:byte(at), held[i]
  if kind == ADD then
    local least, most, added, ends
    least, most, added, ends, at = unpack_bytes('<dddd', steps, at + 1)
    local used, expires = 0, 0
    if old then
      expires, used = unpack_bytes('<I8I8', old)
    end
    if expires > now then
      ends, keeps_expiry[i] = expires, true
    else
      used = 0
    end
    fits = used >= least and used <= most
    values[i] = added > 0 and pack('<I8I8', ends, used + added)
  else
    local expected, new
    expected, new, at = unpack_bytes('<I4c0I4c0', steps, at + 1)
    fits = expected == (old and unpack_bytes('<I8', old) > now and old or '')
    kinds[i], values[i] = kind, new ~= expected and new
    held[i] = fits or old
  end
  local yields = claims and claims[i] and tonumber(claims[i]) < rank
  if yields and values[i] then
    status = CLAIMED
  elseif not fits then
    status = math.max(status, DIFFERS)
    differing[#differing + 1] = not yields and KEYS[first + i] or nil
  end
end

if status ~= APPLIED then
  if claim_life > 0 and #differing > 0 then
    for _, key in ipairs(differing) do
      call('HSET', KEYS[2], key, rank)
    end
    call('PEXPIRE', KEYS[2], claim_life, 'NX')
  end
  return { status, held }
end

local wrote = false
for i = 1, count do
  local key, value, kind = KEYS[first + i], values[i], kinds[i]
  if value then
    wrote = true
    if keeps_expiry[i] then
      call('SET', key, value, 'KEEPTTL')
    elseif value == '' then
      call('DEL', key)
    else
      local expires = unpack_bytes('<I8', value)
      if expires < never then
        call('SET', key, value, 'PX', expires - now + grace)
      else
        call('SET', key, value)
      end
    end
    if kind and kind > 0 then
      if bit.band(kind, INDEX) > 0 then
        call('ZADD', KEYS[5], 0, key)
      elseif bit.band(kind, UNINDEX) > 0 then
        call('ZREM', KEYS[5], key)
      end
      if bit.band(kind, FEED) > 0 then
        call('HINCRBY', KEYS[3], 'changes', 1)
        call('RPUSH', KEYS[4], key)
        call('LTRIM', KEYS[4], -feed_length, -1)
      end
    end
  end
  if claims and tonumber(claims[i]) == rank then
    call('HDEL', KEYS[2], key)
  end
end
if wrote then
  call('SET', KEYS[1], operation, 'PX', mark_life)
end
return { APPLIED, held }
