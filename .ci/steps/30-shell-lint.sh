#!/usr/bin/env bash
# Lints every shell script.
source .ci/common.sh

need_packages shellcheck
git ls-files -z .ci/run '*.sh' | xargs -0 shellcheck --external-sources
