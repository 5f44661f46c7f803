#!/usr/bin/env bash
# redis-py.
source .ci/common.sh

need_python_packages tests/clients/requirements.txt
need_maybed
cd tests/clients
ruff check --no-cache
ruff format --no-cache --check
./with-server.sh python -m unittest
