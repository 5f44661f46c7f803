-- All that scripts can reach. Two rules hold for each thing in it:
--
-- - No script can change it, since scripts of all users share an interpreter.
-- - It takes no longer than going over the script's memory, unless it runs Lua, which can be stopped.

local host, load_strings = ...
local caught, floor = host.caught, math.floor

local function pick(library, names)
  local picked = {}
  for name in string.gmatch(names, "%S+") do
    picked[name] = library[name]
  end
  return picked
end

local function refuse_change()
  error("Attempt to modify a readonly table", 2)
end

-- It is userdata, since rawset and table.insert would get past a table's metatable.
local function read_only(library)
  local proxy = newproxy(true)
  local metatable = getmetatable(proxy)
  metatable.__index, metatable.__newindex, metatable.__metatable = library, refuse_change, false
  return proxy
end

local globals = pick(_G, [[_VERSION assert error getmetatable ipairs next pairs rawequal rawget rawset select
  setmetatable tonumber tostring type]])

-- Errors. Each is shown to `caught`, which raises it again if the script has been stopped.

local function error_line(raised)
  return type(raised) == "table" and type(rawget(raised, "err")) == "string" and raised.err
end

local function after_pcall(succeeded, ...)
  if succeeded then
    return true, ...
  end
  local raised = caught((...))
  return false, error_line(raised) or raised
end

function globals.pcall(...)
  return after_pcall(pcall(...))
end

local function after_xpcall(handler, succeeded, ...)
  if succeeded then
    return true, ...
  end
  return false, (select(2, globals.pcall(handler, (caught((...))))))
end

-- Lua's own calls the handler at the point of the error, where it might not be stoppable.
function globals.xpcall(work, handler)
  return after_xpcall(handler, pcall(work))
end

-- Tables. A sparse one can have a length of billions, and a sort can take quadratic time.

local tables = pick(table, "concat getn maxn")

local function is_less(a, b)
  return a < b
end

function tables.sort(list, order)
  table.sort(list, order and function(a, b) return order(a, b) end or is_less)
end

function tables.insert(list, ...)
  if select("#", ...) ~= 2 then
    return table.insert(list, ...)
  end
  local position, value = floor((...)), select(2, ...)
  for index = #list, position, -1 do
    rawset(list, index + 1, rawget(list, index))
  end
  rawset(list, position, value)
end

function tables.remove(list, position)
  local last = #list
  position = floor(position or last)
  if position >= 1 and position <= last then
    local removed = rawget(list, position)
    for index = position, last - 1 do
      rawset(list, index, rawget(list, index + 1))
    end
    rawset(list, last, nil)
    return removed
  end
end

-- Lua's own count of the results can overflow.
function globals.unpack(list, first, last)
  first, last = floor(first or 1), floor(last or #list)
  if not (math.abs(first) < 2 ^ 29 and math.abs(last) < 2 ^ 29) then
    error("too many results to unpack", 2)
  end
  return unpack(list, first, last)
end

-- Numbers. The generator is Park and Miller's, and starts anew for each script.

local maths = pick(math, [[abs acos asin atan atan2 ceil cos cosh deg exp floor fmod frexp huge ldexp log log10 max
  min mod modf pi pow rad sin sinh sqrt tan tanh]])
local MODULUS, random_state = 2 ^ 31 - 1, 1

function maths.randomseed(seed)
  random_state = floor(seed) % (MODULUS - 1) + 1
end

function maths.random(low, high)
  random_state = random_state * 48271 % MODULUS
  local fraction = (random_state - 1) / (MODULUS - 1)
  if not low then
    return fraction
  end
  low, high = floor(high and low or 1), floor(high or low)
  if low > high then
    error("bad argument to 'random' (interval is empty)", 2)
  end
  return low + floor(fraction * (high - low + 1))
end

-- Redis's own.

local redis = { call = host.call, LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3 }
local BAD_REPLY = "ERR wrong number or type of arguments"

function redis.pcall(...)
  local succeeded, reply = globals.pcall(redis.call, ...)
  if succeeded then
    return reply
  end
  return { err = reply }
end

function redis.status_reply(status)
  return type(status) == "string" and { ok = status } or { err = BAD_REPLY }
end

function redis.error_reply(line)
  line = type(line) == "string" and line or BAD_REPLY
  line = string.sub(line, string.sub(line, 1, 1) == "-" and 2 or 1)
  return { err = string.find(line, " ", 1, true) and line or "ERR " .. line }
end

function redis.sha1hex(...)
  if select("#", ...) ~= 1 then
    error("wrong number of arguments", 0)
  end
  return host.sha1hex(...)
end

-- A script's words stay out of the server's log.
function redis.log() end

-- Effects are all that is ever replicated.
function redis.replicate_commands()
  return true
end

function redis.setresp(version)
  if tonumber(version) ~= 2 then
    error("scripts get their replies as RESP2 only", 0)
  end
end

local strings = load_strings(host.search)
local string_metatable = getmetatable("")
string_metatable.__index, string_metatable.__metatable = strings, false
globals.string, globals.table, globals.math = read_only(strings), read_only(tables), read_only(maths)
globals.redis, globals._G = read_only(redis), read_only(globals)
-- Valkey's name for it.
globals.server = globals.redis
setmetatable(globals, {
  __index = function(_, name)
    error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
  end,
})

local failed_line

local function note_line(raised)
  failed_line = host.line()
  return raised
end

-- Returns true and the script's result, or else false, an error reply and the line that raised it.
local function run(script, keys, arguments, seed)
  globals.KEYS, globals.ARGV = keys, arguments
  random_state, failed_line = seed % (MODULUS - 1) + 1, nil
  local succeeded, result = xpcall(script, note_line)
  if succeeded then
    return true, result
  end
  local raised, is_reply = caught(result)
  if type(raised) == "table" then
    return false, error_line(raised) or "ERR unknown error", failed_line or 1
  end
  return false, is_reply and raised or "ERR " .. tostring(raised), failed_line or 1
end

return setmetatable({}, { __index = globals, __newindex = refuse_change }), run
