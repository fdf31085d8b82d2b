-- A cluster-wide limit as nginx users write it: one script call to Redis for each request.
local redis = require("nginx.redis")
---@type { host: string, port: integer, limit: integer, window: integer }
local settings = package.loaded.settings

local COUNT_SCRIPT = [[
  local count = redis.call("INCR", KEYS[1])
  if count == 1 then redis.call("EXPIRE", KEYS[1], ARGV[1]) end
  return count
]]

---@type string
local key = "user:" .. ngx.var.http_x_user
local connection = redis:new()
assert(connection:connect(settings.host, settings.port, { pool_size = 256 }))

---@type string
local hash = package.loaded.count_hash or assert(connection:script("LOAD", COUNT_SCRIPT))
package.loaded.count_hash = hash

---@type number
local count = assert(connection:evalsha(hash, 1, key, settings.window))
connection:set_keepalive()
if count > settings.limit then
  ngx.exit(429)
end
