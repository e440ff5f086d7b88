#!lua
-- Puts the secret and the format in place if they are missing. Returns them, the time, and the latest changes.
-- The first line declares that it may write, so a server that is read-only or full refuses it.
-- KEYS: the meta and the feed. ARGV: a secret, the format, a random number, and how many changes were seen.
redis.call('HSETNX', KEYS[1], 'secret', ARGV[1])
redis.call('HSETNX', KEYS[1], 'format', ARGV[2])
redis.call('HSETNX', KEYS[1], 'life', ARGV[3])
local meta = redis.call('HMGET', KEYS[1], 'secret', 'format', 'life', 'changes')
local changes = tonumber(meta[4]) or 0
local unseen = changes - (tonumber(ARGV[4]) or changes)
local changed = unseen > 0 and redis.call('LRANGE', KEYS[2], -unseen, -1) or {}
local time = redis.call('TIME')
return { meta[1], meta[2], meta[3], changes, changed, time[1] * 1000 + math.floor(time[2] / 1000) }
