-- Records a client's heartbeat and returns the state of this node. If the node may have lost data, the
-- script starts its recovery delay.
--
-- Times are in microseconds. src/codec.rs encodes the arguments and decodes the reply.
local node_key = KEYS[1]
local joining_key = KEYS[2]
local run_id = ARGV[1]
local new_nonce = ARGV[2]
-- The ids of the two node sets in the client's quorum, as "OLD+NEW". Empty if the client has no quorum.
local client_sets = ARGV[3]
local max_ttl = tonumber(ARGV[4]) or 0
local heartbeat_timeout = tonumber(ARGV[5]) or 0

local time = redis.call("TIME")
local now = time[1] * 1e6 + time[2]

-- Returns 0 for a missing field.
---@param field string
---@return number
local function read_number(field)
  return tonumber(redis.call("HGET", node_key, field)) or 0
end

---@param field string
---@param value number
local function write_number(field, value)
  redis.call("HSET", node_key, field, string.format("%.0f", value))
end

-- Returns the time since the timestamp in `field`.
---@param field string
---@return number
local function get_elapsed(field)
  return math.max(0, now - read_number(field))
end

-- After maxTTL is lowered, the old value stays until the leases that were granted under it have expired.
if max_ttl >= read_number("longest") or now > read_number("longest-until") then
  write_number("longest", max_ttl)
  write_number("longest-until", now + max_ttl + heartbeat_timeout)
end

local to_set = redis.call("HGET", node_key, "to") or ""
local is_term_in_use = redis.call("HGET", node_key, "using") == to_set .. "+" .. to_set
  and get_elapsed("used") < heartbeat_timeout

if client_sets ~= "" then
  write_number("used", now)
  if redis.call("HGET", node_key, "using") ~= client_sets then
    redis.call("HSET", node_key, "using", client_sets)
    write_number("using-since", now)
  end
end

local recovery_nonce = ""
-- If the hash is missing or another Redis process wrote it, this process may have lost leases.
if redis.call("HGET", node_key, "admitted") ~= run_id then
  if redis.call("HGET", node_key, "joining") ~= run_id then
    redis.call("HSET", node_key, "joining", run_id, "nonce", new_nonce)
    write_number("joining-since", now)
  end
  recovery_nonce = redis.call("HGET", node_key, "nonce")
  if client_sets ~= "" then
    -- A rolling restart waits until this key is deleted or expires. The chart's startup probe reads it.
    redis.call("SET", joining_key, "", "PX", heartbeat_timeout / 1000)
  end
end

return {
  {
    recovery_nonce,
    get_elapsed("joining-since"),
    read_number("top"),
    now,
    read_number("longest"),
    get_elapsed("using-since"),
    get_elapsed("used"),
  },
  {
    read_number("term"),
    read_number("from"),
    read_number("to"),
    read_number("joint"),
    read_number("member"),
    get_elapsed("term-since"),
    is_term_in_use and 1 or 0,
  },
}
