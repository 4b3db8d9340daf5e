-- The arguments are a file with one JSON body per line, a key prefix, and the number of keys to cycle
-- through. Key number N is always sent with body number N modulo the number of bodies.
local templates, key_prefix, key_count = {}, nil, nil
local request_count = 0

function init(args)
  key_prefix, key_count = args[2], tonumber(args[3])
  for body in io.lines(args[1]) do
    local headers = { ["Content-Type"] = "application/json", ["X-User"] = "user-7", ["Idempotency-Key"] = "@KEY@" }
    local text = wrk.format("POST", nil, headers, body)
    local key_start, key_end = text:find("@KEY@", 1, true)
    table.insert(templates, { before_key = text:sub(1, key_start - 1), after_key = text:sub(key_end + 1) })
  end
end

function request()
  request_count = request_count + 1
  local key_index = request_count % key_count
  local template = templates[key_index % #templates + 1]
  return template.before_key .. key_prefix .. key_index .. template.after_key
end

function done(summary, latency)
  local errors = summary.errors
  local error_count = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  io.write(string.format('\n{"requestCount":%d,"micros":%d,"errorCount":%d,"p50":%d,"p99":%d}\n',
    summary.requests, summary.duration, error_count, latency:percentile(50), latency:percentile(99)))
end
