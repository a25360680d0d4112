-- One process's exchange on one lane. KEYS are the lane's hash and its account's.
-- Every field holds "written expires amount text", with times in milliseconds on this server.
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local offer = cjson.decode(ARGV[1])
-- In seconds. A lease outlasts several missed exchanges, and any field the longest news.
local lease_life, longest_life = 3, 3600

local hashes = {}
for index, key in ipairs(KEYS) do
  local stored, live = redis.pcall('HGETALL', key), {}
  if stored.err then
    redis.call('DEL', key)
    stored = {}
  end
  for i = 1, #stored, 2 do
    local written, expires, amount, text = stored[i + 1]:match('^(%d+) (%d+) (%-?%d+%.%d+) (.*)$')
    written, expires = tonumber(written), tonumber(expires)
    local life = stored[i]:find('process:', 1, true) and lease_life or longest_life
    if written and written <= now + 1000 and now < expires and expires <= written + life * 1000 then
      live[stored[i]] = { written = written, expires = expires, amount = tonumber(amount), text = text }
    else
      redis.call('HDEL', key, stored[i])
    end
  end
  hashes[index] = live
end
local lane, changes = hashes[1], { {}, {} }

local function write(index, field, life, amount, text)
  local expires = now + math.ceil(math.max(0, math.min(life, longest_life)) * 1000)
  hashes[index][field] = { written = now, expires = expires, amount = amount, text = text }
  table.insert(changes[index], field)
  table.insert(changes[index], string.format('%.0f %.0f %.6f %s', now, expires, amount, text))
end

-- A lease gets what the other live leases leave, and always covers its calls in flight.
local lease = offer.lease
local life, remembers = lease.stays and lease_life or 0, lane[lease.field] and 1 or 0
lane[lease.field] = nil
local leased = 0
for field, entry in pairs(lane) do
  if field:find('process:', 1, true) == 1 then
    leased = leased + math.max(0, entry.amount)
  end
end
local slots = math.max(0, math.min(lease.slots, lease.ceiling - leased))
write(1, lease.field, life, math.max(slots, lease.in_flight), lease.text)

for _, news in ipairs(offer.news) do
  write(news.hash, news.field, news.life, 0, news.text)
end

local entries = {}
for index, key in ipairs(KEYS) do
  local last_expiry = now
  for field, entry in pairs(hashes[index]) do
    last_expiry = math.max(last_expiry, entry.expires)
    if entry.text ~= '' then
      table.insert(entries, { field, math.max(0, now - entry.written), entry.text })
    end
  end
  if #changes[index] > 0 then
    redis.call('HSET', key, unpack(changes[index]))
  end
  if last_expiry > now or #changes[index] > 0 then
    redis.call('PEXPIRE', key, last_expiry - now + 1)
  end
end
return { tonumber(time[1]), remembers, math.floor(slots), entries }
