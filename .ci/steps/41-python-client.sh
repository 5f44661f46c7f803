#!/usr/bin/env bash
# redis-py.
source .ci/common.sh

need_python_packages tests/clients/requirements.txt
need_maybed
cd tests/clients
./with-server.sh python -m unittest
