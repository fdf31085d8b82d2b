-- Executes a batch of one client's lock operations on one node, and returns a reply for each.
-- src/codec.rs encodes the arguments and decodes the replies.
--
-- KEYS[1] is the node's hash, and each further key is the lock of one operation. A lock is one string of
-- packed entries, each a holder or a waiter. Times are in microseconds on this node's clock.

-- Opcodes: `Opcode` in src/codec.rs.
local ACQUIRE = 1
local SET_TOKEN = 2
local EXTEND = 3
local RESTORE = 4
local RELEASE = 5
local WAIT = 6

-- Reply codes: `reply_code` in src/codec.rs.
local UNAVAILABLE = 0
local GRANTED = 1
local TOKEN_REJECTED = 2
local DENIED = 3

local SHARED_SLOT = -1
local MAX_READERS = 1000
local ENTRY_BYTES = 40
local pack_struct = struct.pack
local unpack_struct = struct.unpack

---@class LockEntry
---@field id number The attempt id of a holder, or the client id of a waiter.
---@field slot number The semaphore slot, or SHARED_SLOT.
---@field enqueued_at number The timestamp that orders a waiter. It is 0 for a holder.
---@field writer_enqueued_at number The timestamp of the first writer in the waiter's client, or 0.
---@field expires_at number

---@class Lock
---@field holders LockEntry[]
---@field waiters LockEntry[] In queue order. Each entry represents the head of one client's wait queue.
---@field permits number
---@field is_modified boolean

local run_id = ARGV[1]
local channel_prefix = ARGV[2]
local input = ARGV[3]
local client_id, max_token_lead, offset = unpack_struct("<dd", input)
local time = redis.call("TIME")
local now = time[1] * 1e6 + time[2]

-- Locks share 4096 token fields, named by the last three hex digits of their digests, so the memory for
-- tokens is bounded.
local fields = { "admitted", "floor", "top", "from", "to", "joint" }
local NODE_FIELD_COUNT = #fields
for index = 2, #KEYS do
  fields[NODE_FIELD_COUNT + index - 1] = KEYS[index]:sub(-3)
end
---@type (string|false)[]
local node_state = redis.call("HMGET", KEYS[1], unpack(fields))
---@type (string|false)[]
local stored_locks = redis.call("MGET", unpack(KEYS, 2))
local is_admitted = node_state[1] == run_id
local token_floor = tonumber(node_state[2]) or 0
local node_max_token = tonumber(node_state[3]) or 0
-- This node votes only for a client whose quorum includes both of these node sets.
local required_new_set = tonumber(node_state[5])
local required_old_set = node_state[6] == "1" and tonumber(node_state[4]) or required_new_set

-- Table allocation and collection dominate this script's run time, so all locks without waiters share
-- this table. It must stay empty.
---@type LockEntry[]
local EMPTY_WAITERS = {}

-- Decodes a stored lock, without its expired entries.
---@param value string|false
---@return Lock
local function decode_lock(value)
  -- The nil preallocates one array element.
  local holders = { nil }
  local waiters = EMPTY_WAITERS
  for entry_offset = 1, value and #value or 0, ENTRY_BYTES do
    local id, slot, enqueued_at, writer_enqueued_at, expires_at = unpack_struct("<ddddd", value or "", entry_offset)
    if expires_at > now then
      if enqueued_at > 0 and waiters == EMPTY_WAITERS then
        waiters = {}
      end
      local entries = enqueued_at == 0 and holders or waiters
      entries[#entries + 1] = {
        id = id,
        slot = slot,
        enqueued_at = enqueued_at,
        writer_enqueued_at = writer_enqueued_at,
        expires_at = expires_at,
      }
    end
  end
  return { holders = holders, waiters = waiters, permits = 1, is_modified = false }
end

---@param entries LockEntry[]
---@param field string
---@param value number
---@return integer?
local function find_index(entries, field, value)
  for index = 1, #entries do
    if entries[index][field] == value then
      return index
    end
  end
end

-- Returns whether `waiter` is before the client `id` in the queue. The client id breaks a tie.
---@param waiter LockEntry
---@param id number
---@param enqueued_at number
---@return boolean
local function is_ahead(waiter, id, enqueued_at)
  return waiter.enqueued_at < enqueued_at or (waiter.enqueued_at == enqueued_at and waiter.id < id)
end

-- Returns whether the lock is held exclusively and `is_shared` is true, or the reverse.
---@param lock Lock
---@param is_shared boolean
---@return boolean
local function has_conflicting_mode(lock, is_shared)
  return lock.holders[1] ~= nil and (lock.holders[1].slot == SHARED_SLOT) ~= is_shared
end

-- Returns how many more holders of this mode the lock can have, after the waiters ahead of the client `id`.
---@param lock Lock
---@param is_shared boolean
---@param id number
---@param enqueued_at number
---@return number
local function count_free_slots(lock, is_shared, id, enqueued_at)
  if has_conflicting_mode(lock, is_shared) then
    return 0
  end
  local waiters = lock.waiters
  local free_slots = (is_shared and MAX_READERS or lock.permits) - #lock.holders
  for index = 1, #waiters do
    local waiter = waiters[index]
    if waiter.id ~= id and is_ahead(waiter, id, enqueued_at) then
      if is_shared and waiter.writer_enqueued_at > 0 and waiter.writer_enqueued_at <= enqueued_at then
        return 0
      end
      free_slots = free_slots - 1
    end
  end
  return free_slots
end

-- Returns the first free slot after `slot`, wrapping around. The lock must have a free slot.
---@param lock Lock
---@param slot number
---@return number
local function find_free_slot(lock, slot)
  ---@type table<number, boolean>
  local held_slots = {}
  for _, holder in ipairs(lock.holders) do
    held_slots[holder.slot] = true
  end
  repeat
    slot = (slot + 1) % lock.permits
  until not held_slots[slot]
  return slot
end

-- The tokens that this batch has stored, by token field.
---@type table<string, number>
local updated_tokens = {}

-- Executes ACQUIRE, SET_TOKEN, EXTEND or RESTORE.
---@param lock Lock
---@param token_field string
---@param max_token number
---@param opcode number
---@param id number
---@param slot number
---@param ttl number
---@param enqueued_at number
---@param token number
---@return number reply_code
---@return number detail `max_token` before the operation. For DENIED, the id of the conflicting holder or 0.
---@return number? free_slot For DENIED, another slot that is free.
local function acquire_or_extend(lock, token_field, max_token, opcode, id, slot, ttl, enqueued_at, token)
  local holders = lock.holders
  local holder = holders[find_index(holders, "id", id) or 0]
  if not holder then
    if opcode ~= ACQUIRE and opcode ~= RESTORE then
      return DENIED, 0
    end
    -- RESTORE is for a valid lease, so it bypasses the waiters. Only a conflicting holder denies it.
    local is_shared = slot == SHARED_SLOT
    local must_wait = opcode == ACQUIRE and count_free_slots(lock, is_shared, client_id, enqueued_at) <= 0
    if must_wait or has_conflicting_mode(lock, is_shared) then
      return DENIED, #holders == 1 and holders[1].id or 0
    end
    local conflict_index = not is_shared and find_index(holders, "slot", slot)
    if conflict_index then
      return DENIED, holders[conflict_index].id, opcode == ACQUIRE and find_free_slot(lock, slot) or nil
    end
    holder = { id = id, slot = slot, enqueued_at = 0, writer_enqueued_at = 0, expires_at = 0 }
    holders[#holders + 1] = holder
  end
  -- The lease is never shortened: if this operation gets no majority, the holder relies on the old expiry.
  holder.expires_at = math.max(holder.expires_at, now + ttl)
  lock.is_modified = true

  -- `max_token_lead` stops one client with a fast clock from moving every token into the future.
  if opcode == ACQUIRE and (token <= max_token or token > now + max_token_lead) then
    return TOKEN_REJECTED, max_token
  end
  if token > max_token then
    updated_tokens[token_field] = token
    node_max_token = math.max(node_max_token, token)
  end
  return GRANTED, max_token
end

-- Replaces this client's entry in the wait queue. If `enqueued_at` is 0, the entry is only removed.
---@param lock Lock
---@param slot number
---@param ttl number
---@param enqueued_at number
---@param writer_enqueued_at number
local function update_waiter(lock, slot, ttl, enqueued_at, writer_enqueued_at)
  if lock.waiters == EMPTY_WAITERS then
    lock.waiters = {}
  end
  local waiters = lock.waiters
  local previous_index = find_index(waiters, "id", client_id)
  if previous_index then
    table.remove(waiters, previous_index)
  end
  if enqueued_at > 0 then
    local index = 1
    while waiters[index] and is_ahead(waiters[index], client_id, enqueued_at) do
      index = index + 1
    end
    table.insert(waiters, index, {
      id = client_id,
      slot = slot,
      enqueued_at = enqueued_at,
      writer_enqueued_at = writer_enqueued_at,
      expires_at = now + ttl,
    })
  end
  lock.is_modified = true
end

-- Notifies each waiter for which a slot is free. A waiter with no subscriber is disconnected, and is removed.
---@param key string
---@param lock Lock
local function notify_waiters(key, lock)
  local index = 1
  local slot = -1
  while lock.waiters[index] do
    local waiter = lock.waiters[index]
    local free_slots = count_free_slots(lock, waiter.slot == SHARED_SLOT, waiter.id, waiter.enqueued_at)
    if free_slots <= 0 then
      return
    end
    slot = waiter.slot == SHARED_SLOT and 0 or find_free_slot(lock, slot)
    local channel = channel_prefix .. string.format("%.0f", waiter.id)
    if redis.call("PUBLISH", channel, pack_struct("<dd", slot, free_slots) .. key:sub(-32)) > 0 then
      index = index + 1
    else
      table.remove(lock.waiters, index)
    end
  end
end

---@type table<string, Lock>
local locks = {}
---@type string[]
local replies = {}
for index = 1, #KEYS - 1 do
  local opcode, id, slot, permits, ttl, enqueued_at, token, old_set, new_set
  opcode, id, slot, permits, ttl, enqueued_at, token, old_set, new_set, offset =
    unpack_struct("<ddddddddd", input, offset)
  local key = KEYS[index + 1]
  local lock = locks[key] or decode_lock(stored_locks[index])
  locks[key] = lock
  lock.permits = permits
  local can_vote = is_admitted
    and (required_new_set == old_set or required_new_set == new_set)
    and (required_old_set == old_set or required_old_set == new_set)

  local reply_code = UNAVAILABLE ---@type number
  local detail = 0 ---@type number
  local free_slot = nil ---@type number?
  if opcode == RELEASE then
    local holder_index = find_index(lock.holders, "id", id)
    if holder_index then
      table.remove(lock.holders, holder_index)
      lock.is_modified = true
      reply_code = GRANTED
    elseif can_vote then
      reply_code = DENIED
    end
  elseif can_vote and opcode == WAIT then
    -- For WAIT, the token argument carries the timestamp of the client's first writer.
    update_waiter(lock, slot, ttl, enqueued_at, token)
  elseif can_vote and (opcode == ACQUIRE or opcode == SET_TOKEN or opcode == EXTEND or opcode == RESTORE) then
    local token_field = fields[NODE_FIELD_COUNT + index]
    local packed_token = node_state[NODE_FIELD_COUNT + index]
    local max_token = updated_tokens[token_field]
      or math.max(token_floor, packed_token and unpack_struct("<d", packed_token) or 0)
    reply_code, detail, free_slot =
      acquire_or_extend(lock, token_field, max_token, opcode, id, slot, ttl, enqueued_at, token)
  end
  replies[index] = pack_struct("<ddd", reply_code, detail, free_slot or -1)
end

---@type string[]
local token_arguments = {}
for token_field, token in pairs(updated_tokens) do
  token_arguments[#token_arguments + 1] = token_field
  token_arguments[#token_arguments + 1] = pack_struct("<d", token)
end
if token_arguments[1] then
  -- Lua's default conversion to a string keeps only 14 digits of a token.
  redis.call("HSET", KEYS[1], "top", string.format("%.0f", node_max_token), unpack(token_arguments))
end

---@type string[]
local empty_lock_keys = {}
-- One buffer for all locks. Only its first `entry_count` elements belong to the current lock.
---@type string[]
local packed_entries = {}
for key, lock in pairs(locks) do
  if lock.is_modified then
    notify_waiters(key, lock)
    local holders = lock.holders
    local waiters = lock.waiters
    local entry_count = #holders + #waiters
    local last_expiry = 0
    for index = 1, entry_count do
      local entry = holders[index] or waiters[index - #holders]
      packed_entries[index] =
        pack_struct("<ddddd", entry.id, entry.slot, entry.enqueued_at, entry.writer_enqueued_at, entry.expires_at)
      last_expiry = math.max(last_expiry, entry.expires_at)
    end
    if entry_count > 0 then
      local value = entry_count == 1 and packed_entries[1] or table.concat(packed_entries, "", 1, entry_count)
      redis.call("SET", key, value, "PX", math.ceil((last_expiry - now) / 1000) + 1)
    else
      empty_lock_keys[#empty_lock_keys + 1] = key
    end
  end
end
if empty_lock_keys[1] then
  redis.call("DEL", unpack(empty_lock_keys))
end
return table.concat(replies)
