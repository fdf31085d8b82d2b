-- Executes one sidecar's batch of operations on one ledger partition. src/operation.rs encodes the
-- operations, and src/reply.rs decodes the replies.
--
-- KEYS[1] is the partition's hash. It holds the partition's metadata, in fields that start with @, and all of
-- its stock counters. Because it is one key, it is lost completely or not at all. KEYS[2] is the calling
-- sidecar's undo log. The remaining KEYS belong, in order, to the operations that need them.
local RECOVERY_DELAY_MS = 3000
local UNDO_LOG_TTL_MS = 7 * 86400 * 1000
-- Above this multiple of maxmemory, even the response of a request that has executed is not stored.
local OVERFLOW_FRACTION = 2
local partition_key = KEYS[1]
local undo_log_key = KEYS[2]
local argument_index = 0
local key_index = 2

---@return string
local function read_string_arg()
  argument_index = argument_index + 1
  return ARGV[argument_index]
end

---@return number
local function read_number_arg()
  return tonumber(read_string_arg()) or 0
end

---@return boolean
local function read_boolean_arg()
  return read_string_arg() == "1"
end

---@return string
local function read_key()
  key_index = key_index + 1
  return KEYS[key_index]
end

---@type table<string, string|number|false>
local field_cache = {}
-- The fields that are written to the hash at the end of the call.
---@type table<string, string|number>
local dirty_fields = {}

---@param field string
---@return string|number|false
local function get_field(field)
  if field_cache[field] == nil then
    field_cache[field] = redis.call("HGET", partition_key, field)
  end
  return field_cache[field]
end

---@param field string
---@return number
local function get_number(field)
  return tonumber(get_field(field)) or 0
end

---@param field string
---@param value string|number
local function set_field(field, value)
  field_cache[field] = value
  dirty_fields[field] = value
end

local is_writable = false

-- Above maxmemory, Redis rejects a script's first write if that write could allocate, and no later write. This
-- script applies its own memory limits, so its first write deletes a field that never exists.
---@param ... string
local function execute_write(...)
  if not is_writable then
    redis.call("HDEL", partition_key, "@none")
    is_writable = true
  end
  redis.call(...)
end

---@type number?
local memory_fraction

-- Returns used_memory / maxmemory, or 0 if there is no maxmemory.
---@return number
local function get_memory_fraction()
  if not memory_fraction then
    ---@type string
    local info = redis.call("INFO", "memory")
    local max_bytes = tonumber(info:match("\nmaxmemory:(%d+)")) or 0
    memory_fraction = max_bytes > 0 and (tonumber(info:match("\nused_memory:(%d+)")) or 0) / max_bytes or 0
  end
  return memory_fraction
end

local run_id = read_string_arg()
-- A value that changes with each eviction. It is empty if the sidecar has observed none.
local eviction_marker = read_string_arg()
-- This flag is up to a second old, which is recent enough for stock, because a reservation adds few bytes.
local has_free_memory = read_boolean_arg()
local new_incarnation = read_string_arg()
-- The latest checkpoint that the sidecar knows.
local checkpoint_generation = read_number_arg()
local checkpoint_write_count = read_number_arg()
local checkpoint_incarnation = read_string_arg()
-- The sequence number of this call, and that of the last call whose reply the sidecar received.
local sequence = read_number_arg()
local acknowledged_sequence = read_number_arg()
-- At or above this fraction of maxmemory, no new record is created.
local max_memory_fraction = read_number_arg() / 100
local time = redis.call("TIME")
local now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
local has_written = false

---@return boolean
local function has_lost_data()
  return (get_field("@broken") or "") ~= ""
end

-- @life identifies an incarnation: one run of the Redis process. When run_id changes, the last value of @writes
-- is saved in @end:<incarnation>. A sidecar can then detect that its checkpoint was rolled back, even after
-- other sidecars have written more.
if not get_field("@life") then
  set_field("@life", new_incarnation)
  set_field("@run", run_id)
  set_field("@evictions", eviction_marker)
elseif get_field("@run") ~= run_id then
  set_field("@end:" .. get_field("@life"), string.format("%.0f", get_number("@writes")))
  set_field("@life", new_incarnation)
  set_field("@run", run_id)
  -- The delay lets every running sidecar verify its checkpoint before any new operation is accepted.
  set_field("@opens", now_ms + RECOVERY_DELAY_MS)
end

-- The values of @broken are stored, and sidecars of every version show them to users.
if checkpoint_incarnation ~= "" and get_number("@generation") <= checkpoint_generation and not has_lost_data() then
  local write_count = get_field("@life") == checkpoint_incarnation and get_number("@writes")
    or tonumber(get_field("@end:" .. checkpoint_incarnation))
  if get_number("@generation") < checkpoint_generation or not write_count or write_count < checkpoint_write_count then
    set_field("@broken", "was wiped or rolled back")
  end
end
if eviction_marker ~= "" and eviction_marker ~= get_field("@evictions") and not has_lost_data() then
  set_field("@broken", "has evicted keys")
end

---@return boolean
local function is_available()
  return not has_lost_data() and now_ms >= get_number("@opens")
end

-- Each `set` adjustment starts an epoch. A counter that an administrator has set already accounts for earlier
-- reservations, so neither a rollback nor a refund from an earlier epoch may change it.
local epoch = get_number("@epoch")

---@param field string
---@param earlier_epoch number
---@return boolean
local function was_set_since(field, earlier_epoch)
  return get_number(field .. "@") > earlier_epoch
end

-- The undo log holds the sequence number, generation and epoch of the sidecar's last logged call, and each delta
-- that the call applied to a counter. A call whose reply was lost is rolled back by the next call, and a call that
-- arrives after a later one is rejected.
---@type string
local undo_entry = redis.call("MGET", undo_log_key)[1] or "0 0 0"
local logged_sequence, logged_generation, logged_epoch, logged_deltas = undo_entry:match("^(%d+) (%d+) (%d+)(.*)")
if (tonumber(logged_sequence) or 0) >= sequence then
  return redis.error_reply("STALE a later call of this sidecar has run")
end
local is_reply_lost = (tonumber(logged_sequence) or 0) > acknowledged_sequence
if is_reply_lost and tonumber(logged_generation) == get_number("@generation") and not has_lost_data() then
  for field, delta in logged_deltas:gmatch(" (%S+) (%S+)") do
    if not was_set_since(field, tonumber(logged_epoch) or 0) then
      set_field(field, math.max(0, get_number(field) - (tonumber(delta) or 0)))
      has_written = true
    end
  end
end

-- This call's part of the undo log.
---@type string[]
local deltas = {}
local has_refunded_units = false

---@param field string
---@param delta number
local function add_to_sold_count(field, delta)
  set_field(field, get_number(field) + delta)
  deltas[#deltas + 1] = string.format(" %s %.0f", field, delta)
  has_written = true
end

-- Each operation reads its own arguments, and returns false if the partition cannot accept it.
---@type table<string, fun(): any>
local operations = {}

-- Reserves stock for a number of identical requests. Each request gets all of its items or none, unless it is
-- forced. Returns the number of requests that were granted, followed by each item's available units before the call.
function operations.reserve_stock()
  local is_forced = read_boolean_arg()
  local item_count = read_number_arg()
  local fields = {}
  local costs = {}
  local reply = { 0 }
  local max_granted_count = math.huge
  for index = 1, item_count do
    local field = read_string_arg()
    local limit = read_number_arg()
    local cost = read_number_arg()
    local available_units = limit + get_number(field .. "+") - get_number(field)
    fields[index] = field
    costs[index] = cost
    reply[index + 1] = available_units
    if not is_forced then
      max_granted_count = math.min(max_granted_count, math.max(0, math.floor(available_units / cost)))
    end
  end
  local request_count = read_number_arg()
  local granted_count = math.min(max_granted_count, request_count)
  if not is_available() or granted_count > 0 and not has_free_memory then
    return false
  end
  if granted_count > 0 then
    for index = 1, item_count do
      add_to_sold_count(fields[index], costs[index] * granted_count)
    end
  end
  reply[1] = granted_count
  return reply
end

function operations.refund_stock()
  local reserved_generation = read_number_arg()
  local reserved_epoch = read_number_arg()
  local item_count = read_number_arg()
  -- After data loss, a counter has the value that an administrator has set, so older refunds do not apply.
  local is_applicable = reserved_generation == get_number("@generation") and not has_lost_data()
  for _ = 1, item_count do
    local field = read_string_arg()
    local cost = read_number_arg()
    if is_applicable and not was_set_since(field, reserved_epoch) then
      add_to_sold_count(field, -math.min(cost, get_number(field)))
      has_refunded_units = true
    end
  end
  return 1
end

-- Returns the units sold and the units added by restocking. It also runs after data loss, so that an
-- administrator can repair the counters.
function operations.adjust_stock()
  local action = read_string_arg()
  local field = read_string_arg()
  local amount = read_number_arg()
  local added_units = tonumber(read_string_arg())
  local idempotency_ttl_ms = read_number_arg()
  local idempotency_key = idempotency_ttl_ms > 0 and read_key()
  if action ~= "read" and not (idempotency_key and redis.call("MGET", idempotency_key)[1]) then
    if action == "restock" then
      set_field(field .. "+", get_number(field .. "+") + amount)
    else
      set_field(field, action == "set" and amount or math.max(0, get_number(field) - amount))
    end
    if action == "set" then
      set_field("@epoch", get_number("@epoch") + 1)
      set_field(field .. "@", get_number("@epoch"))
    end
    if added_units then
      set_field(field .. "+", added_units)
    end
    if idempotency_key then
      execute_write("SET", idempotency_key, "", "PX", string.format("%.0f", idempotency_ttl_ms))
    end
    has_written = true
  end
  return { get_number(field), get_number(field .. "+") }
end

-- An idempotency record starts with a prefix: the request's fingerprint and the executor's id, 32 characters
-- each. Its state follows: R and the expiry of the executor's lease, D and the response, or U if the outcome is
-- unknown. The optional claim key is an empty key whose name does not depend on the client, and which has the
-- same TTL as the record.
---@param record_key string
---@param claim_key string|false
---@param record_prefix string
---@param state string
---@param ttl_ms number
local function store_record(record_key, claim_key, record_prefix, state, ttl_ms)
  execute_write("SET", record_key, record_prefix .. state, "PX", string.format("%.0f", ttl_ms))
  if claim_key then
    execute_write("SET", claim_key, "", "PX", string.format("%.0f", ttl_ms))
  end
  has_written = true
end

-- Creates a record if there is none. Returns a status and, for "completed", the stored response.
function operations.begin_record()
  local record_key = read_key()
  local claim_key = read_boolean_arg() and read_key()
  local fingerprint = read_string_arg()
  local executor_id = read_string_arg()
  local exact_fingerprint = read_string_arg()
  local lease_ms = read_number_arg()
  local retention_ms = read_number_arg()
  local may_start = read_boolean_arg()
  if not is_available() then
    return false
  end
  ---@type string|false
  local record = redis.call("MGET", record_key)[1]
  if not record then
    if claim_key and redis.call("MGET", claim_key)[1] then
      return { "claimed", "" }
    elseif not may_start then
      return { "not_started", "" }
    elseif get_memory_fraction() >= max_memory_fraction then
      return false
    end
    local state = string.format("R%.0f", now_ms + lease_ms)
    store_record(record_key, claim_key, fingerprint .. executor_id, state, lease_ms + retention_ms)
    return { "started", "" }
  elseif record:sub(1, 32) ~= fingerprint and record:sub(1, 32) ~= exact_fingerprint then
    return { "mismatch", "" }
  elseif record:sub(65, 65) == "D" then
    return { "completed", record:sub(66) }
  end
  return { (tonumber(record:sub(66)) or 0) > now_ms and "running" or "unknown", "" }
end

-- Updates a record only if it is running and belongs to this executor, so a late renewal changes nothing.
function operations.update_record()
  local record_key = read_key()
  local claim_key = read_boolean_arg() and read_key()
  local action = read_string_arg()
  local record_prefix = read_string_arg()
  local retention_ms = read_number_arg()
  local lease_ms = read_number_arg()
  local response = read_string_arg()
  ---@type string|false
  local record = redis.call("MGET", record_key)[1]
  if record and record:sub(1, 65) == record_prefix .. "R" then
    if action == "delete" then
      execute_write("DEL", record_key, claim_key or record_key)
      has_written = true
    elseif action == "renew" then
      local state = string.format("R%.0f", now_ms + lease_ms)
      store_record(record_key, claim_key, record_prefix, state, lease_ms + retention_ms)
    elseif action == "complete" and get_memory_fraction() >= OVERFLOW_FRACTION then
      return false
    else
      local state = action == "complete" and "D" .. response or "U"
      store_record(record_key, claim_key, record_prefix, state, retention_ms)
    end
  end
  return 1
end

-- Clears the data-loss flag. Returns 1 if it was set.
function operations.reset_partition()
  if not has_lost_data() then
    return 0
  end
  -- The clock is included because the highest generation may be known only to a disconnected sidecar.
  set_field("@generation", math.max(now_ms, get_number("@generation") + 1, checkpoint_generation + 1))
  set_field("@evictions", eviction_marker)
  set_field("@broken", "")
  return 1
end

local replies = {}
while argument_index < #ARGV do
  replies[#replies + 1] = operations[read_string_arg()]()
end
if deltas[1] or logged_deltas ~= "" or sequence > acknowledged_sequence + 1 then
  local new_entry = string.format("%.0f %.0f %.0f", sequence, get_number("@generation"), epoch) .. table.concat(deltas)
  if has_refunded_units then
    -- The sidecar retries a refund whose reply was lost, so this entry must not expire before it is rolled back.
    execute_write("SET", undo_log_key, new_entry)
  else
    execute_write("SET", undo_log_key, new_entry, "PX", string.format("%.0f", UNDO_LOG_TTL_MS))
  end
end
if has_written then
  set_field("@writes", get_number("@writes") + 1)
end

---@type string[]
local hset_arguments = {}
for field, value in pairs(dirty_fields) do
  if value == 0 then
    execute_write("HDEL", partition_key, field)
  else
    hset_arguments[#hset_arguments + 1] = field
    -- Lua's default conversion keeps only 14 digits.
    hset_arguments[#hset_arguments + 1] = type(value) == "number" and string.format("%.0f", value) or tostring(value)
  end
  if #hset_arguments >= 1000 then
    execute_write("HSET", partition_key, unpack(hset_arguments))
    hset_arguments = {}
  end
end
if hset_arguments[1] then
  execute_write("HSET", partition_key, unpack(hset_arguments))
end
local partition_status = {
  get_number("@generation"),
  get_number("@writes"),
  get_field("@life"),
  get_field("@broken") or "",
  is_available() and 1 or 0,
}
return { partition_status, epoch, replies }
