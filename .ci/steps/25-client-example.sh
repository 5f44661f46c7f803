#!/usr/bin/env bash
# The client's SQLite example, which `cargo test` leaves out because SQLite is slow to compile.
source .ci/common.sh

example=(--locked --package maybed-client --example sqlite --features sqlite-example)
cargo clippy "${example[@]}" -- -D warnings
cargo run "${example[@]}"
