#!/usr/bin/env bash
# Fills the disk under a server, and gets out again with `export` and `drop`.
# MAYBED names the binary. It mounts a tmpfs, so run it as root in a mount namespace of its own.
set -Eeuo pipefail

folder=$(mktemp -d)
cd "$folder"
mkdir disk
mount -t tmpfs -o size=64m tmpfs disk
server=

finish() {
  local status=$?
  [[ -z $server ]] || { kill -KILL "$server" && wait "$server"; } 2>/dev/null || true
  ((status == 0)) || cat log >&2
  umount disk
  rm -r "$folder"
  exit "$status"
}
trap finish EXIT
trap 'echo "line $LINENO failed: $BASH_COMMAND" >&2' ERR

maybed() { "${MAYBED:?}" "$@"; }
free_kib() { df --output=avail disk | tail -n 1; }

# eventually COMMAND...: repeats it until it succeeds, for up to a minute.
eventually() {
  local end=$((SECONDS + 60))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end))
    sleep 0.1
  done
}

# refused CAUSE ARGUMENT...: maybed must fail, with a message that matches CAUSE.
refused() {
  local message
  if message=$(maybed "${@:2}" 2>&1); then return 1; fi
  echo "${*:2}: $message"
  [[ $message =~ $1 ]]
}

# holds ARGUMENT...: the filter must answer Yes to all the keys, and No to another.
holds() {
  maybed check "$@" --present --file keys | cmp - keys
  [[ $(maybed check "$@" never) == No* ]]
}

# Two of the 14 MiB filters fit in memory.
start() {
  : >log
  "$MAYBED" serve --listen 127.0.0.1:0 --data-dir disk/data --max-memory 36MiB \
    --snapshot-interval 0 2>log &
  server=$!
  eventually grep 'listening on' log
  MAYBED_SERVER=$(grep -oP 'listening on \K\S+' log)
  export MAYBED_SERVER
}

start
seq -f 'key%.0f' 1000 >keys
for name in first second changed; do
  maybed load "$name" keys --capacity 6e6
  maybed close "$name"
done
maybed add changed late

echo '-- A snapshot that cannot fit does not start, and adds go on'
fallocate --length "$(($(free_kib) - 8192))KiB" disk/ballast
refused 'it needs .* to spare' flush changed
maybed add changed later

echo '-- On a full disk, adds are refused with the cause'
if cat /dev/zero >disk/rest 2>/dev/null; then exit 1; fi
(($(free_kib) == 0))
seq -f 'more%.0f' 100000 >extra
refused 'no space is left' add changed --file extra
refused 'no space is left' add changed refused
refused 'no space is left' create other

echo '-- Checks go on, also where one paged-out filter must make room for another'
for name in first second first changed; do holds "$name"; done

echo '-- export and drop get the operator out'
for name in changed second; do
  maybed export "$name" "$name.mbf"
  holds --offline "$name.mbf"
done
[[ $(maybed check --offline changed.mbf --present late later) == $'late\nlater' ]]
maybed drop first
maybed drop second
eventually maybed add changed again
maybed flush

echo '-- Every acknowledged key outlives a kill'
kill -KILL "$server"
wait "$server" 2>/dev/null || true
start
holds changed
[[ $(maybed check changed --present late later again) == $'late\nlater\nagain' ]]
