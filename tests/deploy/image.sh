#!/usr/bin/env bash
# image.sh BINARY: builds the Dockerfile's last stage around a static binary, and runs it twice.
set -euo pipefail

folder=$(mktemp -d)
buildah=(buildah --storage-driver vfs --root "$folder/storage" --runroot "$folder/run")
export BUILDAH_ISOLATION=chroot
server=
trap '[[ -z $server ]] || kill "$server"; wait; rm -rf "$folder"' EXIT
trap 'echo "failed at line $LINENO" >&2; cat "$folder/log" >&2' ERR
chmod 755 "$folder"
touch "$folder/log"

mkdir -p "$folder/build/out/data"
cp "$1" "$folder/build/out/maybed"
"${buildah[@]}" build --quiet --pull-never --format docker --build-context "build=$folder/build" \
  --file deploy/Dockerfile --tag maybed deploy
container=$("${buildah[@]}" from --pull-never maybed)
setting() { "${buildah[@]}" inspect --type image maybed | jq -r ".Docker.config | $1"; }
mapfile -t entry_point < <(setting '(.Entrypoint + .Cmd)[]')
mapfile -t health_check < <(setting '.Healthcheck.Test[1:][]')

# The container shares this machine's network, so it gets a free port of loopback.
address=127.0.0.1:0
inside() {
  "${buildah[@]}" run --env MAYBED_PASSWORD=secret --env "MAYBED_LISTEN=$address" "$container" -- "$@"
}

start() {
  : >"$folder/log"
  "${buildah[@]}" run --env MAYBED_PASSWORD=secret --env MAYBED_LISTEN=127.0.0.1:0 "$container" \
    -- "${entry_point[@]}" 2>"$folder/log" &
  runner=$! server=$!
  until address=$(grep -oP 'listening on \K\S+' "$folder/log"); do
    kill -0 "$runner"
    sleep 0.05
  done
  # The server is the last of the runner's descendants.
  while child=$(pgrep --parent "$server"); do server=$child; done
}

stop() {
  kill -TERM "$server"
  server=
  wait "$runner"
}

echo "Without a password it refuses to start."
refusal=$(timeout 60 "${buildah[@]}" run "$container" -- "${entry_point[@]}" 2>&1 || true)
[[ $refusal == *0.0.0.0:8673*MAYBED_PASSWORD* ]]

echo "It serves without root, and is healthy."
start
(($(ps -o uid= -p "$server") == 65532))
inside "${health_check[@]}"
inside maybed create words
inside maybed add words apple pear
stop

echo "Stopped, it is unhealthy."
if inside "${health_check[@]}"; then false; fi

echo "Started again, it has the keys."
start
[[ $(inside maybed check words apple pear plum) == $'Yes\tapple\nYes\tpear\nNo\tplum' ]]
stop
