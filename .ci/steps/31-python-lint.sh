#!/usr/bin/env bash
# The linter on all Python, and the type checker on what is not a test.
source .ci/common.sh

need_python_packages bench/requirements.txt
ruff check --no-cache bench tests
ruff format --no-cache --check bench tests
mypy --strict --cache-dir /dev/null bench
