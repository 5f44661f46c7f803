#!/usr/bin/env bash
# The Rust code's format and lints.
source .ci/common.sh

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings
