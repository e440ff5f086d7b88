#!lua
-- Returns whether a sender's last operation was applied. If it was not, it never will be, however late it arrives.
-- KEYS: the sender's mark. ARGV: the operation and the mark's life.
if tonumber(redis.call('GET', KEYS[1])) == tonumber(ARGV[1]) then
  return 1
end
redis.call('SET', KEYS[1], ARGV[1] + 1, 'PX', ARGV[2])
return 0
