#!/usr/bin/env bash
# The container image's last stage, around a binary that is built here as its first stage does.
source .ci/common.sh

need_packages buildah jq procps
target=$(rustc --print host-tuple)
RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$target"
tests/deploy/image.sh "${CARGO_TARGET_DIR:-target}/$target/release/maybed"
