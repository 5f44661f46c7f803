#!/usr/bin/env bash
# The linter on all Python, and the type checker on what is not a test.
source .ci/common.sh

need_python_packages tools/requirements.txt
ruff check --no-cache tools tests
ruff format --no-cache --check tools tests
mypy --strict --cache-dir /dev/null tools
