-- A sale as nginx users write it: one script call to Redis for each purchase. Behind a lock, it is
-- instead a read and then a write, as an app would do it.
local redis = require("nginx.redis")
---@type { host: string, port: integer, limit: integer, window: integer }
local settings = package.loaded.settings
local RESERVE_SCRIPT = [[
  if (tonumber(redis.call("GET", KEYS[1])) or 0) >= tonumber(ARGV[1]) then return 0 end
  return redis.call("INCR", KEYS[1])
]]

---@type string
local key = "sold:" .. ngx.var.http_x_user
local connection = redis:new()
assert(connection:connect(settings.host, settings.port, { pool_size = 256 }))
local is_sold ---@type boolean
if ngx.var.http_sluice_fencing_token then
  local sold = tonumber((connection:get(key))) or 0
  is_sold = sold < settings.limit and assert(connection:set(key, sold + 1)) ~= nil
else
  ---@type string
  local hash = package.loaded.reserve_hash or assert(connection:script("LOAD", RESERVE_SCRIPT))
  package.loaded.reserve_hash = hash
  is_sold = assert(connection:evalsha(hash, 1, key, settings.limit)) > 0
end
connection:set_keepalive()
if not is_sold then
  ngx.exit(429)
end
