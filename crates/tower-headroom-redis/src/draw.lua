-- One process's draw on one stated limit. KEYS[1] is a hash with a field for each process, which
-- holds its log, its grant and its need. Times are in seconds on this server.
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local key, own_field, draw = KEYS[1], ARGV[1], cjson.decode(ARGV[2])
-- A process renews its grant far more often than this, and gives it up if it cannot.
local lease = 3

-- A process's entry, or nothing if the text is none. No entry outlasts one that is made now.
local function read(text)
  local entry, log = cjson.decode(text), {}
  assert(entry.at <= now + 1 and entry.needs >= 0 and entry.waited >= 0)
  for _, spent in ipairs(entry.log) do
    assert(entry.at + spent[1] <= now + draw.lasts + 2 * lease and spent[2] >= 0)
    if entry.at + spent[1] > now then
      table.insert(log, { entry.at + spent[1] - now, spent[2] })
    end
  end
  return entry, log
end

local stored = redis.pcall('HGETALL', key)
if stored.err then
  redis.call('DEL', key)
  stored = {}
end
local all, used_by_others, others, promised = {}, 0, 0, 0
for i = 1, #stored, 2 do
  if stored[i] ~= own_field then
    local is_sound, entry, log = pcall(read, stored[i + 1])
    local is_live = is_sound and entry.stays == true and now < entry.at + lease
    if is_live or is_sound and #log > 0 then
      for _, spent in ipairs(log) do
        used_by_others = used_by_others + spent[2]
        table.insert(all, spent)
      end
    else
      redis.call('HDEL', key, stored[i])
    end
    if is_live then
      others = others + 1
      -- Those who have waited longer are served first, so that a large request is not starved.
      if entry.waited + now - entry.at > draw.waited then
        promised = promised + entry.needs
      end
    end
  end
end

local free = draw.limit - used_by_others
for _, spent in ipairs(draw.log) do
  free = free - spent[2]
  table.insert(all, spent)
end
local available = free - math.min(promised + draw.reserve, math.max(0, draw.limit - draw.needs))
local held, room_in = math.max(draw.held, math.min(draw.wants, available)), 0
if held + 1e-6 < draw.needs then
  held, room_in = draw.held, draw.lasts
  table.sort(all, function(a, b) return a[1] < b[1] end)
  for _, spent in ipairs(all) do
    available = available + spent[2]
    if available + 1e-6 >= draw.needs then
      room_in = spent[1]
      break
    end
  end
  -- A grant that another process holds may come back at any moment.
  room_in = math.max(0.001, others > 0 and math.min(room_in, 0.5) or room_in)
end

-- A grant counts as spent, in case its holder is never heard of again.
local slack = draw.is_sliding and lease or 0
if held > 0 then
  table.insert(draw.log, { draw.lasts + slack, held })
end
local needs = room_in > 0 and draw.needs or 0
local entry = { at = now, stays = draw.stays, log = draw.log, needs = needs, waited = draw.waited }
redis.call('HSET', key, own_field, cjson.encode(entry))
redis.call('PEXPIRE', key, math.ceil((draw.lasts + lease) * 1000))
local function text(number)
  return string.format('%.6f', number)
end
return { text(held), text(used_by_others), others, text(room_in) }
