#!/usr/bin/env bash
# HAProxy's health checks, redis-benchmark and redis_exporter, against the server on PORT.
set -euo pipefail
export LC_ALL=C
server=127.0.0.1:${PORT:?}
folder=$(mktemp -d)
tools=()

finish() {
  ((${#tools[@]} == 0)) || kill "${tools[@]}"
  wait
  rm -r "$folder"
}
trap finish EXIT

# shows PATTERN COMMAND...: waits until the command's output has a line that matches.
shows() {
  local pattern=$1 output deadline=$((SECONDS + 30))
  shift
  until output=$("$@" 2>&1) && grep -E "$pattern" <<<"$output"; do
    if ((SECONDS > deadline)); then
      echo "$*: no line matches '$pattern' in: $output" >&2
      exit 1
    fi
    sleep 0.1
  done
}

cli() {
  redis-cli -h 127.0.0.1 -p "$PORT" "$@"
}

haproxy_checks() {
  curl --silent --show-error --unix-socket "$folder/stats" 'http://haproxy/;csv' | cut -d , -f 1,2,37
}

exported() {
  local port
  port=$(ss --no-header --listening --tcp --numeric --processes | grep -F "pid=$exporter," | grep -oP '127\.0\.0\.1:\K\d+') &&
    curl --silent --show-error "http://127.0.0.1:$port/metrics"
}

cat >"$folder/haproxy.cfg" <<CONFIG
defaults
  timeout connect 5s
  timeout client 30s
  timeout server 30s
frontend stats
  mode http
  bind $folder/stats
  stats uri /
listen ping
  bind $folder/redis
  option redis-check
  server maybed $server check inter 100ms
backend primary
  option tcp-check
  tcp-check send PING\r\n
  tcp-check expect string +PONG
  tcp-check send info\ replication\r\n
  tcp-check expect string role:master
  tcp-check send QUIT\r\n
  tcp-check expect string +OK
  server maybed $server check inter 100ms
CONFIG
haproxy -db -f "$folder/haproxy.cfg" &
tools+=($!)
shows '^ping,maybed,L7OK$' haproxy_checks
shows '^primary,maybed,L7OK$' haproxy_checks
shows '^1$' redis-cli -s "$folder/redis" BF.ADD proxied key

benchmark=$(redis-benchmark -h 127.0.0.1 -p "$PORT" -t ping -n 2000 -P 4 --csv)
grep -E '^"PING_INLINE","[1-9]' <<<"$benchmark"
grep -E '^"PING_MBULK","[1-9]' <<<"$benchmark"

cli BF.ADD expiring key >/dev/null
cli EXPIRE expiring 1000 >/dev/null
prometheus-redis-exporter -redis.addr "$server" -web.listen-address 127.0.0.1:0 -log-format json 2>"$folder/log" &
exporter=$!
tools+=("$exporter")
for metric in 'redis_up 1' 'redis_db_keys\{db="db0"\} 2' 'redis_db_keys_expiring\{db="db0"\} 1' \
  'redis_exporter_last_scrape_error\{err=""\} 0' 'redis_memory_max_bytes 1.073741824e\+09' 'redis_cluster_state 1'; do
  shows "^$metric$" exported
done
# It says once that LATENCY is not served.
if grep -F '"level":"error"' "$folder/log" | grep -vF 'LOGGED ONCE ONLY: cmd LATENCY'; then
  exit 1
fi
echo "Redis's tools passed"
