#!/usr/bin/env bash
# The JavaScript package: its lints, its types, and its agreement with Rust in Node and Chromium.
source .ci/common.sh

need_packages chromium wamerican
need_node_modules js
need_maybed
cd js
npm run --silent lint
npm run --silent build
npm test --silent
