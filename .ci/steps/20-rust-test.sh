#!/usr/bin/env bash
# Every Rust test, those that drive the built binary included.
source .ci/common.sh

cargo test --locked --workspace
