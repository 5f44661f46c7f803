#!/usr/bin/env bash
# Both ways of installing give a binary that serves from an empty folder, and the crates package.
source .ci/common.sh

CARGO_TARGET_DIR=$(realpath "${CARGO_TARGET_DIR:-target}")
export CARGO_TARGET_DIR
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# The debug profile shares its compiled dependencies with the steps before.
cargo install --debug --locked --root "$folder/path" --path cli
git clone --quiet . "$folder/clone"
cargo install --debug --locked --root "$folder/git" --git "file://$folder/clone" maybed

with_server=$PWD/tests/clients/with-server.sh
mkdir "$folder/empty"
for root in path git; do
  # shellcheck disable=SC2016 # PORT is set by with-server.sh.
  (cd "$folder/empty" && MAYBED=$folder/$root/bin/maybed "$with_server" bash -ec '
    export MAYBED_SERVER=127.0.0.1:$PORT
    "$MAYBED" create words
    "$MAYBED" add words apple
    [[ $("$MAYBED" check --present words apple pear) == apple ]]')
done

# Cargo keeps the packages that it unpacks by folder and version, and would verify against old ones.
cargo package --locked --workspace --allow-dirty --target-dir "$folder/package"
