-- TokenBucket, LeakyBucket and WarmUp. src/algorithm/token_bucket.rs has the same arithmetic, without leases.
--
-- Leased tokens may still be consumed, so the bucket refills only to its burst minus those tokens. They
-- count as leased until their pod returns the lease or, if it never does, until the next epoch has ended.

-- Levels are whole millionths of a token.
local UNITS_PER_TOKEN = 1e6
local EPOCH_MICROS = 5e5
-- level, updated_at, stored_permits; the five fields of the BucketRate that was applied;
-- epoch_end, leased_previous_epoch, leased_current_epoch.
local VALUE_LAYOUT = "<ddddddddddd"

local floor, min, max = math.floor, math.min, math.max

---@class BucketRate
---@field limit number
---@field window_ms number
---@field burst number
---@field warm_up_ms number
---@field cold_factor number

---@class TokenBucket: Counter, BucketRate
---@field level number Available tokens, in millionths. It is negative while requests are queued.
---@field updated_at number The time at which the bucket had that level.
---@field stored_permits number Unused capacity, which raises the effective cost of the next tokens.
---@field epoch_end number When the current epoch ends.
---@field leased_previous_epoch number Leased tokens that stop counting at `epoch_end`.
---@field leased_current_epoch number Leased tokens that stop counting one epoch later.

---@param rate BucketRate
---@return number threshold The stored permits below which a token has its base cost.
---@return number max_stored_permits
---@return number cooldown_rate The stored permits gained for each token that overflows.
local function get_warm_up_parameters(rate)
  local warm_up_tokens = rate.warm_up_ms * rate.limit / rate.window_ms * UNITS_PER_TOKEN
  local cooldown_rate = 0.5 + 2 / (1 + rate.cold_factor)
  return warm_up_tokens / 2, warm_up_tokens * cooldown_rate, cooldown_rate
end

---@param bucket TokenBucket
---@param rate BucketRate
---@param time number
local function refill_tokens(bucket, rate, time)
  local uncapped_level = bucket.level + floor(max(time - bucket.updated_at, 0) * (rate.limit * 1000) / rate.window_ms)
  bucket.level =
    min(uncapped_level, rate.burst * UNITS_PER_TOKEN - bucket.leased_previous_epoch - bucket.leased_current_epoch)
  bucket.updated_at = max(bucket.updated_at, time)
  if rate.warm_up_ms > 0 then
    local _, max_stored_permits, cooldown_rate = get_warm_up_parameters(rate)
    bucket.stored_permits =
      min(bucket.stored_permits + (uncapped_level - bucket.level) * cooldown_rate, max_stored_permits)
  end
end

---@param bucket TokenBucket
---@param old_rate BucketRate
local function apply_rate_change(bucket, old_rate)
  local deficit_threshold = bucket.warm_up_ms > 0 and UNITS_PER_TOKEN or 0
  if bucket.level < deficit_threshold then
    local rate_ratio = bucket.limit * old_rate.window_ms / (old_rate.limit * bucket.window_ms)
    bucket.level = deficit_threshold + floor((bucket.level - deficit_threshold) * rate_ratio)
  elseif bucket.burst ~= old_rate.burst then
    bucket.level = floor(bucket.level * bucket.burst / old_rate.burst)
  end
  local _, old_max_permits = get_warm_up_parameters(old_rate)
  local _, new_max_permits = get_warm_up_parameters(bucket)
  bucket.stored_permits = old_max_permits > 0 and bucket.stored_permits * new_max_permits / old_max_permits or 0
  bucket.is_changed = true
end

---@param bucket TokenBucket
---@param level number
---@param now number
---@return number
local function get_time_to_level(bucket, level, now)
  if bucket.level >= level then
    return 0
  end
  return math.ceil((level - bucket.level) * bucket.window_ms / (bucket.limit * 1000)) + bucket.updated_at - now
end

-- Decodes `stored_value` into `bucket`, and refills the bucket until `now` at the rate that was stored.
---@param bucket TokenBucket
---@param stored_value string
---@param now number
local function restore_state(bucket, stored_value, now)
  local limit, window_ms, burst, warm_up_ms, cold_factor
  bucket.level, bucket.updated_at, bucket.stored_permits, limit, window_ms, burst, warm_up_ms, cold_factor,
    bucket.epoch_end, bucket.leased_previous_epoch, bucket.leased_current_epoch =
    struct.unpack(VALUE_LAYOUT, stored_value)
  local is_rate_changed = limit ~= bucket.limit or window_ms ~= bucket.window_ms or burst ~= bucket.burst
    or warm_up_ms ~= bucket.warm_up_ms or cold_factor ~= bucket.cold_factor
  ---@type BucketRate
  local stored_rate = bucket
  if is_rate_changed then
    stored_rate =
      { limit = limit, window_ms = window_ms, burst = burst, warm_up_ms = warm_up_ms, cold_factor = cold_factor }
  end
  while bucket.epoch_end <= now and bucket.leased_previous_epoch + bucket.leased_current_epoch > 0 do
    refill_tokens(bucket, stored_rate, bucket.epoch_end)
    bucket.epoch_end = bucket.epoch_end + EPOCH_MICROS
    bucket.leased_previous_epoch = bucket.leased_current_epoch
    bucket.leased_current_epoch = 0
  end
  refill_tokens(bucket, stored_rate, now)
  if is_rate_changed then
    apply_rate_change(bucket, stored_rate)
  end
end

local algorithm = {}

---@param input string
---@param offset integer
---@param stored_value string|false
---@param now number
---@return TokenBucket
---@return integer next_offset
function algorithm.load_counter(input, offset, stored_value, now)
  local limit, window_ms, burst, warm_up_ms, cold_factor, next_offset = struct.unpack("<ddddd", input, offset)
  -- Every field is listed, so that the table is allocated once. More than 16 would double its size.
  ---@type TokenBucket
  local bucket = {
    algorithm = algorithm, refund_epoch = 0, is_changed = false,
    limit = limit, window_ms = window_ms, burst = burst, warm_up_ms = warm_up_ms, cold_factor = cold_factor,
    level = burst * UNITS_PER_TOKEN, updated_at = now, stored_permits = 0,
    epoch_end = 0, leased_previous_epoch = 0, leased_current_epoch = 0,
  }
  if stored_value then
    restore_state(bucket, stored_value, now)
  else
    local _, max_stored_permits = get_warm_up_parameters(bucket)
    bucket.stored_permits = max_stored_permits
  end
  bucket.epoch_end = max(bucket.epoch_end, now - math.fmod(now, EPOCH_MICROS) + EPOCH_MICROS)
  bucket.refund_epoch = bucket.epoch_end + EPOCH_MICROS
  return bucket, next_offset
end

---@param bucket TokenBucket
---@param refund_epoch number
---@param leased_tokens number Zero for a refund of tokens that were not leased.
---@param unused_tokens number
function algorithm.return_tokens(bucket, refund_epoch, leased_tokens, unused_tokens)
  if leased_tokens > 0 then
    local field = refund_epoch == bucket.epoch_end and "leased_previous_epoch"
      or refund_epoch == bucket.refund_epoch and "leased_current_epoch"
    -- If the tokens no longer count as leased, the bucket may already have refilled them.
    if not field or bucket[field] < leased_tokens * UNITS_PER_TOKEN then
      return
    end
    bucket[field] = bucket[field] - leased_tokens * UNITS_PER_TOKEN
  end
  bucket.level = min(
    bucket.level + unused_tokens * UNITS_PER_TOKEN,
    bucket.burst * UNITS_PER_TOKEN - bucket.leased_previous_epoch - bucket.leased_current_epoch
  )
end

---@param bucket TokenBucket
---@param cost number
---@param now number
---@return number
function algorithm.get_wait_time(bucket, cost, now)
  return get_time_to_level(bucket, min(cost, bucket.burst) * UNITS_PER_TOKEN, now)
end

---@param bucket TokenBucket
---@param cost number
function algorithm.consume_tokens(bucket, cost)
  local effective_cost = cost * UNITS_PER_TOKEN
  if bucket.stored_permits > 0 then
    local threshold, max_stored_permits = get_warm_up_parameters(bucket)
    local excess_before = max(bucket.stored_permits - threshold, 0)
    local excess_after = max(bucket.stored_permits - effective_cost - threshold, 0)
    bucket.stored_permits = max(bucket.stored_permits - effective_cost, 0)
    local area = (bucket.cold_factor - 1) * (excess_before - excess_after) * (excess_before + excess_after)
    effective_cost = effective_cost + floor(area / (2 * (max_stored_permits - threshold)))
  end
  bucket.level = bucket.level - effective_cost
end

---@param bucket TokenBucket
---@param now number
---@return number remaining
---@return number reset_micros
function algorithm.get_status(bucket, now)
  return max(floor(bucket.level / UNITS_PER_TOKEN), 0), get_time_to_level(bucket, bucket.burst * UNITS_PER_TOKEN, now)
end

-- Above the warm-up threshold each token has a different cost, so none is leased.
---@param bucket TokenBucket
---@return number
function algorithm.get_lease_ttl(bucket)
  local threshold = get_warm_up_parameters(bucket)
  return bucket.stored_permits > threshold and 0 or EPOCH_MICROS
end

---@param bucket TokenBucket
---@param token_count number
function algorithm.lease_tokens(bucket, token_count)
  algorithm.consume_tokens(bucket, token_count)
  bucket.leased_current_epoch = bucket.leased_current_epoch + token_count * UNITS_PER_TOKEN
end

---@param bucket TokenBucket
---@param now number
---@return string value
---@return number key_ttl The time until the bucket equals a new one.
function algorithm.encode_counter(bucket, now)
  local _, max_stored_permits, cooldown_rate = get_warm_up_parameters(bucket)
  local idle_level = bucket.burst * UNITS_PER_TOKEN + (max_stored_permits - bucket.stored_permits) / cooldown_rate
  local key_ttl = get_time_to_level(bucket, idle_level, now)
  if bucket.leased_previous_epoch + bucket.leased_current_epoch > 0 then
    key_ttl = key_ttl + 2 * EPOCH_MICROS
  end
  local value = struct.pack(VALUE_LAYOUT, bucket.level, bucket.updated_at, bucket.stored_permits,
    bucket.limit, bucket.window_ms, bucket.burst, bucket.warm_up_ms, bucket.cold_factor,
    bucket.epoch_end, bucket.leased_previous_epoch, bucket.leased_current_epoch)
  return value, key_ttl
end

return algorithm
