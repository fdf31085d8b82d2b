-- FixedWindow and SlidingWindow. src/algorithm/window.rs has the same arithmetic.
--
-- A lease is counted in the current sub-window and expires with it, so leased tokens need no count of their own.

local SUB_WINDOW_COUNT = 128

local min, max = math.min, math.max

---@class Window: Counter
---@field is_sliding boolean
---@field sub_windows number[] From `first_index` on, pairs of an end time and a count, oldest first.
---@field first_index integer
---@field total_count number The sum of the counts.
---@field blocked_until number The start time of a queued request. No request is admitted before it.
---@field retention number How long a sub-window counts after it has ended.

---@param window Window
---@param time number
---@return number
local function get_sub_window_end(window, time)
  local length = window.is_sliding and math.ceil(window.window_ms * 1000 / SUB_WINDOW_COUNT) or window.window_ms * 1000
  return time - math.fmod(time, length) + length
end

---@param window Window
---@param retention number
---@param time number
local function remove_expired_sub_windows(window, retention, time)
  local sub_windows = window.sub_windows
  while sub_windows[window.first_index] and sub_windows[window.first_index] + retention <= time do
    window.total_count = window.total_count - sub_windows[window.first_index + 1]
    window.first_index = window.first_index + 2
  end
end

local algorithm = {}

-- The stored value is a list of doubles: window_ms, retention, blocked_until, total_count, and then the sub-windows.
---@param input string
---@param offset integer
---@param stored_value string|false
---@param now number
---@return Window
---@return integer next_offset
function algorithm.load_counter(input, offset, stored_value, now)
  local limit, window_ms, sliding_flag, next_offset = struct.unpack("<ddd", input, offset)
  local is_sliding = sliding_flag == 1
  local retention = is_sliding and window_ms * 1000 or 0
  local values = { window_ms, retention, 0, 0 }
  if stored_value then
    values = { struct.unpack("<" .. string.rep("d", #stored_value / 8), stored_value) }
    -- The last result of `struct.unpack` is the next offset.
    values[#values] = nil
  end
  ---@type Window
  local window = {
    algorithm = algorithm, refund_epoch = 0, is_changed = false,
    limit = limit, window_ms = window_ms, is_sliding = is_sliding, retention = retention,
    blocked_until = values[3], total_count = values[4], sub_windows = values, first_index = 5,
  }
  local current_end = get_sub_window_end(window, now)
  window.refund_epoch = current_end

  local stored_window_ms = values[1]
  local stored_retention = values[2]
  remove_expired_sub_windows(window, stored_retention, now)
  if stored_window_ms ~= window_ms or stored_retention ~= retention then
    for i = window.first_index, #values, 2 do
      values[i] = is_sliding and min(values[i], current_end) or current_end
    end
    window.is_changed = true
    remove_expired_sub_windows(window, retention, now)
  end
  return window, next_offset
end

---@param window Window
---@param refund_epoch number The end of the sub-window in which the tokens were counted.
---@param _leased_tokens number
---@param unused_tokens number
function algorithm.return_tokens(window, refund_epoch, _leased_tokens, unused_tokens)
  local sub_windows = window.sub_windows
  for i = #sub_windows - 1, window.first_index, -2 do
    if sub_windows[i] == refund_epoch then
      local returned_tokens = min(unused_tokens, sub_windows[i + 1])
      sub_windows[i + 1] = sub_windows[i + 1] - returned_tokens
      window.total_count = window.total_count - returned_tokens
      return
    end
  end
end

---@param window Window
---@param cost number
---@param now number
---@return number
function algorithm.get_wait_time(window, cost, now)
  local start_time = max(now, window.blocked_until)
  local total_count = window.total_count
  local i = window.first_index
  while total_count > 0 and total_count + cost > window.limit do
    start_time = max(start_time, window.sub_windows[i] + window.retention)
    total_count = total_count - window.sub_windows[i + 1]
    i = i + 2
  end
  return start_time - now
end

---@param window Window
---@param cost number
---@param now number
---@param wait number
function algorithm.consume_tokens(window, cost, now, wait)
  if wait > 0 then
    window.blocked_until = now + wait
    remove_expired_sub_windows(window, window.retention, window.blocked_until)
  end
  local sub_windows = window.sub_windows
  local end_time = get_sub_window_end(window, now + wait)
  local last_index = #sub_windows - 1
  if last_index >= window.first_index and sub_windows[last_index] >= end_time then
    sub_windows[last_index + 1] = sub_windows[last_index + 1] + cost
  else
    sub_windows[last_index + 2] = end_time
    sub_windows[last_index + 3] = cost
  end
  window.total_count = window.total_count + cost
end

---@param window Window
---@param now number
---@return number remaining
---@return number reset_micros
function algorithm.get_status(window, now)
  local last_index = #window.sub_windows - 1
  local remaining = window.blocked_until > now and 0 or max(window.limit - window.total_count, 0)
  return remaining, last_index >= window.first_index and window.sub_windows[last_index] + window.retention - now or 0
end

---@param window Window
---@param now number
---@return number
function algorithm.get_lease_ttl(window, now)
  return window.refund_epoch - now
end

---@param window Window
---@param token_count number
---@param now number
function algorithm.lease_tokens(window, token_count, now)
  algorithm.consume_tokens(window, token_count, now, 0)
end

---@param window Window
---@param now number
---@return string value
---@return number key_ttl
function algorithm.encode_counter(window, now)
  local layout = "<" .. string.rep("d", #window.sub_windows - window.first_index + 5)
  local _, key_ttl = algorithm.get_status(window, now)
  local value = struct.pack(layout, window.window_ms, window.retention, window.blocked_until, window.total_count,
    unpack(window.sub_windows, window.first_index))
  return value, key_ttl
end

return algorithm
