#!/usr/bin/env bash
# with-server.sh COMMAND...: runs the command beside an empty server, whose port it finds in PORT.
# MAYBED names the binary. Fails if the command does, or if the server does not stop cleanly.
set -euo pipefail

folder=$(mktemp -d)
touch "$folder/log"
"${MAYBED:?}" serve --listen 127.0.0.1:0 --data-dir "$folder/data" --max-memory 1GiB 2>"$folder/log" &
server=$!

finish() {
  local status=$?
  kill "$server" || status=1
  wait "$server" || status=1
  ((status == 0)) || cat "$folder/log" >&2
  rm -r "$folder"
  exit "$status"
}
trap finish EXIT

until PORT=$(grep -oP 'listening on 127\.0\.0\.1:\K\d+' "$folder/log"); do
  kill -0 "$server"
  ((SECONDS < 60))
  sleep 0.05
done
PORT=$PORT timeout 300 "$@"
