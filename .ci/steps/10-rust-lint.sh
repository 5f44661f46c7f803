#!/usr/bin/env bash
# The Rust code's format and lints.
source .ci/common.sh

cargo fmt --all --check
cargo fmt --manifest-path fuzz/Cargo.toml --check
cargo clippy --locked --workspace --all-targets -- -D warnings
cargo clippy --locked --manifest-path fuzz/Cargo.toml -- -D warnings
