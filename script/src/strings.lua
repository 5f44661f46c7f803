-- The string library. Patterns go through `search`, which can be stopped.

local search = ...
local concat, floor, max, min = table.concat, math.floor, math.max, math.min
local rep, sub, unbounded_gsub = string.rep, string.sub, string.gsub

local strings = {}
for _, name in ipairs({ "byte", "char", "format", "len", "lower", "reverse", "sub", "upper" }) do
  strings[name] = string[name]
end

local function text(value)
  if type(value) ~= "string" and type(value) ~= "number" then
    error("bad argument (string expected, got " .. type(value) .. ")", 0)
  end
  return value .. ""
end

local function position(subject, first)
  first = floor(first or 1)
  return max(1, min(first < 0 and #subject + first + 1 or first, #subject + 1))
end

-- The captures of a match, or without any the whole of it.
local function captures(subject, first, last, ...)
  if first and select("#", ...) == 0 then
    return sub(subject, first, last)
  elseif first then
    return ...
  end
  return nil
end

-- What takes a match's place, if anything does.
local function substitute(replacement, whole, parts)
  if type(replacement) == "table" then
    return replacement[parts[1]]
  elseif type(replacement) == "function" then
    return (replacement(unpack(parts)))
  end
  -- This pattern takes linear time, and its function runs none of a script's code.
  return (unbounded_gsub(text(replacement), "%%(.)", function(escaped)
    local index = tonumber(escaped)
    return index == 0 and whole or index and (parts[index] or error("invalid capture index", 0)) or escaped
  end))
end

-- Repeating nothing would take time and no memory.
function strings.rep(piece, count)
  return rep(piece, piece == "" and 0 or count)
end

function strings.find(subject, pattern, first, is_plain)
  subject = text(subject)
  return search(subject, text(pattern), position(subject, first), is_plain and "plain" or "pattern")
end

function strings.match(subject, pattern, first)
  subject = text(subject)
  return captures(subject, strings.find(subject, pattern, first))
end

function strings.gmatch(subject, pattern)
  subject, pattern = text(subject), text(pattern)
  local at = 1
  local function advance(first, last, ...)
    at = first and max(first, last) + 1 or #subject + 2
    return captures(subject, first, last, ...)
  end
  return function()
    if at <= #subject + 1 then
      return advance(search(subject, pattern, at, "unanchored"))
    end
  end
end

function strings.gsub(subject, pattern, replacement, limit)
  subject, pattern = text(subject), text(pattern)
  limit = min(floor(limit or #subject + 1), sub(pattern, 1, 1) == "^" and 1 or #subject + 1)
  local pieces, count, copied, at = {}, 0, 0, 1
  while count < limit and at <= #subject + 1 do
    local found = { search(subject, pattern, at, "pattern") }
    local first, last = found[1], found[2]
    if not first then
      break
    end
    local whole = sub(subject, first, last)
    pieces[2 * count + 1] = sub(subject, copied + 1, first - 1)
    pieces[2 * count + 2] = text(substitute(replacement, whole, { captures(subject, unpack(found)) }) or whole)
    count, copied, at = count + 1, last, max(first, last) + 1
  end
  return concat(pieces) .. sub(subject, copied + 1), count
end

return strings
