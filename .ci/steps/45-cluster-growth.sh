#!/usr/bin/env bash
# From one group to three and back, under adds and checks from four stock clients.
source .ci/common.sh

need_packages redis-tools
need_node_modules tests/clients
need_python_packages tests/clients/requirements.txt
need_maybed
timeout 300 python -B tests/clients/growth.py
