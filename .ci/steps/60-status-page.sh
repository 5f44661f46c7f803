#!/usr/bin/env bash
# The status page: its lints, its types, and its behaviour in headless Chromium.
source .ci/common.sh

need_packages chromium
need_node_modules tests/page
need_maybed
PATH=$PWD/tests/page/node_modules/.bin:$PATH
eslint --config tests/page/eslint.config.js --max-warnings 0 server/src/http/page tests/page
tsc --project tests/page
node --test tests/page/*.test.js
