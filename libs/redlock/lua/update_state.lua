-- Writes a term and a token floor to this node, and may admit the node or reset it.
--
-- The term and the floor only increase, except that a reset replaces the term. Both are stored as the
-- strings that the client sent, which preserves every digit. src/codec.rs encodes the arguments.
local node_key = KEYS[1]
local joining_key = KEYS[2]
local run_id = ARGV[1]
local term_number = ARGV[2]
local from_set = ARGV[3]
local to_set = ARGV[4]
local is_joint = ARGV[5]
local is_member = ARGV[6]
local token_floor = ARGV[7]
local admission_nonce = ARGV[8]
local replaced_term_number = ARGV[9]

-- Returns -1 for a missing field.
---@param field string
---@return number
local function read_number(field)
  return tonumber(redis.call("HGET", node_key, field)) or -1
end

for _, field in ipairs({ "floor", "top" }) do
  if tonumber(token_floor) > read_number(field) then
    redis.call("HSET", node_key, field, token_floor)
  end
end

-- If two reconfigurations have the same term number, the first to arrive stays. If two initial terms
-- compete, the larger set id wins, so that every node keeps the same one.
local stored_term_number = read_number("term")
local is_reset = tonumber(replaced_term_number) == stored_term_number
local is_newer = tonumber(term_number) > stored_term_number
if is_reset or is_newer or (stored_term_number == 0 and tonumber(to_set) > read_number("to")) then
  local time = redis.call("TIME")
  local now = string.format("%.0f", time[1] * 1e6 + time[2])
  redis.call(
    "HSET", node_key,
    "term", term_number,
    "from", from_set,
    "to", to_set,
    "joint", is_joint,
    "member", is_member,
    "term-since", now
  )
  if is_reset then
    redis.call("HDEL", node_key, "admitted", "joining")
  end
end

-- If the node lost its data again after the client's poll, the nonce differs and the recovery continues.
if redis.call("HGET", node_key, "joining") == run_id and redis.call("HGET", node_key, "nonce") == admission_nonce then
  redis.call("HSET", node_key, "admitted", run_id)
  redis.call("HDEL", node_key, "joining", "nonce", "joining-since")
  redis.call("DEL", joining_key)
end
return 1
