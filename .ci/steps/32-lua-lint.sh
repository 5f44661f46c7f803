#!/usr/bin/env bash
# Lints the library that scripts get.
source .ci/common.sh

need_packages lua-check
git ls-files -z '*.lua' | xargs -0 luacheck --quiet --std lua51
