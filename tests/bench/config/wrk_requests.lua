-- A wrk script that sends each client's headers in round-robin order, and prints a summary as JSON.
-- The first argument is a file with one client on each line. With four more arguments, it checks every
-- response. They are the start position in the file as a fraction, the text of the expected body, how
-- often that text repeats, and the status of a rejection.

---@type string[]
local requests = {}
local index = 0
---@type WrkThread
local worker

-- This variable is global, so that `done` can read it from the worker thread.
unexpected_count = 0

---@param thread WrkThread
function setup(thread)
  worker = thread
end

---@param arguments string[]
function init(arguments)
  for line in io.lines(arguments[1]) do
    local headers = line:gsub("\t", "\r\n")
    requests[#requests + 1] = "GET " .. wrk.path .. " HTTP/1.1\r\nHost: shop-700\r\n" .. headers .. "\r\n\r\n"
  end
  if arguments[2] then
    index = math.floor(#requests * (tonumber(arguments[2]) or 0))
    local expected_body = arguments[3]:rep(tonumber(arguments[4]) or 1)
    local rejection_status = tonumber(arguments[5])
    response = function(status, _, body)
      local is_expected = status == 200 and body == expected_body or status ~= 200 and status == rejection_status
      if not is_expected then
        unexpected_count = unexpected_count + 1
      end
    end
  end
end

---@return string
function request()
  index = index % #requests + 1
  return requests[index]
end

---@param summary WrkSummary
function done(summary)
  local errors = summary.errors
  local failed_count = errors.connect + errors.read + errors.write + errors.timeout
  local template = '{"requests": %d, "bytes": %.0f, "rejected": %d, "failed": %d, "unexpected": %d}'
  print(template:format(summary.requests, summary.bytes, errors.status, failed_count, worker:get("unexpected_count")))
end
