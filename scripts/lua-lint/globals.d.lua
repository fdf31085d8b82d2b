---@meta
-- The types of the globals that Redis, nginx and wrk provide to a script, for lua-language-server.

---@type string[]
KEYS = {}

---@type string[]
ARGV = {}

---@type { call: (fun(command: string, ...: string|number|false): any), error_reply: fun(message: string): table }
redis = nil

---@type { pack: (fun(layout: string, ...: number): string), unpack: fun(layout: string, bytes: string, offset?: number): ...: number }
struct = nil

---@type { var: table<string, string>, exit: fun(status: integer) }
ngx = nil

---@type { path: string }
wrk = nil

---@type fun(arguments: string[])
init = nil

---@type fun(): string
request = nil

---@alias WrkThread { get: fun(self: WrkThread, name: string): any }
---@alias WrkSummary { requests: integer, bytes: integer, errors: table<string, integer> }

---@type fun(thread: WrkThread)
setup = nil

---@type fun(status: integer, headers: table<string, string>, body: string)
response = nil

---@type fun(summary: WrkSummary)
done = nil

---@type integer
unexpected_count = nil
