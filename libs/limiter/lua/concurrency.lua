-- Concurrency. Each pod reports its in-flight count, and never a decrement. A lost or repeated call is
-- therefore harmless, a flushed Redis is correct after the next report, and a dead pod's entry expires.

-- pod_id, in_flight, expires_at.
local ENTRY_LAYOUT = "<ddd"
local ENTRY_BYTES = 24

---@class ConcurrencyCounter: Counter
---@field pod_id number The pod that sent this batch.
---@field in_flight number That pod's in-flight count.
---@field entry_ttl number How long a pod's entry counts without another report.
---@field retry_delay number The wait that a rejected request is given, since no release can be predicted.
---@field other_pod_entries string[]
---@field other_pods_in_flight number The sum of the counts in `other_pod_entries`.

local algorithm = {}

---@param input string
---@param offset integer
---@param stored_value string|false
---@param now number
---@return ConcurrencyCounter
---@return integer next_offset
function algorithm.load_counter(input, offset, stored_value, now)
  local limit, pod_id, in_flight, entry_ttl, retry_delay, next_offset = struct.unpack("<ddddd", input, offset)
  local other_pod_entries = {}
  local other_pods_in_flight = 0
  local entries = stored_value or ""
  for entry_offset = 1, #entries, ENTRY_BYTES do
    local entry_pod_id, entry_in_flight, expires_at = struct.unpack(ENTRY_LAYOUT, entries, entry_offset)
    if entry_pod_id ~= pod_id and expires_at > now then
      other_pod_entries[#other_pod_entries + 1] = entries:sub(entry_offset, entry_offset + ENTRY_BYTES - 1)
      other_pods_in_flight = other_pods_in_flight + entry_in_flight
    end
  end
  ---@type ConcurrencyCounter
  local counter = {
    algorithm = algorithm, refund_epoch = 0, is_changed = true, limit = limit, window_ms = 0,
    pod_id = pod_id, in_flight = in_flight, entry_ttl = entry_ttl, retry_delay = retry_delay,
    other_pod_entries = other_pod_entries, other_pods_in_flight = other_pods_in_flight,
  }
  return counter, next_offset
end

---@param counter ConcurrencyCounter
---@param cost number
---@return number
function algorithm.get_wait_time(counter, cost)
  return counter.other_pods_in_flight + counter.in_flight + cost <= counter.limit and 0 or counter.retry_delay
end

---@param counter ConcurrencyCounter
---@param cost number
function algorithm.consume_tokens(counter, cost)
  counter.in_flight = counter.in_flight + cost
end

---@param counter ConcurrencyCounter
---@return number remaining
---@return number reset_micros
function algorithm.get_status(counter)
  return math.max(counter.limit - counter.other_pods_in_flight - counter.in_flight, 0), 0
end

---@param counter ConcurrencyCounter
---@param now number
---@return string value
---@return number key_ttl
function algorithm.encode_counter(counter, now)
  local pod_entry = ""
  if counter.in_flight > 0 then
    pod_entry = struct.pack(ENTRY_LAYOUT, counter.pod_id, counter.in_flight, now + counter.entry_ttl)
  end
  local value = table.concat(counter.other_pod_entries) .. pod_entry
  return value, value == "" and 0 or counter.entry_ttl
end

return algorithm
