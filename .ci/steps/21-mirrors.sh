#!/usr/bin/env bash
# One process adds a million keys and tells another, which checks its mirror at once.
source .ci/common.sh

MIRROR_KEYS=1000000 cargo test --workspace --locked --test daemon mirrors::processes -- --nocapture
