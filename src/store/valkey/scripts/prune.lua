#!lua
-- Takes records that have expired out of the index. KEYS: the index, then the records.
for i = 2, #KEYS do
  if redis.call('EXISTS', KEYS[i]) == 0 then
    redis.call('ZREM', KEYS[1], KEYS[i])
  end
end
return 0
