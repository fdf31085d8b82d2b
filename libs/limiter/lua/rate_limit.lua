-- Entry script of the rate limiter: decides one pod's batch of requests.
-- src/redis_store/batch.rs encodes the input and decodes the reply.
--
-- The input and the reply are strings of little-endian doubles. Times are microseconds on this
-- server's clock, windows are milliseconds, and amounts are whole tokens. No key is written until
-- every request is decided.

---@class Counter The state of one key. Each algorithm adds its own fields.
---@field algorithm Algorithm
---@field limit number
---@field window_ms number
---@field refund_epoch number Identifies the tokens that this call consumes, for a later return.
---@field is_changed boolean Whether the key must be written.

---@class Algorithm The functions that a module exports. All but `load_counter` take the counter first.
---@field load_counter function Reads its parameters at `offset` of the input, and decodes the stored value.
---@field get_wait_time function
---@field consume_tokens function
---@field get_status function
---@field encode_counter function Returns the value to store, and its TTL.
---@field return_tokens function Rate algorithms only.
---@field get_lease_ttl function Rate algorithms only.
---@field lease_tokens function Rate algorithms only.

-- src/redis_store/script.rs generates this list from the registered algorithms.
---@type Algorithm[]
local ALGORITHMS = require("algorithms")

-- A lease may always be this fraction of the remaining tokens, however slow the rule is.
local LARGE_QUOTA_LEASE_DIVISOR = 1024

local floor, min = math.floor, math.min
local pack_struct, unpack_struct = struct.pack, struct.unpack

local server_time = redis.call("TIME")
local now = server_time[1] * 1e6 + server_time[2]
local input = ARGV[1]
local max_lease_ttl, offset = unpack_struct("<d", input)

---@type (string|false)[]
local stored_values = redis.call("MGET", unpack(KEYS))
---@type Counter[]
local counters = {}
-- For each key, the tokens that the pod expects to use within `max_lease_ttl`.
---@type number[]
local requested_tokens = {}
-- For each key, a lease is at most the remaining tokens divided by this.
---@type number[]
local lease_divisors = {}
for key_index = 1, #KEYS do
  local algorithm_index, return_count, counter
  algorithm_index, requested_tokens[key_index], lease_divisors[key_index], return_count, offset =
    unpack_struct("<dddd", input, offset)
  local algorithm = ALGORITHMS[algorithm_index]
  counter, offset = algorithm.load_counter(input, offset, stored_values[key_index], now)
  for _ = 1, return_count do
    local refund_epoch, leased_tokens, unused_tokens
    refund_epoch, leased_tokens, unused_tokens, offset = unpack_struct("<ddd", input, offset)
    algorithm.return_tokens(counter, refund_epoch, leased_tokens, unused_tokens)
    counter.is_changed = true
  end
  counters[key_index] = counter
end

---@type string[]
local reply = {}

-- A check group stands for `request_count` identical requests. Each request consumes tokens from all
-- of the group's counters or from none, and may wait for each counter up to that check's maximum.
---@type Counter[], number[], number[], number[]
local group_counters, costs, max_waits, waits = {}, {}, {}, {}
while offset <= #input do
  local request_count, check_count
  request_count, check_count, offset = unpack_struct("<dd", input, offset)
  for i = 1, check_count do
    local key_index
    key_index, costs[i], max_waits[i], offset = unpack_struct("<ddd", input, offset)
    group_counters[i] = counters[key_index]
  end

  local admitted_count = 0
  local admitted_count_index = #reply + 1
  reply[admitted_count_index] = ""
  while admitted_count < request_count do
    local has_capacity = true
    for i = 1, check_count do
      local counter = group_counters[i]
      waits[i] = counter.algorithm.get_wait_time(counter, costs[i], now)
      has_capacity = has_capacity and waits[i] <= max_waits[i]
    end
    if not has_capacity then
      break
    end
    admitted_count = admitted_count + 1
    for i = 1, check_count do
      local counter = group_counters[i]
      counter.algorithm.consume_tokens(counter, costs[i], now, waits[i])
      counter.is_changed = true
      if max_waits[i] > 0 then
        reply[#reply + 1] = pack_struct("<d", waits[i])
      end
    end
  end
  reply[admitted_count_index] = pack_struct("<d", admitted_count)
  for i = 1, check_count do
    local counter = group_counters[i]
    reply[#reply + 1] = pack_struct("<ddd", waits[i], counter.algorithm.get_status(counter, now))
  end
end

for key_index, counter in ipairs(counters) do
  local algorithm = counter.algorithm
  local leased_tokens = 0
  local lease_ttl = 0
  if requested_tokens[key_index] > 0 then
    lease_ttl = min(algorithm.get_lease_ttl(counter, now), max_lease_ttl)
    local remaining = algorithm.get_status(counter, now)
    -- Tokens that one pod leaves unused are unavailable to the others. A lease is therefore at most what
    -- the rule refills within `lease_ttl`, or a small fraction of a large quota, and a slow rule stays exact.
    local max_lease_tokens =
      math.max(counter.limit * lease_ttl / (counter.window_ms * 1000), remaining / LARGE_QUOTA_LEASE_DIVISOR)
    leased_tokens = floor(min(
      requested_tokens[key_index] * lease_ttl / max_lease_ttl,
      remaining / lease_divisors[key_index],
      max_lease_tokens
    ))
  end
  if leased_tokens > 0 then
    algorithm.lease_tokens(counter, leased_tokens, now)
  end
  reply[#reply + 1] = pack_struct("<ddd", counter.refund_epoch, leased_tokens, lease_ttl)
  if counter.is_changed or leased_tokens > 0 then
    local value, key_ttl = algorithm.encode_counter(counter, now)
    redis.call("SET", KEYS[key_index], value, "PX", floor(key_ttl / 1000) + 2)
  end
end
return table.concat(reply)
