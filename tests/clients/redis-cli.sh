#!/usr/bin/env bash
# redis-cli with its default settings, against the server on PORT.
set -euo pipefail
export LC_ALL=C
words=/usr/share/dict/american-english

cli() {
  redis-cli -h 127.0.0.1 -p "${PORT:?}" "$@"
}

# expect WANTED COMMAND...: the command's output, with spaces for newlines.
expect() {
  local wanted=$1 got
  shift
  got=$("$@" | paste -s -d ' ')
  if [[ $got != "$wanted" ]]; then
    echo "$*: wanted '$wanted', got '$got'" >&2
    exit 1
  fi
}

# Sends one command for each word through --pipe, and prints its summary.
pipe_words() {
  awk '{ printf "*3\r\n$6\r\nBF.ADD\r\n$5\r\nwords\r\n$%d\r\n%s\r\n", length($0), $0 }' "$words" |
    cli --pipe | tail -n 1
}

# The same with inline commands, whose quotes keep a word's apostrophe.
pipe_lines() {
  sed 's/.*/BF.ADD lines "&"/' "$words" | cli --pipe | tail -n 1
}

count_present() {
  xargs -d '\n' -a "$words" redis-cli -h 127.0.0.1 -p "$PORT" BF.MEXISTS words | grep -cx 1
}

count=$(wc -l <"$words")
expect PONG cli PING
expect OK cli BF.RESERVE words 0.0001 "$count"
expect "errors: 0, replies: $count" pipe_words
expect "$count" count_present
expect "1 0" cli BF.MEXISTS words zebra "not a word"
expect "(true)" cli -3 BF.EXISTS words zebra
expect words cli --scan
expect 1 cli -c BF.EXISTS words zebra
redis-cli --cluster check "127.0.0.1:$PORT" | grep -F "All 16384 slots covered"
expect OK cli MAYBED create seen kind=cuckoo
expect "OK QUEUED QUEUED 1 1" cli <<<$'MULTI\nCF.ADD seen "a b"\nCF.DEL seen "a b"\nEXEC'
expect "errors: 0, replies: $count" pipe_lines
expect 1 cli BF.EXISTS lines "zebra's"
expect 1 cli --eval <(echo "return redis.call('BF.EXISTS', KEYS[1], ARGV[1])") words , zebra
cli --memkeys | grep -F '2 MBbloom--s with'
expect 3 cli DEL words lines seen
echo "redis-cli passed"
